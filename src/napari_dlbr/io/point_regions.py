"""The name of each point's region, added to a user's table or neuron."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from napari_dlbr.io.points import PointTable
from napari_dlbr.io.swc import Neuron
from napari_dlbr.io.table_writing import guard

REGION_COLUMN = "dlbr_region"
REGION_COMMENT = "# dlbr_region "

_IDS_PER_COMMENT = 12


def table_with_regions(source: PointTable, names: Sequence[str]) -> PointTable:
    """The table with the names in a further column, or in place of those of an earlier mapping."""
    table = source.table
    found = table.find(REGION_COLUMN)
    column = len(table.header) if found is None else found
    cells = {name: str(guard(name)) for name in set(names)}

    def put(row: tuple[str, ...], cell: str) -> tuple[str, ...]:
        return (*row[:column], cell, *row[column + 1 :])

    rows = [put(row, cells[name]) for row, name in zip(table.rows, names, strict=True)]
    return replace(source, table=replace(table, header=put(table.header, REGION_COLUMN), rows=rows))


def neuron_with_regions(neuron: Neuron, names: Sequence[str]) -> Neuron:
    """The neuron with comments that list each region's nodes, as readers expect seven columns."""
    lines = [x for x in neuron.lines if isinstance(x, tuple) or not x.startswith(REGION_COMMENT)]
    ids = defaultdict(list)
    for node, name in zip((x for x in lines if isinstance(x, tuple)), names, strict=True):
        ids[" ".join(name.split())].append(node[0])
    first_node = next(i for i, line in enumerate(lines) if isinstance(line, tuple))
    lines[first_node:first_node] = [
        f"{REGION_COMMENT}{name}: {' '.join(listed[start : start + _IDS_PER_COMMENT])}"
        for name, listed in ids.items()
        for start in range(0, len(listed), _IDS_PER_COMMENT)
        if name
    ]
    return replace(neuron, lines=lines)
