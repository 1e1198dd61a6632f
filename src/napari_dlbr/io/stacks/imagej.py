"""The metadata of ImageJ's TIFF files."""

import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from tifffile import RESUNIT, TiffFile, imwrite

from napari_dlbr.core.volume import Volume
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.notes import CHANNELS, DIRECTION, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement

_LARGEST_TERM = 2**32 - 1
_MAX_ANISOTROPY = 10


def metadata(file: TiffFile, sizes: Mapping[str, int]) -> tuple[Placement, Sequence[str]]:
    header = file.imagej_metadata or {}
    notes = header.get("Properties", {})
    lengths = [float(header.get("spacing", 0)), _pixel_size(file, "Y"), _pixel_size(file, "X")]
    units = [to_micrometres(1, str(header.get(f"{a}unit", header.get("unit")))) for a in "zyx"]
    if file.pages.first.resolutionunit == RESUNIT.CENTIMETER:
        # Micro-Manager gives pixels per centimetre whatever the unit, and ImageJ allows for it.
        units[1:] = [to_micrometres(1, "cm")] * 2
    if "spacing" not in header and sizes.get("Z", 1) > 1:
        # ImageJ leaves out a z step of 1. Beside far smaller pixels, 1 inch or cm is no real step.
        lengths[0] = float(units[0] == 1 or units[0] <= _MAX_ANISOTROPY * lengths[2] * units[2])
    steps = np.multiply(lengths, units)
    # ImageJ gives the index of the point (0, 0, 0).
    origin = -np.array([float(header.get(f"{axis}origin", 0)) for axis in "zyx"]) * steps
    channels = _labels(header.get("Labels", ()), sizes) or read_note(notes, CHANNELS)
    return Placement(steps, origin, read_note(notes, DIRECTION)), channels


def write(volume: Volume, path: Path) -> None:
    grid = volume.grid
    header = {
        "axes": "ZCYX",
        "unit": "micron",
        "spacing": grid.spacing[0],
        "Labels": list(volume.channels) * grid.shape[0],
        "Properties": make_notes(volume, DIRECTION, CHANNELS),
    }
    for axis, origin, step in zip("zyx", grid.origin, grid.spacing, strict=True):
        if origin:
            header[f"{axis}origin"] = -origin / step
    planes = volume.data.swapaxes(0, 1)
    with warnings.catch_warnings():
        # Beyond 4 GB only the first page is listed, as in ImageJ's own files.
        warnings.filterwarnings("ignore", ".*truncating ImageJ file")
        imwrite(
            path,
            (plane for channels in planes for plane in channels),
            shape=planes.shape,
            dtype=planes.dtype,
            imagej=True,
            resolution=(_per_unit(grid.spacing[2]), _per_unit(grid.spacing[1])),
            metadata=header,
        )


def _pixel_size(file: TiffFile, axis: str) -> float:
    pixels, length = file.pages.first.tags.valueof(f"{axis}Resolution", (0, 0))
    return length / pixels if pixels else 0.0


def _per_unit(step: float) -> tuple[int, int]:
    """The nearest TIFF rational to 1 / step, which is exact for a step of few digits."""
    ratio = Fraction(step).limit_denominator(int(_LARGEST_TERM / max(step, 1)))
    return ratio.denominator, ratio.numerator


def _labels(labels: Sequence[str], sizes: Mapping[str, int]) -> Sequence[str]:
    """Channel names from the slice labels, if every slice repeats them."""
    first = labels[: sizes.get("C", 1)]
    repeats = sizes.get("Z", 1) * sizes.get("T", 1)
    return first if list(labels) == list(first) * repeats else ()
