"""A user's table of points, read and written back with other coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.io.table_writing import write_cells
from napari_dlbr.io.tables import Table, missing_header, read_lines, table_with_header

OUTSIDE_COLUMN = "dlbr_outside"

_XYZ = ("x", "y", "z")


@dataclass(frozen=True, eq=False)
class PointTable:
    """A table with its points, (n, 3) in µm and z, y, x order. `axes` names columns x, y, z."""

    table: Table
    points: np.ndarray
    axes: tuple[str, ...] = _XYZ

    @property
    def from_napari(self) -> bool:
        return self.axes != _XYZ


def read_points(path: Path, unit: float | None = None) -> PointTable:
    """Read a table with columns `x`, `y`, `z`, or one that napari saved from a points layer.

    `unit` is µm per unit, if the user has given one.
    """
    lines = read_lines(path)
    axes: tuple[str, ...] = _XYZ
    if (table := table_with_header(path, lines, _XYZ)) is None:
        if (table := table_with_header(path, lines, ("axis_0", "axis_1"))) is None:
            raise missing_header(path, lines, _XYZ)
        listed = list(takewhile(table.has, (f"axis_{number}" for number in count())))
        if len(listed) < 3:
            raise UnreadableFile(
                f"{path} holds points in a plane. In napari, add the points layer over a 3D stack."
            )
        axes = tuple(listed[:-4:-1])  # napari's last three axes are z, y and x
    return PointTable(table, table.lengths(axes, unit)[:, ::-1], axes)


def write_points(source: PointTable, points: np.ndarray, outside: np.ndarray, path: Path) -> None:
    """Write `source` with these coordinates, and with a 1 in a further column where `outside`."""
    table = source.table
    header = list(table.header)
    for axis in source.axes:
        if table.unit(axis) not in (None, 1):
            header[table.index(axis)] = f"{axis} (um)"
    mark = table.find(OUTSIDE_COLUMN)
    if mark is None:
        mark = len(header)
        header.append(OUTSIDE_COLUMN)
    # A point that was a guess after one mapping stays a guess after the next.
    outside = outside | np.array([cell == "1" for cell in table.text(OUTSIDE_COLUMN)], bool)
    x, y, z = (table.index(axis) for axis in source.axes)

    def rows() -> Iterator[list[str]]:
        for row, pz, py, px, out in zip(table.rows, *points.T, outside, strict=True):
            cells = list(row)
            cells[z], cells[y], cells[x] = f"{pz:.4f}", f"{py:.4f}", f"{px:.4f}"
            cells[mark : mark + 1] = ["1" if out else "0"]
            yield cells

    write_cells(path, header, rows())
