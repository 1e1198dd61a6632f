"""What all brains share in template space: where the tissue is, and the grids to analyse it on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.results import TEMPLATE_FILE
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.transforms import load_transform

_FINE_VOXELS = 7_500_000
_SURROUND_STEPS = (8, 24)
"""How near to the tissue, and how far from it, the background is taken."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`step` is the unit of length, 2 µm in Larvalign, and scales with the template.

    Pictures have voxels of one step (`fine`), voxel tests of two (`coarse`), and the search for
    the tissue in a stack has four (`rough`). None is finer than the template.
    """

    template: Volume
    grid: Grid
    region_points: np.ndarray
    """Points in the regions, which count as tissue however dim the template is there."""

    @classmethod
    def of_result(cls, folder: Path) -> "Anatomy":
        grid = load_transform(folder).template_grid
        return cls(read_stack(folder / TEMPLATE_FILE), grid, np.empty((0, 3)))

    @cached_property
    def step(self) -> float:
        return float((self.grid.extent.prod() / _FINE_VOXELS) ** (1 / 3))

    @cached_property
    def fine(self) -> Grid:
        return self._grid(1)

    @cached_property
    def coarse(self) -> Grid:
        return self._grid(2)

    @cached_property
    def rough(self) -> Grid:
        return self._grid(4)

    @cached_property
    def tissue(self) -> np.ndarray:
        """Where there is tissue on the rough grid, generously outlined."""
        values = regridded(self.template.data[0], self.template.grid, self.coarse)
        values = np.nan_to_num(values.astype(np.float32))
        dark = np.percentile(values, 5)
        lit = np.argwhere(values > dark + (values.mean() - dark) / 2)
        tissue = marked(self.rough, np.vstack([self.coarse.to_world(lit), self.region_points]))
        return np.asarray(ndimage.binary_fill_holes(ndimage.binary_dilation(tissue)))

    @cached_property
    def tissue_points(self) -> np.ndarray:
        return self.rough.to_world(np.argwhere(self.tissue))

    @cached_property
    def surround_points(self) -> np.ndarray:
        """Points around the tissue. Some lie beyond the template's box, which may be tight."""
        near, far = np.multiply(_SURROUND_STEPS, self.step)
        margin = int(np.ceil(far / min(self.rough.spacing)))
        distance = ndimage.distance_transform_edt(~np.pad(self.tissue, margin), self.rough.spacing)
        index = np.argwhere(
            (distance >= near) & (distance <= max(far, 3 * max(self.rough.spacing)))
        )
        return self.rough.to_world(index[:: len(index) // 10_000 + 1] - margin)

    def _grid(self, steps: int) -> Grid:
        shape = np.minimum(np.ceil(self.grid.extent / (steps * self.step)), self.grid.shape)
        return self.grid.resized(shape)


def marked(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Which voxels of a grid hold any of the points."""
    index = np.rint(grid.to_index(points)).astype(np.intp)
    inside = ((index >= 0) & (index < grid.shape)).all(axis=1)
    mask = np.zeros(grid.shape, bool)
    mask[*index[inside].T] = True
    return mask


def regridded(values: np.ndarray, grid: Grid, onto: Grid) -> np.ndarray:
    """The nearest voxels on another grid that has the same axes."""
    matrix = np.linalg.inv(grid.matrix) @ onto.matrix
    for axis, (old, new) in enumerate(zip(grid.shape, onto.shape, strict=True)):
        index = np.floor(matrix[axis, axis] * np.arange(new) + matrix[axis, 3] + 0.5)
        values = values.take(index.clip(0, old - 1).astype(np.intp), axis)
    return values
