"""Lengths as people and files write them: decimal commas, thousands separators and units."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

MAX_MICROMETRES = 1e12

# No specimen is this large, so a coordinate beyond it has been read the wrong way.
_IMPLAUSIBLE_MICROMETRES = 50_000
_METRE = "(?:m|met(?:er|re)s?)"
# Micrometres in each unit, by the pattern of its spellings in lower case.
_UNITS = {
    "å|angstroms?|ångströms?": 1e-4,
    f"(?:p|pico){_METRE}": 1e-6,
    f"(?:n|nano){_METRE}": 1e-3,
    f"(?:u|μ|micro){_METRE}|microns?": 1.0,
    f"(?:m|milli){_METRE}": 1e3,
    f"(?:c|centi){_METRE}": 1e4,
    "inch(?:es)?": 25400.0,
    _METRE: 1e6,
}
_QUANTITY = re.compile(r"(?:in )?([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)?\s*([^\W\d]+)")
_STATEMENT = re.compile(
    r"\b(?:units?\b\W{0,3}(?:are |is |in )?|(?:coordinates|positions|radii)\b[^.]{0,40}?\bin )\s*"
    rf"((?:[0-9]*\.?[0-9]+ ?)?(?:{'|'.join(_UNITS)}|px|pixels?|voxels?))\b",
    re.IGNORECASE,
)
_NOT_PLAIN = re.compile(r"[^-+0-9.,eE ]")
_PLAIN = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"([-+]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\2[0-9]{3})*)([.,][0-9]+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class BadNumeral(ValueError):
    """The cell at `position` is no number, or could be two. The caller knows its line."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def micrometres_per(unit: str) -> float | None:
    """The size of a unit such as `um`, `Microns` or `8 nm`; None if it is no length."""
    text = unicodedata.normalize("NFKC", unit[:100]).casefold().strip().strip('"').rstrip(".")
    count, word = match.groups(1) if (match := _QUANTITY.fullmatch(text)) else (1, "")
    size = float(count) * sum(v for k, v in _UNITS.items() if re.fullmatch(k, str(word)))
    return size if 1 / MAX_MICROMETRES < size < MAX_MICROMETRES else None


def to_micrometres(length: float | str | None, unit: str | None) -> float:
    """A length from a file's header in µm, or 0 if it or its unit is absent or unknown."""
    return float(length or 0) * (micrometres_per(unit or "") or 0.0)


def unit_statement(comment: str) -> re.Match[str] | None:
    """Find words such as `units: nm` or `coordinates in voxels`. Group 1 is the unit."""
    return _STATEMENT.search(comment)


def parse_lengths(cells: Sequence[str], units: Sequence[float], delimiter: str) -> np.ndarray:
    """Turn cells, listed row by row, into (rows, columns) in µm, given µm per unit by column.

    The `delimiter` of their table says which decimal mark to expect, should they not show it.
    """
    usual = "," if delimiter == ";" else "."
    scale = np.tile(units, len(cells) // len(units))
    values = _parse_plain(cells, usual)
    if values is None:
        values = _parse_each(cells, usual, scale)
    for position in np.flatnonzero(np.abs(values) > MAX_MICROMETRES / scale)[:1].tolist():
        raise BadNumeral(position, f"'{cells[position][:40]}' is too large. Correct it.")
    return (values * scale).reshape(-1, len(units))


def _parse_plain(cells: Sequence[str], mark: str) -> np.ndarray | None:
    """The quick way, for cells that all are bare numbers with the expected decimal mark."""
    text = " ".join(cells)
    # float() alone would also take "nan", "infinity" and "1_0".
    if _NOT_PLAIN.search(text) or ("." if mark == "," else ",") in text:
        return None
    pointed = cells if mark == "." else (cell.replace(",", ".") for cell in cells)
    with suppress(ValueError):
        return np.fromiter(map(float, pointed), float, len(cells))
    return None


def _parse_each(cells: Sequence[str], usual: str, scale: np.ndarray) -> np.ndarray:
    values = np.empty(len(cells))
    shown: set[str] = set()
    doubtful: dict[str, list[int]] = {".": [], ",": []}
    for position, cell in enumerate(cells):
        text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
        if _AMBIGUOUS.fullmatch(text):
            doubtful[text[-4]].append(position)
        else:
            text = _ungrouped(text, position)
            shown.update(mark for mark in ".," if mark in text)
        values[position] = float(text.replace(",", "."))
    for mark, positions in doubtful.items():
        if not positions or shown == {mark} or (not shown and mark == usual):
            continue
        if (np.abs(values[positions]) * 1000 * scale[positions]).max() > _IMPLAUSIBLE_MICROMETRES:
            continue
        text = cells[positions[0]].strip()
        raise BadNumeral(
            positions[0],
            f"'{text}' could mean {text.replace(mark, '')} or {text.replace(mark, '.')}. "
            "Save the table with one decimal mark, no thousands separators and four decimals.",
        )
    return values


def _ungrouped(text: str, position: int) -> str:
    """A numeral without its thousands separators."""
    if _PLAIN.fullmatch(text):
        return text
    if grouped := _GROUPED.fullmatch(text):
        whole, separator, fraction = grouped.groups("")
        if not fraction.startswith(separator):
            return whole.replace(separator, "") + fraction
    problem = f"'{text[:40]}' is not a number" if text else "the cell is empty"
    raise BadNumeral(position, f"{problem}. Enter a number such as 12.5, or delete the line.")
