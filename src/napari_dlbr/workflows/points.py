"""Map the points of a table or a traced neuron through a saved registration."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np

from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.options.applying import Space
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.bridges import bridge_of_result
from napari_dlbr.io.frames import Coordinates, from_file_frame, to_file_frame
from napari_dlbr.io.numerals import micrometres_per
from napari_dlbr.io.point_regions import neuron_with_regions, table_with_regions
from napari_dlbr.io.points import read_points, write_points
from napari_dlbr.io.regions import find_regions, regions_of_result
from napari_dlbr.io.reports import REPORT_FILE
from napari_dlbr.io.swc import ASK_FOR_UNITS, is_swc, read_swc, write_swc
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.workflows.cable import Cable, cable_by_region, write_cable

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", "")
_POINTS_AT_ONCE = 65_536


@dataclass(frozen=True)
class MappedPoints:
    """How many points were mapped, and how many of them lie outside the fitted region.

    `cable` is a neuron's length by region. `note` says how doubtful coordinates were taken.
    """

    count: int
    outside: int
    cable: tuple[Cable, ...] = field(default=(), compare=False)
    note: str = field(default="", compare=False)


@dataclass(frozen=True, eq=False)
class _Placed:
    """The same points in each space. `mapped` is what the user asked for."""

    in_template: np.ndarray
    in_specimen: np.ndarray
    mapped: np.ndarray
    outside: np.ndarray


@dataclass(frozen=True, eq=False)
class _Route:
    """The way that points take. `bridge` is there if they go on to Virtual Fly Brain."""

    transform: Transform
    bridge: Transform | None
    to: Space
    coordinates: Coordinates

    @property
    def start(self) -> tuple[str, Grid]:
        if self.to == "specimen":
            return "template", self.transform.template_grid
        return "specimen", self.transform.specimen_grid

    @property
    def growth(self) -> float:
        """The overall change of size. Local stretch is too uncertain to thicken a neurite by."""
        steps = [self.transform] if self.bridge is None else [self.transform, self.bridge]
        size = float(np.cbrt(abs(np.prod([np.linalg.det(step.affine) for step in steps]))))
        return size if self.to == "specimen" else 1 / size

    def enter(self, points: np.ndarray, *, from_napari: bool = False) -> tuple[np.ndarray, str]:
        """A user's points in the coordinates of the first space, and a note for her."""
        given = "auto" if self.to == "specimen" else self.coordinates
        return to_file_frame(points, self.start[1], given, from_napari=from_napari)

    def follow(self, points: np.ndarray) -> _Placed:
        mapped, outside = _map(self.transform, points, self.to)
        if self.to == "specimen":
            wanted = from_file_frame(mapped, self.transform.specimen_grid, self.coordinates)
            return _Placed(points, mapped, wanted, outside)
        if self.bridge is None:
            return _Placed(mapped, points, mapped, outside)
        in_vfb, beyond = _map(self.bridge, mapped, "template")
        return _Placed(mapped, points, in_vfb, outside | beyond)


def map_points(
    result: str | Path,
    source: str | Path,
    target: str | Path,
    *,
    to: Space,
    units: str | None = None,
    coordinates: Coordinates = "auto",
    regions: str | Path | None = None,
    cable: str | Path | None = None,
) -> MappedPoints:
    """Map an SWC file, or a CSV with columns `x`, `y`, `z`, and write it to a new file in µm.

    Points outside the template or the specimen's scan are mapped too, and marked. Each point's
    region is named, from the label image `regions` or else from the template's own.
    `units` is the unit of `source`, such as "nm" or "8 nm", where that states none and is not
    in µm. `coordinates` says how points in the specimen are given, or are to be written.
    `cable` is a new table for a neuron's cable length by region.
    """
    result, source, target = Path(result), Path(source), Path(target)
    if to not in get_args(Space):
        raise UsageError(f"Points cannot be mapped to '{to}'. Choose template, specimen or vfb.")
    if coordinates not in get_args(Coordinates):
        choices = ", ".join(get_args(Coordinates))
        raise UsageError(f"`coordinates` cannot be '{coordinates}'. Choose one of {choices}.")
    unit = None if units is None else micrometres_per(units)
    if units is not None and unit is None:
        raise UsageError(f"'{units}' is no unit of length. {ASK_FOR_UNITS}")
    _require_same_kind(source, target)
    if is_swc(source) and to == "specimen" and coordinates == "voxels":
        raise UsageError("A neuron is written in µm, not in voxels. Choose `coordinates=fiji`.")
    require_new(target)
    if cable is not None:
        _require_cable_table(source, Path(cable))

    transform = load_transform(result)
    route = _Route(transform, bridge_of_result(result) if to == "vfb" else None, to, coordinates)
    if regions is not None or cable is not None:
        named: Regions | None = regions_of_result(result, regions)
    else:
        # A transform that was copied out of its result still maps points.
        named = find_regions(result) if (result / REPORT_FILE).is_file() else None
    if not is_swc(source):
        return _map_table(route, named, source, target, unit)
    with staged(target) as partial:
        mapped = _map_neuron(route, named, source, partial, unit)
        if cable is not None:
            write_cable(mapped.cable, Path(cable))
    return mapped


