"""Files and folders that appear whole or not at all, and never replace a user's."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from time import monotonic
from zlib import crc32

from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.io.locks import Busy, locked

PARTIAL_PREFIX = ".dlbr-partial"

_LONGEST_UPDATE_SECONDS = 120


def require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} already exists. Choose another name, or move it away first.")


@contextmanager
def claimed(
    folder: Path, entry: str | None = None, waiting: Callable[[], None] | None = None
) -> Iterator[None]:
    """Hold a folder, or one entry in it, for this run alone, and clear what killed runs left.

    If another run holds it, that is an error; or `waiting` is called until it is free.
    """
    # The tag is short, because Windows limits a whole path to 260 letters.
    tag = "" if entry is None else f"-{crc32(os.fsencode(entry)):08x}"
    with _lock_in(folder, f".dlbr-lock{tag}", folder / (entry or ""), waiting):
        remove_partial(folder)
        yield


def updating(folder: Path) -> AbstractContextManager[None]:
    """Take turns at the quick changes in a folder of results: a swap, a review or a summary."""
    start = monotonic()

    def waiting() -> None:
        if monotonic() - start > _LONGEST_UPDATE_SECONDS:
            raise Busy(folder / ".dlbr-lock-update-holder")

    return _lock_in(folder, ".dlbr-lock-update", folder, waiting)


@contextmanager
def _lock_in(
    folder: Path, name: str, subject: Path, waiting: Callable[[], None] | None
) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder / name, waiting))
        except Busy as busy:
            file = Path(busy.args[0])
            stale = file.name.endswith("-holder") and file.exists()
            raise UsageError(
                f"Another run is writing to {subject}. Wait for it to end."
                + f" If it was killed on another machine, delete {file}." * stale
            ) from None
        except OSError as error:
            raise UsageError(
                f"{folder} cannot hold results ({error.strerror or error}). "
                "Choose a folder that you may write to."
            ) from error
        yield


def remove_partial(folder: Path) -> None:
    """Clear away what killed runs left half written. A living run holds the lock on its own."""
    for name in {path.name.partition(".lock")[0] for path in folder.glob(f"{PARTIAL_PREFIX}*")}:
        with suppress(Busy, OSError), _scratch(folder / name):
            pass


@contextmanager
def _scratch(folder: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a temporary folder's name, and remove the folder at the end."""
    lock = folder.with_name(f"{folder.name}.lock")
    with locked(lock, waiting):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows removes it on release instead
                lock.unlink()


@contextmanager
def staged(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name; what is written there moves to `path` at the end.

    `replace` is for files of our own, such as a summary or a checkpoint. If the caller has moved
    what it wrote itself, nothing more happens.
    """
    if not replace:
        require_new(path)
    scratch = path.parent / f"{PARTIAL_PREFIX}-{token_hex(6)}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another run that is clearing up may hold the new lock for a moment.
        with _scratch(scratch, lambda: None):
            scratch.mkdir()
            yield scratch / path.name
            if not replace:
                require_new(path)
            if (scratch / path.name).exists() or not replace:
                (scratch / path.name).replace(path)
    except OSError as error:
        final = Path(*(part for part in path.parts if not part.startswith(PARTIAL_PREFIX)))
        raise DlbrError(
            f"{final} could not be written ({error.strerror or error}). Check that the disk has "
            "room, that you may write to the folder, and that no other program has the file open."
        ) from error
