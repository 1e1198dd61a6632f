"""Olympus OIB and OIF files, through oiffile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from oiffile import OifFile

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import extra_positions, spectrum_as_channels, to_czyx
from napari_dlbr.io.stacks.errors import STOPPED_EARLY, UnsupportedFile, logged_damage_raises
from napari_dlbr.io.stacks.folders import visible_entries
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with OifFile(path) as file:
        axes = spectrum_as_channels(file.axes, "L")
        sizes = dict(zip(axes, file.shape, strict=True))
        planes = file.series[0]

        def load(position: dict[str, int], time: int) -> np.ndarray:
            if len(planes) != prod(file.shape[:-2]):
                raise UnsupportedFile(STOPPED_EARLY)
            with logged_damage_raises():
                return to_czyx(file.asarray().reshape(file.shape), axes, position | {"T": time})

        dtype, placement = file.asarray(planes[0]).dtype, _placement(file.mainfile)
        names = [_dye(file.mainfile, number + 1) for number in range(sizes.get("C", 1))]
        yield [
            Series(sizes, dtype, partial(load, position), placement, names, name)
            for name, position in extra_positions("", sizes)
        ]


def files(path: Path) -> list[Path]:
    """An OIF file keeps its planes in a folder beside it."""
    folder = path.with_name(f"{path.name}.files")
    return [path, *filter(Path.is_file, visible_entries(folder))] if folder.is_dir() else [path]


def _dye(header: dict[str, Any], number: int) -> str | None:
    name = str(header.get(f"Channel {number} Parameters", {}).get("DyeName", ""))
    return None if name in ("", "(null)", "None") else name


def _placement(header: dict[str, Any]) -> Placement:
    plane = header.get("Reference Image Parameter", {})
    y, x = (
        to_micrometres(plane.get(f"{side}ConvertValue"), plane.get(f"{side}Unit"))
        for side in ("Height", "Width")
    )
    axes = (header.get(f"Axis {number} Parameters Common", {}) for number in range(8))
    depth: dict[str, Any] = next((axis for axis in axes if axis.get("AxisCode") == "Z"), {})
    z = to_micrometres(depth.get("Interval"), depth.get("PixUnit"))
    descends = float(depth.get("EndPosition", 0)) < float(depth.get("StartPosition", 0))
    return Placement((-abs(z) if descends else z, y, x))
