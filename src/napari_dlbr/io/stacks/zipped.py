"""A TIFF, or numbered slices, inside a zip archive."""

import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from threading import Lock
from zipfile import ZipFile, ZipInfo

from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.formats import format_of_name, load_format
from napari_dlbr.io.stacks.limits import MAX_BYTES
from napari_dlbr.io.stacks.series import Series

_UNPACKING = Lock()


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    # A TIFF's header is scattered, and each step back in an archive inflates it from the start.
    status = path.stat()
    with _UNPACKING:
        scratch = _unpacked(path.resolve(), status.st_size, status.st_mtime_ns)
    unpacked = list(scratch.path.glob("[!.]*"))
    name, source = ("tiff", unpacked[0]) if len(unpacked) == 1 else ("slices", scratch.path)
    with load_format(name).open_series(source) as found:
        yield found


class _Scratch:
    """A temporary folder that is deleted with this object, or when the program ends."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="dlbr-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@lru_cache(maxsize=1)
def _unpacked(path: Path, size: int, changed: int) -> _Scratch:
    """The archive's TIFF files. The last archive is kept, as a look is followed by a read."""
    scratch = _Scratch()
    _unpack(path, scratch.path)
    return scratch


def tiffs_in(archive: ZipFile) -> list[ZipInfo]:
    named = ((member, PurePosixPath(member.filename).name) for member in archive.infolist())
    return [m for m, name in named if format_of_name(name) == "tiff" and name[0] != "."]


def _unpack(path: Path, scratch: Path) -> None:
    with ZipFile(path) as archive:
        members = tiffs_in(archive)
        folders = {PurePosixPath(member.filename).parent for member in members}
        if len(folders) != 1:
            problem = "TIFF files in several folders" if members else "no TIFF file"
            raise UnsupportedFile(f"holds {problem}. Unzip it, and name the stacks inside.")
        size = sum(member.file_size for member in members)
        room = min(MAX_BYTES, shutil.disk_usage(scratch).free)
        if size > room:
            raise UnsupportedFile(
                f"unpacks to {size / 2**30:,.1f} GiB, and there is room for {room / 2**30:.1f}. "
                "Unzip it yourself, and name the stack inside."
            )
        for member in members:
            file = Path(archive.extract(member, scratch / ".unpacking"))
            file.replace(scratch / file.name)
