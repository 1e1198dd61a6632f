"""Where the tissue of a stack or a template lies, and the grids that hold it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import label
from scipy.optimize import linear_sum_assignment

from napari_dlbr.backend.devices import CPU
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.normalise import normalise, shrink, smoothed
from napari_dlbr.fitting.target import fitting_spacing

_TISSUE_LEVEL = 0.08
_SMALLEST_PIECE = 0.1  # as a share of the largest
_MARGIN = 0.06  # as a share of the tissue's length


@dataclass(frozen=True, eq=False)
class Outline:
    """Points that fill an image's tissue, (n, 3), and its volume in µm³.

    `cut` is how much of the tissue touches the image's faces, in units of its cross-section.
    """

    points: np.ndarray
    volume: float
    cut: float

    @classmethod
    def of(cls, channel: Volume) -> "Outline":
        spacing = 1.5 * fitting_spacing(channel.grid.extent, channel.grid)
        image = normalise(shrink(channel, spacing / 2, CPU), spacing, channel.name)
        image = smoothed(image, spacing, spacing / 2)
        values = image.values[0].numpy()
        pieces, _ = label(values >= min(_TISSUE_LEVEL, values.max()))
        sizes = np.bincount(pieces.ravel())[1:]
        tissue = np.append(False, sizes >= _SMALLEST_PIECE * sizes.max())[pieces]
        count = int(tissue.sum())
        cut = (count - tissue[1:-1, 1:-1, 1:-1].sum()) / count ** (2 / 3)
        points = image.grid.to_world(np.argwhere(tissue))
        return cls(points, count * float(np.prod(image.grid.spacing)), float(cut))

    def straightened(self, grid: Grid) -> np.ndarray:
        """Return the least turn, with a shift, that lays the tissue's axes along z, y and x."""
        _, axes = np.linalg.eigh(np.cov(self.points.T))
        axes = axes[:, nearest_axes(np.transpose(grid.direction) @ axes)]
        turn = (axes * np.sign(np.diag(np.transpose(grid.direction) @ axes))).T
        turn[0] *= np.sign(np.linalg.det(turn))
        return make_affine(turn, -turn @ self.points.mean(axis=0))


def nearest_axes(linear: np.ndarray) -> np.ndarray:
    """For each row of a 3 × 3 matrix, return its own column with the largest entry."""
    return linear_sum_assignment(np.abs(linear), maximize=True)[1]


def grid_around(tissue: np.ndarray, voxel_size: ArrayLike, *, coarse: bool) -> Grid:
    """Return an upright grid around some points. A `coarse` one is only as fine as a fit needs."""
    low, high = tissue.min(axis=0), tissue.max(axis=0)
    extent = high - low + 2 * _MARGIN * (high - low).max()
    grid = Grid((1, 1, 1), voxel_size)
    spacing = np.maximum(grid.spacing, coarse * fitting_spacing(high - low, grid) / 1.5)
    return grid.around((low + high) / 2, np.ceil(extent / spacing), spacing)
