"""Where a file says that its voxels lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.core.grid import IDENTITY, Grid

# Beyond these, in µm, a number is a placeholder: Zeiss gives a single plane a depth of 1e-13.
SMALLEST_STEP, LARGEST_STEP = 1e-6, 1e6


@dataclass(frozen=True, eq=False)
class Placement:
    """Steps and origin in µm, in z, y, x order. A step may be negative, and is 0 if unknown.

    `has_axes` is true for formats that state a direction for every axis. `reason` says why the
    z step has its sign, where the file states that apart from the step.
    """

    steps: ArrayLike = (0.0, 0.0, 0.0)
    origin: ArrayLike = (0.0, 0.0, 0.0)
    direction: ArrayLike = IDENTITY
    has_axes: bool = False
    reason: str = ""

    @classmethod
    def from_xyz(cls, vectors: ArrayLike, origin: ArrayLike, unit: ArrayLike) -> "Placement":
        """From one step vector per column and an origin, in x, y, z order and units of µm."""
        vectors = np.asarray(vectors, dtype=float)[::-1, ::-1]
        unit = np.broadcast_to(unit, 3)[::-1]
        scaled = vectors * unit[:, None]
        # A file with no unit still knows which way its axes point.
        axes = scaled if unit.all() else vectors
        lengths = np.linalg.norm(axes, axis=0)
        direction = np.divide(axes, lengths, out=np.eye(3), where=lengths > 0)
        return cls(np.linalg.norm(scaled, axis=0), np.asarray(origin)[::-1] * unit, direction, True)

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        sizes = tuple(map(abs, _rounded(self.steps)))
        return sizes if all(map(_is_stated, sizes)) else None

    @property
    def axes(self) -> np.ndarray:
        """The direction matrix, with the signs of the steps applied."""
        signs = [-1 if _is_stated(-step) else 1 for step in _rounded(self.steps)]
        return np.asarray(self.direction, float) * signs + 0.0

    @property
    def slice_direction(self) -> str:
        """A sentence on which way the slices are taken to run, and why."""
        axes = np.nan_to_num(self.axes)
        if np.linalg.det(axes) < 0:
            only_z = np.allclose(axes, np.diag([-1, 1, 1]))
            why = "the file's z step is negative" if only_z else "the file's axes are mirrored"
            return f"Slices are taken to run backwards, because {self.reason or why}."
        why = "the file's axes say so" if self.has_axes else "the file does not say otherwise"
        return f"Slices are taken to run forwards, because {self.reason or why}."

    def grid(self, shape: Sequence[int], voxel_size: Sequence[float]) -> Grid:
        direction, origin = self.axes, _rounded(self.origin)
        if not (np.isfinite([*direction, origin]).all() and abs(np.linalg.det(direction)) > 1e-3):
            raise ValueError("its origin and axes do not place it in space")
        return Grid(shape, voxel_size, origin, direction)


def _is_stated(size: float) -> bool:
    return SMALLEST_STEP <= size <= LARGEST_STEP


def _rounded(numbers: ArrayLike) -> list[float]:
    """Drop the last bits that a change of unit leaves, as in 0.30000000000000004."""
    pairs = ((exact, float(f"{exact:.12g}")) for exact in np.asarray(numbers, float).tolist())
    # Adding 0 turns -0.0 into 0.0.
    return [
        (short if isclose(short, exact, rel_tol=1e-15) else exact) + 0.0 for exact, short in pairs
    ]
