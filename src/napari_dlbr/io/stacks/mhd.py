"""MetaImage files (.mhd and .mha), through metaimageio.

ITK's own reader is no use here: on damaged data it prints to the terminal and returns what it
has, and it cannot open every Windows path.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from metaimageio.reader import TYPES, read

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    fields, _ = _header(path)
    shape, kind = [int(size) for size in fields["DimSize"].split()], fields["ElementType"]
    if len(shape) > 3 or kind not in TYPES:
        raise UnsupportedFile(
            f"holds {len(shape)} axes of {kind}, which cannot be read from MHD. Save it as NRRD."
        )
    sizes = dict(zip("ZYX"[-len(shape) :], shape[::-1], strict=True))
    sizes["C"] = int(fields.get("ElementNumberOfChannels", 1))

    def load(time: int) -> np.ndarray:
        array = read(path)[0]
        if fields.get("HeaderSize") == "-1" and files(path)[-1].stat().st_size != array.nbytes:
            # The library would take the bytes before the voxels for voxels.
            raise UnsupportedFile("does not say where its voxels start. State HeaderSize in bytes.")
        return to_czyx(array, "ZYXC"[: array.ndim], {})

    yield [Series(sizes, TYPES[kind], load, _placement(fields) if "Z" in sizes else Placement())]


def files(path: Path) -> list[Path]:
    fields, listed = _header(path)
    data = fields["ElementDataFile"]
    if "%" in data:
        pattern, first, last, step = data.rsplit(maxsplit=3)
        listed = [pattern % i for i in range(int(first), int(last) + 1, int(step))]
    names = [] if data.upper() == "LOCAL" else listed or [data]
    return [path, *(path.parent / name for name in names)]


def _header(path: Path) -> tuple[dict[str, str], list[str]]:
    """The fields, and any list of data files. The library gives them only with the voxels."""
    fields = {}
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            key, _, value = map(str.strip, line.partition("="))
            fields[key] = value
            if key == "ElementDataFile":
                is_list = value.upper() == "LIST"
                return fields, [name.strip() for name in lines if name.strip()] if is_list else []
    raise ValueError("its header names no data")


def _placement(fields: dict[str, str]) -> Placement:
    def numbers(*synonyms: str, default: str) -> np.ndarray:
        text = next((fields[key] for key in synonyms if key in fields), default)
        return np.array(text.split(), dtype=float)

    spacing = numbers("ElementSpacing", "ElementSize", default="0 0 0")
    origin = numbers("Offset", "Position", "Origin", default="0 0 0")
    axes = numbers("TransformMatrix", "Orientation", "Rotation", default="1 0 0 0 1 0 0 0 1")
    unit = fields.get("DistanceUnits", "?")
    factor = 1.0 if unit == "?" else to_micrometres(1, unit)
    return Placement.from_xyz(axes.reshape(3, 3).T * spacing, origin, factor)
