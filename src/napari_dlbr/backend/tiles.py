"""Cut an output grid into tiles, and decide how many samples each of their voxels needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from napari_dlbr.backend.filters import along_axes, axis_positions, linear_weights
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid

# Voxels up to this many stack voxels apart miss nothing, so they need no averaging.
_WIDEST_GAP_VOX = 1.25
_LOCAL_ALLOWANCE = 1.3  # how much wider the gap may be in a tile's most stretched cell
_MOST_SAMPLES_PER_AXIS = 64
_WIDEST_STEP_VOX = 3

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Tile:
    """A box of output voxels, each of which is the mean of `counts` samples along z, y and x.

    `nodes` are the stack indices of the lattice nodes around it. They lie between `low` and `high`.
    """

    box: Box
    counts: tuple[int, ...]
    nodes: Tensor
    weights: tuple[Tensor, ...]
    low: np.ndarray
    high: np.ndarray
    voxel_in_cells: np.ndarray

    def index(self, start: np.ndarray) -> Tensor:
        """Return where each sample lies, as (3, z, y, x) stack indices counted from `start`."""
        corner = as_tensor(start, self.nodes.device).view(3, 1, 1, 1)
        return along_axes(self.nodes - corner, self.weights)

    def as_areas(self, index: Tensor) -> Tensor:
        """Shift samples in place, so that linear interpolation gives the mean over each one's area.

        Linear interpolation is the mean over one whole stack voxel. Samples that lie closer than
        that overlap, and would count some voxels more than others.
        """
        edges = [self.nodes.diff(dim=axis).mean(dim=(1, 2, 3)) for axis in (1, 2, 3)]
        steps = torch.stack(edges, dim=1).nan_to_num_().cpu().numpy() * self.voxel_in_cells
        voxels, widths = (np.linalg.norm(x, axis=1) for x in (steps, steps / self.counts))
        for row, voxel, width in zip(index, voxels, widths, strict=True):
            if voxel > _WIDEST_GAP_VOX and width < 0.99:
                centres = row.round()
                torch.add(
                    centres, softshrink(row - centres, (1 - width) / 2), alpha=1 / width, out=row
                )
        return index

    def total(self, samples: Tensor) -> Tensor:
        """Add up the samples of each voxel, along the last three axes."""
        for axis, count in zip((-3, -2, -1), self.counts, strict=True):
            if count > 1:
                samples = samples.unflatten(axis, (count, -1)).sum(axis - 1)
        return samples


class Tiling:
    """The tiles of `grid`, given the stack index of every node of a lattice with the same axes."""

    def __init__(
        self, nodes: Image, grid: Grid, stack: Grid, tile_shape: tuple[int, ...], average: bool
    ) -> None:
        self.nodes, self.grid, self.stack, self.tile_shape = nodes.values, grid, stack, tile_shape
        self.centres = axis_positions(nodes.grid, grid)
        self.voxel_in_cells = np.divide(grid.spacing, nodes.grid.spacing)
        self.gaps = _sample_gaps(self.nodes, self.voxel_in_cells) if average else None
        self._weights = cache(self._make_weights)

    def boxes(self) -> list[Box]:
        """Cut the grid into boxes, which are smaller where voxels lie far apart in the stack.

        Those far from the stack are left out.
        """
        edges = [self.nodes.diff(dim=axis).abs_().amax(dim=0) for axis in (1, 2, 3)]
        steps = self.voxel_in_cells * [float(lengths.mean()) for lengths in edges]
        sizes = self.tile_shape / np.maximum(steps / _WIDEST_STEP_VOX, 1)
        # A box's part of the stack is bounded by its nodes, so a box below one cell saves nothing.
        sizes = np.maximum(sizes, np.minimum(1 / self.voxel_in_cells, self.tile_shape))

        half = as_tensor(self.stack.shape, self.nodes.device).view(3, 1, 1, 1) / 2
        reach = sum(float(lengths.max()) for lengths in edges) + 1
        near = ((self.nodes - half).abs_().sub_(half).amax(dim=0) <= reach).cpu().numpy()
        axes = []
        for axis, size in enumerate(np.ceil(sizes).astype(int).tolist()):
            used, count = np.moveaxis(near, axis, 0).any(axis=(1, 2)), self.grid.shape[axis]
            spans = (slice(start, min(start + size, count)) for start in range(0, count, size))
            axes.append([span for span in spans if used[self._cells(axis, span)].any()])
        return list(product(*axes))

    def tiles(self, box: Box) -> Iterator[Tile]:
        """Yield a box as one tile, as several if it has many samples, or not if it misses."""
        counts = self._counts(box)
        spans = [(span.start, span.stop) for span in box]
        ranges, weights = zip(*map(self._weights, range(3), spans, counts), strict=True)
        nodes = self.nodes[:, *ranges]
        low, high = (x.cpu().numpy() for x in torch.aminmax(nodes.reshape(3, -1), dim=1))
        if (high < -0.5).any() or (low > np.subtract(self.stack.shape, 0.5)).any():
            return
        samples = [len(matrix) for matrix in weights]
        divisible = [axis for axis in range(3) if samples[axis] > counts[axis]]
        if math.prod(samples) <= 2 * math.prod(self.tile_shape) or not divisible:
            yield Tile(box, counts, nodes, weights, low, high, self.voxel_in_cells)
            return
        axis = max(divisible, key=lambda axis: samples[axis] / self.tile_shape[axis])
        middle = sum(spans[axis]) // 2
        for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
            yield from self.tiles((*box[:axis], half, *box[axis + 1 :]))

    def _counts(self, box: Box) -> tuple[int, ...]:
        """Choose how many samples a voxel of this box takes along each axis."""
        if self.gaps is None:
            return (1, 1, 1)
        gaps = self.gaps[:, *map(self._cells, range(3), box)].reshape(3, -1)
        widest = np.maximum(gaps.mean(axis=1), gaps.max(axis=1) / _LOCAL_ALLOWANCE) - 1e-3
        counts = np.where(widest > _WIDEST_GAP_VOX, np.ceil(widest), 1)
        return tuple(counts.clip(max=_MOST_SAMPLES_PER_AXIS).astype(int).tolist())

    def _cells(self, axis: int, span: slice) -> slice:
        """Return the lattice cells that a span of voxels lies in."""
        half, last = self.voxel_in_cells[axis] / 2, self.nodes.shape[axis + 1] - 2
        ends = self.centres[axis][span.start] - half, self.centres[axis][span.stop - 1] + half
        first, final = (min(max(int(end), 0), last) for end in ends)
        return slice(first, final + 1)

    def _make_weights(self, axis: int, span: tuple[int, int], count: int) -> tuple[slice, Tensor]:
        """Return the nodes that a span of voxels needs, and the matrix from them to its samples.

        Every voxel's first sample comes first, then every voxel's second, and so on.
        """
        offsets = ((np.arange(count) + 0.5) / count - 0.5) * self.voxel_in_cells[axis]
        places = (offsets[:, None] + self.centres[axis][slice(*span)]).ravel()
        places = places.clip(0, self.nodes.shape[axis + 1] - 1)
        first, stop = math.floor(places.min()), math.ceil(places.max()) + 1
        weights = linear_weights(places - first, stop - first)
        return slice(first, stop), as_tensor(weights, self.nodes.device)


def _sample_gaps(nodes: Tensor, voxel_in_cells: np.ndarray) -> np.ndarray:
    """Measure how far apart output voxels lie in each lattice cell, in stack voxels by axis.

    Only the part of a step that is perpendicular to the shorter steps counts. The rest slides
    one row of samples along the next and opens no gap, as when a stack of thick slices is tilted.
    """
    ahead = nodes[:, 1:, :-1, :-1], nodes[:, :-1, 1:, :-1], nodes[:, :-1, :-1, 1:]
    corners = nodes[:, :-1, :-1, :-1]
    steps = [(node - corners).mul_(size) for node, size in zip(ahead, voxel_in_cells, strict=True)]
    order = np.argsort([float(step.square().mean()) for step in steps]).tolist()
    gaps = torch.empty_like(corners)
    for rank, axis in enumerate(order):
        gaps[axis] = steps[axis].square().sum(dim=0).sqrt_()
        unit = steps[axis] / gaps[axis].clamp(min=1e-6)
        for longer in order[rank + 1 :]:
            steps[longer] -= unit * (unit * steps[longer]).sum(dim=0)
    return gaps.cpu().numpy()
