"""Reading tables as people type them or spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.io.numerals import BadNumeral, micrometres_per, parse_lengths, unit_statement
from napari_dlbr.io.table_writing import unguard

MAX_BYTES = 1_000_000_000
MAX_LINES = 10_000_000

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_BRACKETED = re.compile(r"([^(\[]*)[(\[](.*)[)\]]\W*", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as the file has them. Rows are as long as the header; `lines` counts from 1.

    Columns are asked for in lower case with underscores: `template_x` finds `Template X (µm)`.
    """

    path: Path
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    lines: list[int]
    delimiter: str
    title: str = ""

    def find(self, name: str) -> int | None:
        """The index of a column, if the table has it."""
        found = [i for i, cell in enumerate(self.header) if _heading(cell)[0] == name]
        if len(found) > 1:
            listed = " and ".join(f"'{self.header[i]}'" for i in found)
            raise UnreadableFile(
                f"{self.path} has more than one column {name}: {listed}. Rename all but one."
            )
        return found[0] if found else None

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def index(self, name: str) -> int:
        """The index of a column that must be there."""
        found = self.find(name)
        if found is None:
            raise UnreadableFile(f"{self.path} has no column {name}. Add it to the header.")
        return found

    def text(self, name: str) -> list[str]:
        """A column's cells without surrounding spaces; all "" if there is no such column."""
        column = self.find(name)
        if column is None:
            return [""] * len(self.rows)
        return [unguard(row[column].replace("\xa0", " ").strip()) for row in self.rows]

    def unit(self, name: str) -> float | None:
        """Micrometres per unit that a column's heading states, if it states one."""
        heading = self.header[self.index(name)]
        stated = _heading(heading)[1]
        size = micrometres_per(stated)
        if stated and size is None:
            raise UnreadableFile(
                f"{self.path}: '{stated}' in the heading '{heading}' is no unit of length. "
                f"Give the column in micrometres, and head it '{name}'."
            )
        return size

    def lengths(self, names: Sequence[str], unit: float | None = None) -> np.ndarray:
        """Columns in µm, as (rows, names). `unit` is µm per unit, if the user has given one."""
        columns = [self.index(name) for name in names]
        units = self._units(names, unit)
        if self.rows and _TOTAL.fullmatch(next(c for c in self.rows[-1] if c.strip()).strip()):
            raise UnreadableFile(
                f"{self.path}, line {self.lines[-1]}, is a total and no point. Delete the line."
            )
        cells = [row[i] for row in self.rows for i in columns]
        try:
            return parse_lengths(cells, units, self.delimiter)
        except BadNumeral as error:
            row, column = divmod(error.position, len(names))
            raise UnreadableFile(
                f"{self.path}, line {self.lines[row]}, column {names[column]}: {error}"
            ) from None

    def _units(self, names: Sequence[str], given: float | None) -> list[float]:
        stated = [self.unit(name) for name in names]
        listed = ", ".join(f"'{self.header[self.index(name)]}'" for name in names)
        default = given or 1.0
        differs = any(size and not math.isclose(size, default) for size in stated)
        if differs and given:
            raise UsageError(f"{self.path} states another unit in {listed}. Leave out `units`.")
        if differs and None in stated:
            raise UnreadableFile(
                f"{self.path} states a unit for only some of {listed}. State it for each."
            )
        # A title is prose, which may be about something else: reason to ask, but not to convert.
        said = unit_statement(self.title)
        if said and not given and not any(stated) and micrometres_per(said[1]) != 1:
            raise UnreadableFile(
                f"{self.path} says '{said[0]}' above its header. "
                f"State a unit of length in each of {listed}, as in '{names[0]} (nm)'."
            )
        return [size or default for size in stated]


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 text file, each ending in a plain line feed but perhaps the last."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(f"{path} is larger than {MAX_BYTES / 1e9:g} GB. Split it up.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnreadableFile(
            f"{path} could not be read ({error.strerror or error}). Check that it names a file."
        ) from error
    except UnicodeDecodeError:
        raise _not_text(path) from None
    if "\0" in text:
        raise _not_text(path)
    if text.count("\n") > MAX_LINES:
        raise UnreadableFile(f"{path} has more than {MAX_LINES:,} lines. Split it up.")
    return io.StringIO(text).readlines()


def read_table(path: str | Path, required: Sequence[str]) -> Table:
    """Read the table whose header names the `required` columns. Lines above it are a title."""
    path = Path(path)
    lines = read_lines(path)
    table = table_with_header(path, lines, required)
    if table is None:
        raise missing_header(path, lines, required)
    return table


