"""A traced neuron's cable length in each region."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_dlbr.core.regions import Regions
from napari_dlbr.io.swc import Neuron
from napari_dlbr.io.table_writing import write_table

NO_REGION = "no region"

_PIECES_PER_VOXEL = 8
_MOST_PIECES = 3_000_000


@dataclass(frozen=True)
class Cable:
    """The length of a neuron's branches within one region, in µm.

    A region that `has_parts` includes theirs, so only the others add up to the whole neuron.
    """

    region: str
    name: str
    has_parts: bool
    template_um: float
    specimen_um: float


def cable_by_region(
    neuron: Neuron, in_template: np.ndarray, in_specimen: np.ndarray, regions: Regions
) -> tuple[Cable, ...]:
    """The regions that a neuron enters, longest cable first, given its nodes in both spaces.

    The line from a node to its parent is shared among the regions that it passes through.
    """
    nodes, parents = _edges(neuron)
    lengths = np.stack(
        [np.linalg.norm(p[nodes] - p[parents], axis=1) for p in (in_template, in_specimen)]
    )
    step = min(regions.labels.grid.spacing) / _PIECES_PER_VOXEL
    counts = np.floor(lengths[0] / max(step, lengths[0].sum() / _MOST_PIECES)).astype(int) + 1
    edge = np.repeat(np.arange(len(counts)), counts)
    along = (np.arange(len(edge)) - (counts.cumsum() - counts)[edge] + 0.5) / counts[edge]
    start, end = in_template[nodes[edge]], in_template[parents[edge]]
    found = regions.at(start + along[:, None] * (end - start))
    numbers, which = np.unique(found, return_inverse=True)
    sums = np.array([np.bincount(which, (each / counts)[edge]) for each in lengths])

    named = [(r.key, r.name, regions.members(r.number)) for r in regions.table]
    cables = []
    for key, name, members in [*named, (NO_REGION, "", (0,))]:
        template_um, specimen_um = sums[:, np.isin(numbers, members)].sum(axis=1).tolist()
        if template_um > 0:
            cables.append(Cable(key, name, len(members) > 1, template_um, specimen_um))
    return tuple(sorted(cables, key=lambda cable: -cable.specimen_um))


def write_cable(cables: Sequence[Cable], path: Path) -> None:
    header = ("region", "name", "has_parts", "cable_um_specimen", "cable_um_template")
    rows = [
        (c.region, c.name, int(c.has_parts), round(c.specimen_um, 2), round(c.template_um, 2))
        for c in cables
    ]
    write_table(path, header, rows)


def _edges(neuron: Neuron) -> np.ndarray:
    """The rows of the nodes that have a parent in the file, and of those parents, as (2, n)."""
    nodes = (line for line in neuron.lines if isinstance(line, tuple))
    ids = [[int(node[column].partition(".")[0]) for column in (0, 6)] for node in nodes]
    # A parent may follow its child. In files that were joined, ids repeat and the latest counts.
    row_of = {own: row for row, (own, _) in reversed(list(enumerate(ids)))}
    edges = []
    for row, (own, parent) in enumerate(ids):
        row_of[own] = row
        if parent in row_of:
            edges.append((row, row_of[parent]))
    return np.array(edges, int).reshape(-1, 2).T
