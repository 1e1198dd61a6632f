"""The sample sheet, which says which group each brain belongs to."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PureWindowsPath

from napari_dlbr.analysis.names import list_some
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.io.stacks import stack_name
from napari_dlbr.io.tables import Table, read_table


@dataclass(frozen=True)
class Known:
    """A stack that a row of the sheet may name. Copies of one stack share an `identity`."""

    identity: Hashable
    path: str
    series: int | None
    result: Path | None


def read_sample_sheet(path: Path, stacks: Sequence[Known]) -> dict[Hashable, str]:
    """The group of each stack that the sheet names, by the stack's identity.

    A row names a raw file or a result's folder, with as much of its path as tells it from the
    others. The column `series` chooses among the series of a file.
    """
    try:
        table = read_table(path, ("file", "group"))
        columns = table.text("file"), table.text("group"), _series(table)
    except DlbrError as error:
        raise UsageError(str(error)) from error
    by_name = defaultdict(list)
    for stack in stacks:
        for name in set(_names(stack)):
            by_name[name].append(stack)
    groups: dict[Hashable, tuple[str, int]] = {}
    spellings: dict[str, str] = {}
    for line, file, cell, series in zip(table.lines, *columns, strict=True):
        where, group = f"{path}, line {line},", " ".join(unicodedata.normalize("NFC", cell).split())
        if not file or not group:
            raise UsageError(f"{where} has no {'group' if file else 'file'}. Fill it in.")
        if (other := spellings.setdefault(group.casefold(), group)) != group:
            raise UsageError(
                f"{where} has the group '{group}', and an earlier line has '{other}'. "
                "Spell them alike, or let them differ in more than capitals."
            )
        # A path from the sheet's own folder is the most exact thing that a row can mean.
        named = by_name.get(_folded(str((path.parent / file).resolve()))) or by_name[_folded(file)]
        for stack in _one_file(where, file, series, named):
            other, first = groups.setdefault(stack.identity, (group, line))
            if other != group:
                raise UsageError(
                    f"{where} puts {file} in the group '{group}', and line {first} puts the same "
                    f"stack in '{other}'. Delete one of the two."
                )
    return {identity: group for identity, (group, _) in groups.items()}


def _series(table: Table) -> list[int | None]:
    cells = [cell.removesuffix(".0") for cell in table.text("series")]
    for line, cell in zip(table.lines, cells, strict=True):
        if cell and not (cell.isdecimal() and len(cell) < 7):
            raise UsageError(
                f"{table.path}, line {line}, has the series '{cell[:40]}'. "
                "Write its number, counted from 1, or leave it empty."
            )
    return [int(cell) if cell else None for cell in cells]


def _one_file(where: str, file: str, series: int | None, named: list[Known]) -> list[Known]:
    """The stacks that a row means, which must all be of one file."""
    named = [stack for stack in named if series in (None, stack.series or 1)]
    if not named:
        subject = file if series is None else f"series {series} of {file}"
        raise UsageError(
            f"{where} names {subject}, which is not among these results. "
            "Correct the name, register that stack, or delete the line."
        )
    paths = sorted({stack.path for stack in named})
    if len(paths) > 1 and len({stack.identity for stack in named}) > 1:
        raise UsageError(
            f"{where} names {file}, which could be any of {list_some(paths)}. "
            "Write its folder too, as in control/brain-1.tif."
        )
    return named


def _names(stack: Known) -> Iterator[tuple[str, ...]]:
    """Every ending of the raw file's path, with and without its extension, and of the result's."""
    *folders, name = _folded(stack.path) or ("",)
    for start, last in product(range(len(folders) + 1), (name, stack_name(name))):
        yield (*folders[start:], last)
    if stack.result is not None:
        parts = _folded(str(stack.result))
        yield from (parts[start:] for start in range(len(parts)))


def _folded(path: str) -> tuple[str, ...]:
    """A path may come from another system than this one. Windows's rules read both kinds."""
    return PureWindowsPath(unicodedata.normalize("NFC", path).casefold()).parts
