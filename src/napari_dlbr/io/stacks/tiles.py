"""Joining the tiles of a mosaic at their recorded positions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from napari_dlbr.io.stacks.axes import STANDARD_AXES
from napari_dlbr.io.stacks.series import Series

Box = tuple[Sequence[int], Sequence[int]]
"""The first voxel of a tile, and its shape, in z, y, x order."""

# Tiles that are meant to abut may be recorded a little apart.
_MAX_GAP_SHARE = 0.02


def join_tiles(tiles: list[Series], positions: np.ndarray, name: str) -> Iterator[Series]:
    """One series for each set of tiles that touch, since a slide may hold several brains.

    `positions` is (tiles, 3) in µm. Without a distinct one for each, the tiles stay apart.
    """
    shape, steps = np.array(tiles[0].shape[1:]), np.asarray(tiles[0].placement.steps, float)
    known = len(np.unique(positions, axis=0)) == len(positions) == len(tiles) > 1
    if not (known and steps[1:].all() and np.isfinite(positions).all()):
        yield from tiles
        return
    starts = np.divide(positions - positions[0], steps, np.zeros(positions.shape), where=steps != 0)
    starts = starts.round().astype(int)
    groups = _touching(starts, shape * (1 + _MAX_GAP_SHARE))
    for number, group in enumerate(groups, 1):
        own = f"{name} region {number}".strip() if len(groups) > 1 else name
        yield _joined([tiles[i] for i in group], starts[group] - starts[group].min(axis=0), own)


def covered(boxes: Iterable[Box], shape: Sequence[int]) -> np.ndarray | None:
    """Where the boxes lie, as one plane if that holds for all slices. None if they fill `shape`."""
    planes: list[set[tuple[int, ...]]] = [set() for _ in range(shape[0])]
    for (z, y, x), (depth, height, width) in boxes:
        for plane in planes[z : z + depth]:
            plane.add((y, y + height, x, x + width))
    if all(plane == planes[0] for plane in planes):
        planes = planes[:1]
    mask = np.zeros((len(planes), *shape[1:]), bool)
    for z, plane in enumerate(planes):
        for top, bottom, left, right in plane:
            mask[z, top:bottom, left:right] = True
    return None if mask.all() else mask


def _touching(starts: np.ndarray, reach: np.ndarray) -> list[np.ndarray]:
    """The indices of each connected set of tiles."""
    labels = np.arange(len(starts))
    for start in starts:
        near = labels[(np.abs(starts - start) <= reach).all(axis=1)]
        labels[np.isin(labels, near)] = near.min()
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _joined(tiles: list[Series], starts: np.ndarray, name: str) -> Series:
    first = tiles[0]
    channels, *tile_shape = first.shape
    shape = (starts.max(axis=0) + tile_shape).tolist()

    def load(time: int) -> np.ndarray:
        data = np.zeros((channels, *shape), first.dtype)
        # Where tiles overlap, the one scanned first is the least bleached, and ends up on top.
        for tile, start in zip(tiles[::-1], starts[::-1], strict=True):
            data[:, *map(slice, start, start + tile_shape)] = tile.load(time)
        return data

    def load_slice(time: int, z: int) -> np.ndarray:
        data = np.zeros((channels, 1, *shape[1:]), first.dtype)
        for tile, (depth, *corner) in zip(tiles[::-1], starts[::-1].tolist(), strict=True):
            if 0 <= z - depth < tile_shape[0]:
                assert tile.load_slice is not None
                window = map(slice, corner, np.add(corner, tile_shape[1:]))
                data[:, :, *window] = tile.load_slice(time, z - depth)
        return data

    def load_imaged(time: int) -> np.ndarray | None:
        return covered(((start, tile_shape) for start in starts.tolist()), shape)

    sizes = {axis: size for axis, size in first.sizes.items() if axis in STANDARD_AXES}
    sizes |= dict(zip("ZYX", shape, strict=True))
    indices = tuple(index for tile in tiles for index in tile.tiles)
    by_slice = load_slice if first.load_slice else None
    described = first.placement, first.channels, name
    return Series(sizes, first.dtype, load, *described, by_slice, load_imaged, indices)
