"""Map the points of a table or a traced neuron through a saved registration."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.atomic import require_new
from napari_dlbr.io.numerals import micrometres_per
from napari_dlbr.io.points import read_points, write_points
from napari_dlbr.io.swc import ASK_FOR_UNITS, is_swc, read_swc, write_swc
from napari_dlbr.io.transforms import load_transform

Space = Literal["template", "specimen"]

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", "")
_POINTS_AT_ONCE = 65_536


@dataclass(frozen=True)
class MappedPoints:
    """How many points were mapped, and how many of them lie outside the fitted region."""

    count: int
    outside: int


def map_points(
    result: str | Path,
    source: str | Path,
    target: str | Path,
    *,
    to: Space,
    units: str | None = None,
) -> MappedPoints:
    """Map an SWC file, or a CSV with columns `x`, `y`, `z`, and write it to a new file in µm.

    `units` is the unit of `source`, such as "nm" or "8 nm", where that states none and is not
    in µm. Points outside the template or the specimen's scan are mapped too, and marked.
    """
    source, target = Path(source), Path(target)
    if to not in ("template", "specimen"):
        raise UsageError(f"Points cannot be mapped to '{to}'. Choose template or specimen.")
    unit = None if units is None else micrometres_per(units)
    if units is not None and unit is None:
        raise UsageError(f"'{units}' is no unit of length. {ASK_FOR_UNITS}")
    _require_same_kind(source, target)
    require_new(target)
    map_file = _map_neuron if is_swc(source) else _map_table
    outside = map_file(load_transform(result), source, target, to, unit)
    return MappedPoints(len(outside), int(outside.sum()))


def _require_same_kind(source: Path, target: Path) -> None:
    if is_swc(source):
        if not is_swc(target):
            raise UsageError(f"{source} is a neuron, but {target} is not. End that name in .swc.")
    elif is_swc(target) or target.suffix.lower() not in _TABLE_SUFFIXES:
        raise UsageError(
            f"{source} is taken for a table, which cannot be written as {target}. "
            "End a table's name in .csv, and a neuron's in .swc."
        )


def _map_table(
    transform: Transform, source: Path, target: Path, to: Space, unit: float | None
) -> np.ndarray:
    table = read_points(source, unit)
    mapped, outside = _map(transform, table.points, to)
    write_points(table, mapped, outside, target)
    return outside


def _map_neuron(
    transform: Transform, source: Path, target: Path, to: Space, unit: float | None
) -> np.ndarray:
    neuron = read_swc(source, unit)
    space = "specimen" if to == "template" else "template"
    grid = transform.specimen_grid if to == "template" else transform.template_grid
    if not neuron.unit_known and not _could_be_micrometres(neuron.points, grid):
        raise UsageError(
            f"{source} states no unit, and does not seem to be in µm: its nodes span "
            f"{_span(neuron.points)}, and the {space} {_span(grid.corners())}. {ASK_FOR_UNITS}"
        )
    mapped, outside = _map(transform, neuron.points, to)
    # Only the overall change of size: local stretch is too uncertain to thicken a neurite by.
    growth = np.cbrt(abs(np.linalg.det(transform.affine)))
    radii = neuron.radii / growth if to == "template" else neuron.radii * growth
    write_swc(replace(neuron, points=mapped, radii=radii), outside, target)
    return outside


def _map(transform: Transform, points: np.ndarray, to: Space) -> tuple[np.ndarray, np.ndarray]:
    """The mapped points, and which of them lie outside the fitted region."""
    mapped, fitted = np.empty(points.shape), np.ones(len(points), bool)

    def fill(start: int) -> None:
        part = slice(start, start + _POINTS_AT_ONCE)
        if to == "template":
            mapped[part], fitted[part] = transform.invert(points[part])
        else:
            mapped[part] = transform.to_specimen(points[part])

    in_parallel(fill, range(0, len(points), _POINTS_AT_ONCE))
    in_template, in_specimen = (mapped, points) if to == "template" else (points, mapped)
    fitted &= transform.template_grid.contains(in_template)
    fitted &= transform.specimen_grid.contains(in_specimen)
    return mapped, ~fitted


def _could_be_micrometres(points: np.ndarray, grid: Grid) -> bool:
    """False for nanometres and small voxels, which land far away, and for millimetres."""
    distance = np.median(np.linalg.norm(points - grid.centre, axis=1))
    fits_as_millimetres = np.ptp(points, axis=0).any() and grid.contains(points * 1000).all()
    return bool(distance < 2 * np.linalg.norm(grid.extent)) and not fits_as_millimetres


def _span(points: np.ndarray) -> str:
    z, y, x = (f"{axis.min():.6g} to {axis.max():.6g}" for axis in points.T)
    return f"x {x}, y {y}, z {z}"
