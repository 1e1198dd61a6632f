"""A template's named landmarks, and the landmark pairs that repair a registration."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.template import Landmarks
from napari_dlbr.io.frames import Coordinates, to_file_frame
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.io.tables import (
    Table,
    first_rows,
    missing_header,
    read_lines,
    read_table,
    table_with_header,
    table_without_header,
)

MAX_LANDMARKS = 1000

_SPECIMEN = ("specimen_x", "specimen_y", "specimen_z")
_TEMPLATE = ("template_x", "template_y", "template_z")
_BIGWARP = ("name", "active", *_SPECIMEN, *_TEMPLATE)


def read_landmarks(path: str | Path) -> Landmarks:
    """Read a CSV with columns `name`, `x`, `y`, `z` in µm and, optionally, `region`."""
    table = read_table(path, ("name", "x", "y", "z"))
    if not table.rows:
        raise UnreadableFile(f"{path} lists no landmarks. Add a row for each below the header.")
    if len(table.rows) > MAX_LANDMARKS:
        raise UnreadableFile(
            f"{path} lists {len(table.rows):,} landmarks, and the limit is {MAX_LANDMARKS:,}. "
            "Keep those that are to be scored."
        )
    points = table.lengths(("x", "y", "z"))[:, ::-1].copy()
    names = table.text("name")
    # Scores are reported by name, so each landmark needs one of its own.
    seen: dict[str, int] = {}
    for name, line in zip(names, table.lines, strict=True):
        if not name:
            raise UnreadableFile(f"{path}, line {line}: the landmark has no name. Give it one.")
        if seen.setdefault(name, line) != line:
            raise UnreadableFile(
                f"{path}, lines {seen[name]} and {line}: two landmarks are named '{name}'. "
                "Rename or delete one."
            )
    return Landmarks(tuple(names), points, tuple(table.text("region")))


def write_landmarks(landmarks: Landmarks, path: str | Path) -> None:
    """Write a new file that `read_landmarks` reads. It holds neither the kind nor the radii."""
    listed = zip(landmarks.names, landmarks.regions, landmarks.points.tolist(), strict=True)
    rows = [(name, region, x, y, z) for name, region, (z, y, x) in listed]
    write_table(path, ("name", "region", "x", "y", "z"), rows)


@dataclass(frozen=True, eq=False)
class PairTable:
    """Matching points, each (n, 3) in µm and z, y, x order, and what to tell the user of them."""

    template: np.ndarray
    specimen: np.ndarray
    notes: tuple[str, ...]


def load_pairs(
    path: str | Path, template: Grid, specimen: Grid, coordinates: Coordinates = "auto"
) -> PairTable:
    """Read landmark pairs, and put them in the coordinates of the two grids.

    The file is a CSV with columns `specimen_x` to `template_z`, or BigWarp's, where the moving
    image is the specimen. Pairs that are inactive or not yet placed there are left out and counted.
    """
    path = Path(path)
    lines = read_lines(path)
    table, notes = table_with_header(path, lines, _SPECIMEN + _TEMPLATE), []
    if table is None:
        listed = _read_bigwarp(path, lines)
        table = _usable_pairs(listed)
        if skipped := len(listed.rows) - len(table.rows):
            notes.append(
                f"Left out {skipped} of the {len(listed.rows)} pairs in {path.name}, "
                "as inactive or not placed in both images."
            )
    if not table.rows:
        raise UnreadableFile(
            f"{path} holds no pair that is active and placed in both images. Add at least one."
        )
    points_xyz, placed = table.lengths(_SPECIMEN + _TEMPLATE), []
    for side, grid, columns in (
        ("Template", template, [5, 4, 3]),
        ("Specimen", specimen, [2, 1, 0]),
    ):
        points, note = to_file_frame(points_xyz[:, columns], grid, coordinates)
        placed.append(points)
        notes += [f"{side}: {note}"] if note else []
    return PairTable(placed[0], placed[1], tuple(notes))


def _read_bigwarp(path: Path, lines: list[str]) -> Table:
    for start, delimiter, cells in first_rows(lines):
        if len(cells) >= 6 and cells[1].strip().casefold() in ("true", "false"):
            return table_without_header(path, lines, _BIGWARP, start, delimiter)
        if len(cells) >= len(_BIGWARP) and any(char.isdigit() for char in cells[2]):
            break  # A pair with a faulty flag must not pass for a title.
    raise missing_header(path, lines, _SPECIMEN + _TEMPLATE)


def _usable_pairs(table: Table) -> Table:
    rows, lines = [], []
    for row, line in zip(table.rows, table.lines, strict=True):
        active, *coordinates = (cell.strip().casefold() for cell in row[1:])
        if active not in ("true", "false"):
            raise UnreadableFile(
                f"{table.path}, line {line}: the second cell is '{row[1][:40]}', where BigWarp "
                "writes true or false. Export the landmarks again."
            )
        if all(coordinates[:4]) and not any(coordinates[4:]):
            raise UnreadableFile(
                f"{table.path}, line {line}, holds a 2D pair. "
                "Place the landmarks with both stacks open in BigWarp as volumes."
            )
        if active == "true" and not {"infinity", "-infinity", "inf"}.intersection(coordinates):
            rows.append(row)
            lines.append(line)
    return replace(table, rows=rows, lines=lines)
