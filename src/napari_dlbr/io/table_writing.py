"""Writing tables, in which a user's text never becomes a spreadsheet's formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from napari_dlbr.io.atomic import staged

# Apostrophes already there get one more, so that reading can always take ours off again.
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def write_table(
    path: str | Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    replace: bool = False,
) -> None:
    """Write a table of our own. Text that a spreadsheet would run gets a leading apostrophe."""
    guarded = ([guard(cell) for cell in row] for row in rows)
    write_cells(Path(path), [guard(cell) for cell in header], guarded, replace=replace)


def has_header(path: Path, header: Sequence[str]) -> bool:
    """Whether a file begins as `write_table` would begin it, and so is ours to replace."""
    return begins_with(path, header_line(header))


def header_line(header: Sequence[str]) -> str:
    return ",".join(header) + "\n"


def begins_with(path: Path, text: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(text)) == text


def write_cells(
    path: Path, header: Sequence[object], rows: Iterable[Sequence[object]], *, replace: bool = False
) -> None:
    """Write cells as they are, which is right only for a user's own table."""
    with (
        staged(path, replace=replace) as partial,
        # File names, unlike other text, can hold bytes that are not UTF-8.
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(header)
        writer.writerows(rows)


def guard(cell: object) -> object:
    """A cell with a leading apostrophe, if a spreadsheet would run it as a formula."""
    if cell is None or isinstance(cell, int | float | np.number):
        return cell
    text = str(cell)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard(text: str) -> str:
    """A cell as it was before `write_table` guarded it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
