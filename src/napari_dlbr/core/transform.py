"""The map between a template and a specimen."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.core.grid import Grid, apply_affine
from napari_dlbr.core.jacobian import determinant

Pairs = tuple[np.ndarray, np.ndarray]
"""(n, 3) points in the template, and their partners in the specimen."""

_INVERSE_STEPS = 60
_INVERSE_TOLERANCE_VOX = 1e-3


@dataclass(frozen=True, eq=False)
class Field:
    """Displacements in µm, as float32 (3, z, y, x) with components in z, y, x order.

    They are trilinear between the grid's voxel centres, and keep the border's value outside.
    """

    vectors: np.ndarray
    grid: Grid

    def at(self, points: np.ndarray) -> np.ndarray:
        """The displacement at each of (n, 3) points."""
        from scipy.ndimage import map_coordinates  # slow to import, and `dlbr info` must be quick

        index = np.ascontiguousarray(self.grid.to_index(points).T)
        parts = [map_coordinates(v, index, float, order=1, mode="nearest") for v in self.vectors]
        return np.stack(parts, axis=-1)

    def jacobian(self) -> np.ndarray:
        """At each node, the factor by which p + u(p) changes volume. Below 0, it folds."""
        in_voxels = np.tensordot(np.linalg.inv(self.grid.matrix)[:3, :3], self.vectors, 1)
        a, b, c = np.gradient(in_voxels.astype(np.float32), axis=(1, 2, 3))
        for axis, edges in enumerate((a, b, c)):
            edges[axis] += 1
        return determinant(a, b, c)

    def invert(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Solve p + u(p) = target, and return the points and which of them converged.

        Broyden's method: it starts as the fixed-point iteration, which alone would diverge
        where the map stretches by more than two, and learns each point's Jacobian as it goes.
        """
        tolerance = _INVERSE_TOLERANCE_VOX * min(self.grid.spacing)
        solved = targets - self.at(targets)
        miss = solved + self.at(solved) - targets
        todo = np.flatnonzero(_length(miss) > tolerance)
        miss = miss[todo]
        inverse = np.tile(np.eye(3), (len(todo), 1, 1))
        trust = np.ones((len(todo), 1))
        for _ in range(_INVERSE_STEPS):
            if not len(todo):
                break
            step = -trust * np.einsum("nij,nj->ni", inverse, miss)
            trial = solved[todo] + step
            trial_miss = trial + self.at(trial) - targets[todo]
            guess = np.einsum("nij,nj->ni", inverse, trial_miss - miss)
            row = np.einsum("ni,nij->nj", step, inverse)
            scale = np.einsum("ni,ni->n", step, guess)[:, None]
            row = np.divide(row, scale, out=np.zeros_like(row), where=np.abs(scale) > 1e-30)
            inverse += (step - guess)[:, :, None] * row[:, None, :]
            better = _length(trial_miss) < _length(miss)
            solved[todo[better]], miss[better] = trial[better], trial_miss[better]
            trust = np.where(better[:, None], np.minimum(2 * trust, 1), trust / 2)
            open_ = _length(miss) > tolerance
            todo, miss, inverse, trust = todo[open_], miss[open_], inverse[open_], trust[open_]
        converged = np.isfinite(solved).all(axis=-1)
        converged[todo] = False
        return solved, converged


@dataclass(frozen=True, eq=False)
class Transform:
    """The paper's φ, from template to specimen: φ(p) = affine · (p + field(p)).

    `affine` is 4 × 4. The field's grid shares the template grid's axes and covers it.
    """

    affine: np.ndarray
    template_grid: Grid
    specimen_grid: Grid
    field: Field | None = None

    def fault(self) -> str | None:
        """Say why this is no usable map, if it is not."""
        affine, field = self.affine, self.field
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
            return "its affine cannot be inverted"
        if field and field.vectors.shape != (3, *field.grid.shape):
            return "its field does not fit its grid"
        return "its field is not finite" if field and not np.isfinite(field.vectors).all() else None

    def corrected_by(self, rest: "Transform") -> "Transform":
        """Compose this pre-alignment with the map that was fitted to the pre-aligned stack."""
        return replace(self, affine=self.affine @ rest.affine, field=rest.field)

    def to_specimen(self, points: ArrayLike) -> np.ndarray:
        """Where template points, (..., 3) in µm and z, y, x order, lie in the specimen."""
        points = np.asarray(points, dtype=float)
        if self.field is not None:
            points = points + self.field.at(points.reshape(-1, 3)).reshape(points.shape)
        return apply_affine(self.affine, points)

    def to_template(self, points: ArrayLike) -> np.ndarray:
        """Where specimen points lie in the template. `invert` also says which are certain."""
        return self.invert(points)[0]

    def invert(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Template positions of specimen points, and which of them converged."""
        targets = apply_affine(np.linalg.inv(self.affine), points)
        if self.field is None:
            return targets, np.isfinite(targets).all(axis=-1)
        solved, converged = self.field.invert(targets.reshape(-1, 3))
        return solved.reshape(targets.shape), converged.reshape(targets.shape[:-1])


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))
