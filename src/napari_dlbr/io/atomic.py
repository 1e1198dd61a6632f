"""Files and folders that appear whole or not at all, and never replace a user's."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

from filelock import FileLock, Timeout

from napari_dlbr.core.errors import DlbrError, UsageError

PARTIAL_PREFIX = ".dlbr-partial"


def require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} already exists. Choose another name, or move it away first.")


@contextmanager
def claimed(folder: Path, entry: str | None = None) -> Iterator[None]:
    """Hold a folder, or one entry in it, for this run alone.

    What a killed run left half written is cleared away.
    """
    lock = FileLock(folder / f".dlbr-lock{_tag(entry)}", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        remedy = "Wait for it to end." if entry else "Wait, or choose another `out`."
        raise UsageError(f"Another run is writing to {folder / (entry or '')}. {remedy}") from None
    except OSError as error:
        raise UsageError(
            f"{folder} cannot hold results ({error.strerror or error}). "
            "Choose a folder that you may write to."
        ) from error
    try:
        remove_partial(folder, entry)
        yield
    finally:
        lock.release()


def remove_partial(folder: Path, entry: str | None = None) -> None:
    for partial in folder.glob(f"{PARTIAL_PREFIX}{_tag(entry)}*"):
        shutil.rmtree(partial, ignore_errors=True)


def _tag(name: str | None) -> str:
    """Short, because Windows limits a whole path to 260 letters."""
    return "" if name is None else f"-{crc32(os.fsencode(name)):08x}"


@contextmanager
def staged(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name; what is written there moves to `path` at the end.

    `replace` is for files of our own, such as a summary or a checkpoint.
    """
    if not replace:
        require_new(path)
    scratch = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX + _tag(path.name), dir=path.parent))
        yield scratch / path.name
        if not replace:
            require_new(path)
        (scratch / path.name).replace(path)
    except OSError as error:
        final = Path(*(part for part in path.parts if not part.startswith(PARTIAL_PREFIX)))
        raise DlbrError(
            f"{final} could not be written ({error.strerror or error}). Check that the disk has "
            "room, that you may write to the folder, and that no other program has the file open."
        ) from error
    finally:
        if scratch is not None:
            shutil.rmtree(scratch, ignore_errors=True)
