"""A stack summed over small blocks of voxels. No voxel is lost, and none counts twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Blocks:
    """For each block: the `sums` of its imaged voxels by channel, and how many voxels it has.

    `sizes` counts those within the stack, and `counts` those of them that were imaged. `grid`
    has a voxel for each block, and reaches past the stack so that it holds whole cells.
    """

    sums: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    grid: Grid

    def means(self, channel: int) -> np.ndarray:
        """The mean of each block, and NaN where nothing was imaged."""
        with np.errstate(invalid="ignore"):
            return np.divide(self.sums[channel], self.counts, dtype=np.float32)


def sum_blocks(
    volume: Volume, channels: Sequence[int], block: Sequence[int], cell: Sequence[int]
) -> Blocks:
    """Sum some channels over blocks of `block` voxels, in whole cells of `cell` blocks."""
    grid, data = volume.grid, volume.data
    shape = -(-np.array(grid.shape) // np.multiply(block, cell)) * cell
    narrow = data.dtype == np.uint8 and prod(block) <= 256
    sums = np.zeros((len(channels), *shape), np.uint16 if narrow else np.float32)
    kind = np.min_scalar_type(prod(block))
    depths, heights, widths = (
        np.clip(voxels - step * np.arange(blocks), 0, step).astype(kind)
        for voxels, step, blocks in zip(grid.shape, block, shape, strict=True)
    )
    sizes = depths[:, None, None] * np.outer(heights, widths)
    has_gaps = volume.imaged is not None or data.dtype.kind == "f"
    counts = np.zeros_like(sizes) if has_gaps else sizes
    scanned = np.broadcast_to(True if volume.imaged is None else volume.imaged, grid.shape)
    for z in range(grid.shape[0]):
        planes = [data[channel, z] for channel in channels]
        if has_gaps:
            imaged = scanned[z]
            if data.dtype.kind == "f":
                imaged = imaged & np.isfinite(planes).all(axis=0)
            if not imaged.any():
                continue
            if not imaged.all():
                planes = [np.where(imaged, plane, 0) for plane in planes]
            _add_plane(counts[z // block[0]], imaged.view(np.uint8), block)
        for total, plane in zip(sums[:, z // block[0]], planes, strict=True):
            _add_plane(total, plane, block)
    return Blocks(sums, counts, sizes, coarsened(grid, block, shape.tolist()))


def coarsened(grid: Grid, step: Sequence[int], shape: Sequence[int]) -> Grid:
    """A grid whose voxels each take in `step` voxels of `grid`, from its first on."""
    origin = grid.to_world(np.subtract(step, 1) / 2)
    return Grid(shape, np.multiply(grid.spacing, step), origin, grid.direction)


def _add_plane(total: np.ndarray, plane: np.ndarray, block: Sequence[int]) -> None:
    """Adding strided views is twice as fast as a sum over a reshaped axis, and allows a rest."""
    _, height, width = block
    rows = plane[::height].astype(total.dtype)
    for start in range(1, height):
        part = plane[start::height]
        rows[: len(part)] += part
    for start in range(width):
        part = rows[:, start::width]
        total[: part.shape[0], : part.shape[1]] += part
