"""Our displacement field and its inverse, on the grids that other programs need.

Those programs only interpolate. An inverse, or a field on another grid, is therefore an
approximation, and is sampled as finely as its measured error demands.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Field

TOLERANCE_UM = 0.5
MAX_VOXELS = 24_000_000

_MARGIN_SHARE = 0.05
_FEWEST_PROBES, _MOST_PROBES = 4_000, 30_000
_POINTS_AT_ONCE = 65_536
_REFINEMENT = 0.8
# Probes miss the very worst place, so they are held to less than the tolerance.
_PROBE_TOLERANCE_UM = 0.6 * TOLERANCE_UM

Displacement = Callable[[np.ndarray], np.ndarray]


def with_margin(field: Field, template: Grid) -> Field:
    """Extend a field past the template's edge, because ITK takes it for zero beyond its grid."""
    cover = covering(template.corners(), field.grid, _margin(template))
    start = np.rint(field.grid.to_index(cover.origin)).astype(int)
    z, y, x = (
        np.clip(first + np.arange(count), 0, stored - 1)
        for first, count, stored in zip(start, cover.shape, field.grid.shape, strict=True)
    )
    return Field(field.vectors[np.ix_(range(3), z, y, x)], cover)


def resampled(field: Field, template: Grid, lattice: Grid) -> Field:
    """Sample a field over the template, on `lattice` or on a finer grid with the same origin."""
    reach = template.corners()
    return _sample(field.at, _probes(field, template), reach, lattice, _margin(template))


def inverted(field: Field, template: Grid, lattice: Grid) -> Field:
    """Sample the inverse of a field wherever the field sends the template, as in `resampled`."""

    def backwards(points: np.ndarray) -> np.ndarray:
        return field.invert(points)[0] - points

    probes = _probes(field, template)
    reach = displaced_outline(field, template)
    return _sample(backwards, probes + field.at(probes), reach, lattice, _margin(template))


def displaced_outline(field: Field, template: Grid) -> np.ndarray:
    """Return (n, 3) points on the template's six faces, after the field has moved them."""
    counts = np.ceil(template.extent / field.grid.spacing).astype(int) + 1
    ticks = [np.linspace(-0.5, n - 0.5, c) for n, c in zip(template.shape, counts, strict=True)]
    faces = [
        np.stack(np.meshgrid(*ticks[:axis], ticks[axis][[0, -1]], *ticks[axis + 1 :]), axis=-1)
        for axis in range(3)
    ]
    points = template.to_world(np.concatenate([face.reshape(-1, 3) for face in faces]))
    return points + field.at(points)


def covering(points: ArrayLike, lattice: Grid, margin: float) -> Grid:
    """Crop or extend `lattice` so that it holds the points and `margin` µm around them."""
    index, room = lattice.to_index(points), margin / np.array(lattice.spacing)
    start, stop = np.floor(index.min(axis=0) - room), np.ceil(index.max(axis=0) + room)
    return lattice.cropped(start, (stop - start + 1).tolist())


def _margin(template: Grid) -> float:
    return _MARGIN_SHARE * template.extent.max()


def _probes(field: Field, template: Grid) -> np.ndarray:
    count = np.clip(field.vectors[0].size, _FEWEST_PROBES, _MOST_PROBES)
    return template.to_world(np.random.default_rng(0).random((count, 3)) * template.shape - 0.5)


def _sample(
    displacement: Displacement, probes: np.ndarray, reach: np.ndarray, lattice: Grid, margin: float
) -> Field:
    """Sample `displacement` around `reach`, on a grid that is fine enough at the probes."""

    def scaled(factor: float) -> Grid:
        spacing = np.multiply(lattice.spacing, factor)
        return covering(reach, Grid((1, 1, 1), spacing, lattice.origin, lattice.direction), margin)

    finest = np.cbrt(math.prod(scaled(1).shape) / MAX_VOXELS)
    factor, truth = max(1.0, finest), displacement(probes)
    while True:
        grid = scaled(factor)
        errors = np.linalg.norm(_interpolated(displacement, grid, probes) - truth, axis=1)
        if errors.max() <= _PROBE_TOLERANCE_UM or factor <= finest:
            break
        # At best the error falls with the square of the spacing, so no smaller step would do.
        factor *= min(_REFINEMENT, math.sqrt(_PROBE_TOLERANCE_UM / errors.max()))
        factor = max(factor, finest)
    if errors.max() > TOLERANCE_UM:
        warnings.warn(
            f"An exported field is off by more than {TOLERANCE_UM} µm in "
            f"{np.mean(errors > TOLERANCE_UM):.2%} of the template, and by {errors.max():.1f} µm "
            "at the worst place tried: the map folds or bends more sharply than a field of "
            "practical size can follow. Points and images that are mapped here use the map itself.",
            stacklevel=2,
        )
    return _tabulated(displacement, grid)


def _interpolated(displacement: Displacement, grid: Grid, points: np.ndarray) -> np.ndarray:
    """Work out what a field on `grid` would give at some points, without making that field."""
    index = grid.to_index(points)
    cell = np.floor(index)
    total = np.zeros_like(points)
    for corner in np.ndindex(2, 2, 2):
        weight = np.prod(1 - np.abs(index - cell - corner), axis=1, keepdims=True)
        total += weight * displacement(grid.to_world(cell + corner))
    return total


def _tabulated(displacement: Displacement, grid: Grid) -> Field:
    count = math.prod(grid.shape)
    vectors = np.empty((3, count), np.float32)

    def fill(start: int) -> None:
        stop = min(start + _POINTS_AT_ONCE, count)
        index = np.column_stack(np.unravel_index(np.arange(start, stop), grid.shape))
        vectors[:, start:stop] = displacement(grid.to_world(index)).T

    in_parallel(fill, range(0, count, _POINTS_AT_ONCE))
    return Field(vectors.reshape(3, *grid.shape), grid)
