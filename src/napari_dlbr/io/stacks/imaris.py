"""Imaris IMS files of version 5.5 and later, which are HDF5, through h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    # Network shares often refuse HDF5's lock, which a reader does not need.
    with h5py.File(path, locking=False) as file:
        level, image = file["DataSet/ResolutionLevel 0"], file["DataSetInfo/Image"]
        first = level["TimePoint 0/Channel 0"]
        count, dtype = len(level["TimePoint 0"]), first["Data"].dtype
        # The arrays are padded to whole chunks.
        shape = [int(_text(first, f"ImageSize{a}") or _text(image, a)) for a in "ZYX"]

        def load(time: int, z: int | None = None) -> np.ndarray:
            depth = slice(shape[0]) if z is None else slice(z, z + 1)
            data = np.empty((count, shape[0] if z is None else 1, *shape[1:]), dtype)
            for channel, out in enumerate(data):
                stored = level[f"TimePoint {time}/Channel {channel}/Data"]
                _check_compression(stored)
                stored.read_direct(out, (depth, slice(shape[1]), slice(shape[2])))
            return data

        names = [_text(file.get(f"DataSetInfo/Channel {c}"), "Name") for c in range(count)]
        names = [name if name != "(name not specified)" else "" for name in names]
        sizes = {"T": len(level), "C": count, **dict(zip("ZYX", shape, strict=True))}
        yield [Series(sizes, dtype, load, _placement(image, shape), names, load_slice=load)]


def _text(node: h5py.HLObject | None, name: str) -> str:
    """An attribute, which Imaris stores as an array of single letters. "" if it is absent."""
    value = "" if node is None else node.attrs.get(name, "")
    if isinstance(value, np.ndarray | bytes):
        value = np.asarray(value).tobytes().decode(errors="replace")
    return str(value).strip("\0 ")


def _check_compression(stored: h5py.Dataset) -> None:
    if not all(map(h5py.h5z.filter_avail, stored.filter_ids)):
        raise UnsupportedFile(
            "is compressed with LZ4 or another method that cannot be read here. "
            "Save it from Imaris with gzip compression, or export it as OME-TIFF."
        )


def _placement(image: h5py.Group, shape: list[int]) -> Placement:
    """The header gives the outer faces of the volume, in the coordinates that Imaris shows."""
    unit = _text(image, "Unit") or "um"
    low, high = (
        np.array([to_micrometres(_text(image, f"Ext{end}{axis}"), unit) for axis in (2, 1, 0)])
        for end in ("Min", "Max")
    )
    steps = (high - low) / np.maximum(shape, 1)
    return Placement(steps, low + steps / 2)
