"""One brain's voxels, sorted into the template's regions.

Nothing is interpolated. The stack is summed over blocks of about 2 µm, and each block goes to
the region in which its centre lies. The map is inverted only at the corners of cells of about
8 µm, and is trilinear within them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
from scipy.ndimage import binary_dilation, map_coordinates

from napari_dlbr.analysis.anatomy import Anatomy, marked
from napari_dlbr.analysis.blocks import coarsened, sum_blocks
from napari_dlbr.analysis.sources import Scan
from napari_dlbr.analysis.zones import Zones
from napari_dlbr.core.grid import apply_affine

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_BLOCKS_AT_ONCE = 100_000
_LEAST_BACKGROUND_CELLS = 10


@dataclass(frozen=True, eq=False)
class RegionSums:
    """For each painted region, with its core and its rim along the last axis.

    `sums` (channel, region, 2) adds up the raw stack's values, and `counts` its imaged voxels.
    `sizes` also counts the voxels in gaps. `within` (region) is the share of the region that
    lies inside the stack's box, and `voxel_um3` the volume of a raw voxel.
    """

    sums: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    within: np.ndarray
    voxel_um3: float


class Survey:
    """Some `channels` of a scan, in blocks that are no longer than `finest` in the template."""

    def __init__(
        self, scan: Scan, channels: Sequence[int], anatomy: Anatomy, finest: float | None = None
    ) -> None:
        self.scan, self.anatomy, self._map = scan, anatomy, scan.placement
        grid = scan.volume.grid
        voxel = grid.spacing / grid.stretch(self._map.affine)  # as long as it is in the template
        block = np.maximum(np.floor(1.05 * (finest or anatomy.step) / voxel), 1).astype(int)
        edge = max(anatomy.rough.spacing)
        self._cell = np.maximum(np.rint(edge / (voxel * block)), 1).astype(int).tolist()
        self.blocks = sum_blocks(scan.volume, channels, block.tolist(), self._cell)
        shape = np.floor_divide(self.blocks.grid.shape, self._cell).tolist()
        self._cells = coarsened(self.blocks.grid, self._cell, shape)

    @cached_property
    def background(self) -> np.ndarray:
        """Each channel's level around the tissue, or NaN if the scan shows none of that.

        It is the median of the cells' means: debris does not raise it, and it is not zero where
        a detector counts a stray photon only now and then.
        """
        around = marked(self._cells, self._map.to_specimen(self.anatomy.surround_points))
        cells = np.argwhere(around & ~self._tissue)
        counts = self._in_cells(self.blocks.counts, cells).sum(axis=1)
        cells, counts = cells[counts > 0], counts[counts > 0]
        if len(cells) < _LEAST_BACKGROUND_CELLS:
            return np.full(len(self.blocks.sums), np.nan)
        sums = [self._in_cells(each, cells).sum(axis=1, dtype=float) for each in self.blocks.sums]
        return np.asarray(np.median(sums / counts, axis=1))

    def by_region(self, zones: Zones) -> RegionSums:
        """Add up the blocks of each region."""
        cells = np.argwhere(binary_dilation(self._tissue))
        corners, certain = self._corners(cells)
        places = np.ascontiguousarray(zones.grid.to_index(corners).transpose(2, 0, 1), np.float32)
        weights = _trilinear_weights(self._cell)
        stretch = None if self.scan.raw else self._raw_voxels_per_voxel(cells)
        arrays = [*self.blocks.sums, self.blocks.counts, self.blocks.sizes]
        totals = np.zeros((len(arrays), 2 * len(zones.regions.painted) + 2))
        sampled = np.zeros(totals.shape[1])
        step = _BLOCKS_AT_ONCE // weights.shape[1] + 1
        for start in range(0, len(cells), step):
            some = slice(start, start + step)
            codes = _look_up(zones.codes, places[:, some] @ weights)
            found = np.flatnonzero(codes)
            codes = codes.ravel()[found].astype(np.intp)
            where = self._block_indices(cells[some]).ravel()[found]
            share = 1.0 if stretch is None else (stretch[some] @ weights).ravel()[found]
            # Where the map has no inverse, the voxels are there but count as unimaged.
            known = 1.0 if certain[some].all() else certain[some][found // weights.shape[1]]
            for total, array in zip(totals, arrays, strict=True):
                values = array.ravel()[where] * (share if array is arrays[-1] else share * known)
                total += np.bincount(codes, values, len(total))
            if stretch is not None:
                sampled += np.bincount(codes, self.blocks.sizes.ravel()[where], len(sampled))
        raw_grid = self.scan.transform.specimen_grid
        inside = self.scan.volume.grid.contains(self._map.to_specimen(zones.points))
        within = np.bincount(zones.owners, inside) / np.bincount(zones.owners)
        by_zone = totals[:, 2:].reshape(len(arrays), -1, 2)
        if stretch is not None:
            # The registered voxels catch a little more or less of a small region than there is.
            caught = sampled[2:].reshape(-1, 2).sum(axis=1) * np.prod(self.scan.volume.grid.spacing)
            there = within * zones.sizes * np.prod(zones.grid.spacing)
            by_zone *= np.divide(there, caught, out=np.ones_like(there), where=caught > 0)[:, None]
        *sums, counts, sizes = by_zone
        return RegionSums(np.array(sums), counts, sizes, within, float(np.prod(raw_grid.spacing)))

    @cached_property
    def _tissue(self) -> np.ndarray:
        """The cells that the tissue lies in. One past the stack's edge marks the cell inside."""
        wider = self._cells.cropped((-1, -1, -1), [n + 2 for n in self._cells.shape])
        found = marked(wider, self._map.to_specimen(self.anatomy.tissue_points))
        return np.asarray(binary_dilation(found)[1:-1, 1:-1, 1:-1])

    def _corners(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the cells' corners lie in the template, (cell, 8, 3), and which cells are sure."""
        shape = tuple(n + 1 for n in self._cells.shape)
        corners = np.ravel_multi_index(cells.T, shape)[:, None]
        corners = corners + np.ravel_multi_index(_CORNERS.T, shape)
        used = np.zeros(shape, bool)
        used.flat[corners] = True
        number = used.cumsum()[corners] - 1
        points, converged = self._map.invert(self._cells.to_world(np.argwhere(used) - 0.5))
        return np.nan_to_num(points)[number], converged[number].all(axis=1)

    def _raw_voxels_per_voxel(self, cells: np.ndarray) -> np.ndarray:
        """At the cells' corners, how many raw voxels a registered voxel stands for: (cell, 8).

        This is the Jacobian of the change of variables, by which a sum over the registered stack
        equals the sum over the raw one.
        """
        transform = self.scan.transform
        ratio = np.prod(self.scan.volume.grid.spacing) / np.prod(transform.specimen_grid.spacing)
        stretch = np.full((len(cells), 8), ratio * abs(np.linalg.det(transform.affine)))
        if (field := transform.field) is not None:
            matrix = np.linalg.inv(field.grid.matrix) @ self._cells.matrix
            nodes = apply_affine(matrix, cells[:, None] + _CORNERS - 0.5).transpose(2, 0, 1)
            stretch *= np.abs(map_coordinates(field.jacobian(), nodes, order=1, mode="nearest"))
        return stretch

    def _block_indices(self, cells: np.ndarray) -> np.ndarray:
        """The flat indices of each cell's blocks."""
        shape = self.blocks.grid.shape
        first = np.ravel_multi_index((cells * self._cell).T, shape)
        return first[:, None] + np.ravel_multi_index(np.indices(self._cell), shape).ravel()

    def _in_cells(self, array: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.asarray(array.ravel()[self._block_indices(cells)])


def _trilinear_weights(cell: Sequence[int]) -> np.ndarray:
    """The weight of each of a cell's 8 corners at the centre of each of its blocks."""
    shares = [(np.arange(count) + 0.5) / count for count in cell]
    return reduce(np.kron, [np.stack([1 - share, share]) for share in shares]).astype(np.float32)


def _look_up(codes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The nearest voxels at (3, ...) indices. Those outside get the border's."""
    flat = np.zeros(places.shape[1:], np.intp)
    for place, count in zip(places, codes.shape, strict=True):
        place += 0.5
        flat *= count
        flat += place.clip(0, count - 1, out=place).astype(np.intp)
    return np.asarray(codes.ravel()[flat])
