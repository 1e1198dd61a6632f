"""Where the voxels of an array lie. Everything is in (z, y, x) order and micrometres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


def apply_affine(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Send points of shape (..., 3) through a 4 × 4 matrix."""
    return np.asarray(points, dtype=float) @ matrix[:3, :3].T + matrix[:3, 3]


def make_affine(linear: ArrayLike, offset: ArrayLike) -> np.ndarray:
    """The 4 × 4 matrix of p → linear · p + offset."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, offset
    return matrix


@dataclass(frozen=True, init=False)
class Grid:
    """A voxel lies at origin + direction · (index × spacing), as in ITK.

    The origin is the centre of the first voxel. Column i of `direction` is the unit vector
    along array axis i; a negative determinant means that the array is stored mirrored.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[tuple[float, ...], ...]

    def __init__(
        self,
        shape: ArrayLike,
        spacing: ArrayLike,
        origin: ArrayLike = (0.0, 0.0, 0.0),
        direction: ArrayLike = IDENTITY,
    ) -> None:
        # Plain tuples make grids comparable, hashable and ready for JSON.
        rows = np.asarray(direction, dtype=float).reshape(3, 3).tolist()
        object.__setattr__(self, "shape", tuple(np.asarray(shape, int).reshape(3).tolist()))
        object.__setattr__(self, "spacing", tuple(np.asarray(spacing, float).reshape(3).tolist()))
        object.__setattr__(self, "origin", tuple(np.asarray(origin, float).reshape(3).tolist()))
        object.__setattr__(self, "direction", tuple(map(tuple, rows)))

    @classmethod
    def of_matrix(cls, shape: ArrayLike, matrix: np.ndarray) -> "Grid":
        spacing = np.linalg.norm(matrix[:3, :3], axis=0)
        return cls(shape, spacing, matrix[:3, 3], matrix[:3, :3] / spacing)

    @property
    def matrix(self) -> np.ndarray:
        """The 4 × 4 matrix from indices to micrometres."""
        return make_affine(np.multiply(self.direction, self.spacing), self.origin)

    @property
    def extent(self) -> np.ndarray:
        """The length of each array axis, from the outer face of one voxel to the other's."""
        return np.multiply(self.shape, self.spacing)

    @property
    def centre(self) -> np.ndarray:
        return self.to_world(np.subtract(self.shape, 1) / 2)

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.direction) < 0)

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        return apply_affine(self.matrix, indices)

    def to_index(self, points: ArrayLike) -> np.ndarray:
        return apply_affine(np.linalg.inv(self.matrix), points)

    def contains(self, points: ArrayLike) -> np.ndarray:
        """Which points lie within some voxel."""
        index = self.to_index(points)
        return np.asarray(((index >= -0.5) & (index <= np.subtract(self.shape, 0.5))).all(axis=-1))

    def stretch(self, affine: np.ndarray) -> np.ndarray:
        """How much an affine into this grid's space magnifies, along each array axis."""
        return np.linalg.norm(np.transpose(self.direction) @ affine[:3, :3], axis=1)

    def points(self) -> np.ndarray:
        """The centre of every voxel, as (z, y, x, 3). Meant for small grids."""
        return self.to_world(np.moveaxis(np.indices(self.shape), 0, -1))

    def corners(self) -> np.ndarray:
        """The eight outer corners, as (8, 3)."""
        return self.to_world(np.array(list(np.ndindex(2, 2, 2))) * self.shape - 0.5)

    def around(self, centre: ArrayLike, shape: ArrayLike, spacing: ArrayLike) -> "Grid":
        """A grid with this one's axes, centred on a point."""
        grid = Grid(shape, np.broadcast_to(spacing, 3), direction=self.direction)
        return replace(grid, origin=tuple(np.asarray(centre) - grid.centre))

    def resized(self, shape: ArrayLike) -> "Grid":
        """The same extent, cut into another number of voxels."""
        return self.around(self.centre, shape, self.extent / np.asarray(shape))

    def respaced(self, spacing: ArrayLike, *, margin: int = 0) -> "Grid":
        """Voxels of exactly this size that cover the extent, and `margin` more on each side."""
        shape = np.ceil(self.extent / np.asarray(spacing) - 1e-6) + 2 * margin
        return self.around(self.centre, shape, spacing)

    def cropped(self, start: ArrayLike, shape: Sequence[int]) -> "Grid":
        """A part of the grid. It may reach past the edges."""
        return Grid(shape, self.spacing, self.to_world(start), self.direction)

    def ellipsoid(
        self, centre: ArrayLike, radii: ArrayLike, margin: int = 0
    ) -> tuple[tuple[slice, ...], np.ndarray]:
        """Return the box around an ellipsoid along the axes, and `margin` voxels more; and each
        voxel's distance from the centre in that box, which is 1 on the ellipsoid's surface."""
        middle, reach = self.to_index(centre), np.divide(radii, self.spacing)
        low = np.clip(np.floor(middle - reach - margin), 0, self.shape).astype(int)
        high = np.clip(np.ceil(middle + reach + margin + 1), 0, self.shape).astype(int)
        box = tuple(map(slice, low, high))
        z, y, x = (((i - m) / r) ** 2 for i, m, r in zip(np.ogrid[box], middle, reach, strict=True))
        return box, np.sqrt(z + y + x)