def _require_same_kind(source: Path, target: Path) -> None:
    if is_swc(source):
        if not is_swc(target):
            raise UsageError(f"{source} is a neuron, but {target} is not. End that name in .swc.")
    elif is_swc(target) or target.suffix.lower() not in _TABLE_SUFFIXES:
        raise UsageError(
            f"{source} is taken for a table, which cannot be written as {target}. "
            "End a table's name in .csv, and a neuron's in .swc."
        )


def _require_cable_table(source: Path, cable: Path) -> None:
    if not is_swc(source):
        raise UsageError(f"{source} is no neuron, and so has no cable. Leave out `cable`.")
    if is_swc(cable) or cable.suffix.lower() not in _TABLE_SUFFIXES:
        raise UsageError(f"Cable lengths are a table, and {cable} is not. End that name in .csv.")
    require_new(cable)


def _map_table(
    route: _Route, regions: Regions | None, source: Path, target: Path, unit: float | None
) -> MappedPoints:
    table = read_points(source, unit)
    points, note = route.enter(table.points, from_napari=table.from_napari)
    placed = route.follow(points)
    if regions is not None:
        table = table_with_regions(table, _region_names(regions, placed.in_template))
    write_points(table, placed.mapped, placed.outside, target)
    return MappedPoints(len(points), int(placed.outside.sum()), note=note)


def _map_neuron(
    route: _Route, regions: Regions | None, source: Path, target: Path, unit: float | None
) -> MappedPoints:
    neuron = read_swc(source, unit)
    points, note = route.enter(neuron.points)
    space, grid = route.start
    if not neuron.unit_known and not _could_be_micrometres(points, grid):
        raise UsageError(
            f"{source} states no unit, and does not seem to be in µm: its nodes span "
            f"{_span(points)}, and the {space} {_span(grid.corners())}. {ASK_FOR_UNITS}"
        )
    placed = route.follow(points)
    cable: tuple[Cable, ...] = ()
    if regions is not None:
        cable = cable_by_region(neuron, placed.in_template, placed.in_specimen, regions)
        neuron = neuron_with_regions(neuron, _region_names(regions, placed.in_template))
    moved = replace(neuron, points=placed.mapped, radii=neuron.radii * route.growth)
    write_swc(moved, placed.outside, target)
    return MappedPoints(len(points), int(placed.outside.sum()), cable, note)


def _region_names(regions: Regions, points: np.ndarray) -> list[str]:
    keys = {0: ""} | {region.number: region.key for region in regions.table}
    return [keys[number] for number in regions.at(points).tolist()]


def _map(transform: Transform, points: np.ndarray, to: Space) -> tuple[np.ndarray, np.ndarray]:
    """The mapped points, and which of them lie outside the fitted region."""
    mapped, fitted = np.empty(points.shape), np.ones(len(points), bool)

    def fill(start: int) -> None:
        part = slice(start, start + _POINTS_AT_ONCE)
        if to != "specimen":
            mapped[part], fitted[part] = transform.invert(points[part])
        else:
            mapped[part] = transform.to_specimen(points[part])

    in_parallel(fill, range(0, len(points), _POINTS_AT_ONCE))
    in_template, in_specimen = (points, mapped) if to == "specimen" else (mapped, points)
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
