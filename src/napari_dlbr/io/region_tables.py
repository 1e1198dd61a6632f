"""The table that names the numbers of a label image."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.regions import Region, Side
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.io.tables import Table, missing_header, read_lines, table_with_header

MAX_REGIONS = 10_000
MAX_NUMBER = 2**32 - 1

_NUMBER_COLUMNS = ("label", "number", "id")
# 12, 12.0 or 1.2e+01, but not 1.000, which may be a thousand.
_NUMBER = re.compile(r"[0-9]{1,10}([.,]0{1,2})?|[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,2}")
_COLOUR = re.compile(r"#?([0-9a-f]{6})")
_SIDES: dict[str, Side] = {"": "", "both": "", "l": "left", "r": "right"}
_SIDES |= {"left": "left", "right": "right"}


def read_region_table(path: Path) -> tuple[Region, ...]:
    """Read a CSV with the column `label`, and any of the others that a `Region` has.

    In a table without the column `abbreviation`, the regions go by their names.
    """
    lines = read_lines(path)
    for column in _NUMBER_COLUMNS:
        if table := table_with_header(path, lines, (column,)):
            break
    else:
        raise missing_header(path, lines, ("label", "name"))
    if not table.rows:
        raise UnreadableFile(f"{path} lists no regions. Add a row for each below the header.")
    if len(table.rows) > MAX_REGIONS:
        raise UnreadableFile(
            f"{path} lists {len(table.rows):,} regions, and the limit is {MAX_REGIONS:,}. "
            "Keep those that are to be measured."
        )
    columns = zip(
        _numbers(table, column, required=True),
        table.text("name" if table.find("abbreviation") is None else "abbreviation"),
        table.text("name"),
        _numbers(table, "parent"),
        _sides(table),
        _colours(table),
        _numbers(table, "side_of"),
        strict=True,
    )
    # Label 0 is no region, though tables often list it as the background.
    rows = {
        line: Region(number, *cells)
        for line, (number, *cells) in zip(table.lines, columns, strict=True)
        if number
    }
    _require_distinct(path, rows)
    _require_hierarchy(path, rows)
    return tuple(rows.values())


def write_region_table(table: Sequence[Region], path: Path) -> None:
    """Write a new file that `read_region_table` reads."""
    header = ("label", "abbreviation", "name", "parent", "side", "colour", "side_of")
    rows = [
        (r.number, r.abbreviation, r.name, r.parent, r.side, r.colour, r.side_of) for r in table
    ]
    write_table(path, header, rows)


def _bad_cell(table: Table, row: int, column: str, expected: str) -> UnreadableFile:
    return UnreadableFile(
        f"{table.path}, line {table.lines[row]}, column {column}, reads "
        f"'{table.text(column)[row][:40]}'. Write {expected}."
    )


def _numbers(table: Table, column: str, *, required: bool = False) -> list[int | None]:
    """A column of label numbers, with None for 0 and for an empty cell."""
    numbers = []
    for row, cell in enumerate(table.text(column)):
        text = cell if required else cell or "0"
        number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
        if number is None or not number.is_integer() or number > MAX_NUMBER:
            raise _bad_cell(table, row, column, "a region's number in the label image, such as 12")
        numbers.append(int(number) or None)
    return numbers


def _sides(table: Table) -> list[Side]:
    cells = [cell.casefold() for cell in table.text("side")]
    for row, cell in enumerate(cells):
        if cell not in _SIDES:
            raise _bad_cell(table, row, "side", "left or right, or leave it empty")
    return [_SIDES[cell] for cell in cells]


def _colours(table: Table) -> list[str]:
    column = "color" if table.find("colour") is None else "colour"
    colours = []
    for row, cell in enumerate(table.text(column)):
        found = _COLOUR.fullmatch(cell.casefold())
        if cell and found is None:
            raise _bad_cell(table, row, column, "a colour such as #1f77b4, or leave it empty")
        colours.append(f"#{found[1]}" if found else "")
    return colours


def _require_distinct(path: Path, rows: dict[int, Region]) -> None:
    seen: dict[int | str, int] = {}
    for line, region in rows.items():
        for what, value in (("number", region.number), ("name", region.key)):
            if seen.setdefault(value, line) != line:
                raise UnreadableFile(
                    f"{path}, lines {seen[value]} and {line}: two regions have the {what} "
                    f"'{value}'. Give each its own."
                )


def _require_hierarchy(path: Path, rows: dict[int, Region]) -> None:
    wholes = {r.number: {r.parent, r.side_of} - {None} for r in rows.values()}
    for line, region in rows.items():
        if unknown := wholes[region.number] - wholes.keys():
            raise UnreadableFile(
                f"{path}, line {line}: {region.key} is a part of region {unknown.pop()}, "
                "which the table does not list. Add a row for that region."
            )
    try:
        TopologicalSorter(wholes).prepare()
    except CycleError as error:
        raise UnreadableFile(
            f"{path} makes region {error.args[1][0]} a part of itself. Correct its parent."
        ) from None
