"""Stacks that are saved as one file for each channel. The first file stands for them all."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.io.stacks.errors import as_unreadable
from napari_dlbr.io.stacks.formats import extension, file_stem, format_of_name, load_format
from napari_dlbr.io.stacks.series import Series

_MARKED = (
    re.compile(r"(?P<mark>C(?P<number>[0-9]+)-).+"),  # Fiji's Split Channels
    re.compile(r".+(?P<mark>[-_ .]ch(?:annel)?[-_ ]?(?P<number>[0-9]+))(?:[-_ .].*)?", re.I),
)
# A bare number may as well count brains, so it is a channel only as CMTK's users write it.
_CMTK = re.compile(r".+(?P<mark>_(?P<number>[0-9]{2}))")
_MAX_CMTK_CHANNELS = 4
_SINGLE_IMAGE_FORMATS = ("tiff", "nrrd", "mhd", "nifti")


def stack_name(path: str | Path) -> str:
    """A stack's name, without its format's extensions or the mark of its first channel."""
    path = Path(path)
    marked = _split(path.name) if len(channel_files(path)) > 1 else None
    return file_stem(marked[0] if marked else path)


def channel_files(path: Path) -> list[Path]:
    """The files of all channels, if `path` is the first and their geometry agrees. Else itself."""
    if (own := _split(path.name)) is None or not path.is_file():
        return [path]
    named = ((_split(file.name), file) for file in path.parent.iterdir())
    family = sorted((parts[1], file) for parts, file in named if parts and parts[0] == own[0])
    numbers, files = [number for number, _ in family], [file for _, file in family]
    is_cmtk = not any(pattern.fullmatch(file_stem(path)) for pattern in _MARKED)
    if is_cmtk and numbers != list(range(1, _MAX_CMTK_CHANNELS + 1))[: len(numbers)]:
        return [path]
    if files[:1] != [path] or not 1 < len(files) == len(set(numbers)):
        return [path]
    geometries = {_geometry(file) for file in files}
    return files if len(geometries) == 1 and None not in geometries else [path]


@contextmanager
def open_joined(files: list[Path]) -> Iterator[list[Series]]:
    """The files' images as the channels of one."""
    with ExitStack() as stack:
        parts = [stack.enter_context(_open(file))[0] for file in files]
        dtype = np.result_type(*(part.dtype for part in parts))

        def load(time: int) -> np.ndarray:
            data = np.empty((len(parts), *parts[0].shape[1:]), dtype)
            for file, part, out in zip(files, parts, data, strict=True):
                with as_unreadable(file):
                    out[:] = part.load(time)[0]
            return data

        sizes = {"C": len(parts)} | {a: n for a, n in parts[0].sizes.items() if a != "C"}
        names = [next(iter(part.channels), None) for part in parts]
        names = names if len(set(names)) == len(names) else []
        yield [Series(sizes, dtype, load, parts[0].placement, names)]


def _split(name: str) -> tuple[str, int] | None:
    """A file's name without its channel's mark, and the number in that mark."""
    stem, kind = file_stem(name), format_of_name(name)
    if kind not in _SINGLE_IMAGE_FORMATS:
        return None
    for pattern in (*_MARKED, _CMTK) if kind == "nrrd" else _MARKED:
        if match := pattern.fullmatch(stem):
            start, end = match.span("mark")
            return stem[:start] + stem[end:] + extension(name), int(match["number"])
    return None


def _open(file: Path) -> AbstractContextManager[list[Series]]:
    return load_format(format_of_name(file.name) or "").open_series(file)


def _geometry(file: Path) -> tuple[object, ...] | None:
    """What the files of one stack share. None unless the file holds one volume of one channel."""
    try:
        with as_unreadable(file), _open(file) as found:
            info, placement = found[0].info(""), found[0].placement
            if len(found) > 1 or info.shape_czyx[0] > 1 or not info.is_volume:
                return None
            grid = placement.grid(info.shape_czyx[1:], info.voxel_size_um_zyx or (1, 1, 1))
            return grid, info.time_points
    except DlbrError:
        return None