def table_with_header(path: Path, lines: list[str], required: Sequence[str]) -> Table | None:
    """The table below the first line that names every required column, if any line does."""
    for start, delimiter, cells in first_rows(lines):
        if {_heading(cell)[0] for cell in cells}.issuperset(required):
            rows, numbers = _split(path, lines, start, delimiter)
            table = _rectangular(path, rows[0], rows[1:], numbers[1:], delimiter)
            return replace(table, title="".join(lines[:start]))
    return None


def table_without_header(
    path: Path, lines: list[str], header: Sequence[str], start: int, delimiter: str
) -> Table:
    """The table that begins at `lines[start]`, for formats that fix their columns."""
    return _rectangular(path, tuple(header), *_split(path, lines, start, delimiter), delimiter)


def first_rows(lines: list[str]) -> Iterable[tuple[int, str, list[str]]]:
    """Each way to read the lines at which a table may begin: line index, delimiter and cells."""
    for start in range(min(len(lines), _MAX_TITLE_LINES)):
        for delimiter in _DELIMITERS:
            # A few lines, since a spreadsheet saves a wrapped heading with its line break.
            reader = csv.reader(
                lines[start : start + 10], delimiter=delimiter, skipinitialspace=True, strict=True
            )
            try:
                yield start, delimiter, next(reader)
            except csv.Error:
                continue


def missing_header(path: Path, lines: list[str], required: Sequence[str]) -> UnreadableFile:
    """The error for a table without the required columns. It shows the line that came closest."""
    remedy = f"Begin the table with the header {','.join(required)}"
    candidates = [
        ([name for name in required if name not in {_heading(c)[0] for c in cells}], start)
        for start, _, cells in first_rows(lines)
        if "".join(cells).strip()
    ]
    if not candidates:
        return UnreadableFile(f"{path} holds no table. {remedy}.")
    missing, start = min(candidates, key=lambda candidate: len(candidate[0]))
    return UnreadableFile(
        f"{path} has no column {', '.join(missing)}: line {start + 1} reads "
        f"'{lines[start].strip()[:120]}'. {remedy}, in any order."
    )


def _not_text(path: Path) -> UnreadableFile:
    return UnreadableFile(
        f"{path} is not UTF-8 text. Save it again as UTF-8; in Excel, choose 'CSV UTF-8'."
    )


def _heading(cell: str) -> tuple[str, str]:
    """A heading's name and its unit, or "": from `X (nm)`, `x [nm]`, `x_nm` or `x in nm`."""
    text = unicodedata.normalize("NFKC", cell[:200]).casefold().strip()
    if bracketed := _BRACKETED.fullmatch(text):
        return "_".join(re.findall(r"[^\W_]+", bracketed[1])), bracketed[2].strip()
    words = re.findall(r"[^\W_]+", text)
    if len(words) > 1 and micrometres_per(words[-1]):
        return "_".join(words[:-1]).removesuffix("_in"), words[-1]
    return "_".join(words), ""


def _split(
    path: Path, lines: list[str], start: int, delimiter: str
) -> tuple[list[tuple[str, ...]], list[int]]:
    """The rows from `lines[start]` on, without blank ones and comments, and their line numbers."""
    # Strict, because a quotation mark left open would swallow the following rows unnoticed.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, numbers = [], []
    number = start + 1
    try:
        for cells in reader:
            text = "".join(cells).strip()
            if text and not (text.startswith(("#", "```")) and text == cells[0].strip()):
                rows.append(tuple(cells))
                numbers.append(number)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UnreadableFile(
            f"{path}, line {number}, cannot be split into cells ({error}). "
            "Check that its quotation marks enclose whole cells."
        ) from error
    return rows, numbers


def _rectangular(
    path: Path,
    header: tuple[str, ...],
    rows: list[tuple[str, ...]],
    numbers: list[int],
    delimiter: str,
) -> Table:
    # Spreadsheets pad every line, the header too, to the widest one that was ever used.
    width = len(header)
    while not header[width - 1].strip() and not any(
        len(row) >= width and row[width - 1].strip() for row in rows
    ):
        width -= 1
    for i, row in enumerate(rows):
        if len(row) == width:
            continue
        if "".join(row[width:]).strip():
            raise UnreadableFile(
                f"{path}, line {numbers[i]}, has {len(row)} cells where {width} are expected: "
                f"'{delimiter.join(row)[:120]}'. Give every column a heading, write decimals "
                f"with a point, and put quotation marks around text that holds {delimiter!r}."
            )
        rows[i] = row[:width] + ("",) * (width - len(row))
    return Table(path, header[:width], rows, numbers, delimiter)
