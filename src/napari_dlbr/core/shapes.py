"""Soft solids and smooth noise, from which artificial images are drawn."""

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.core.grid import Grid


def paint_ellipsoid(
    canvas: np.ndarray, grid: Grid, centre: ArrayLike, radii: ArrayLike, level: float
) -> None:
    """Paint over `canvas` with an ellipsoid along the grid's axes, its edge a voxel wide."""
    box, distance = grid.ellipsoid(centre, radii, margin=2)
    cover = np.clip((1 - distance) * np.divide(radii, grid.spacing).min() + 0.5, 0, 1)
    canvas[box] = canvas[box] * (1 - cover) + level * cover


def paint_tube(
    canvas: np.ndarray, grid: Grid, path: ArrayLike, radii: ArrayLike, level: float
) -> None:
    """Sweep an ellipsoid along (n, 3) points. `radii` is one size, or (n, 3): one at each."""
    path = np.asarray(path, dtype=float)
    both = np.hstack([path, np.broadcast_to(radii, path.shape)])
    along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
    steps = np.linspace(0, along[-1], 2 + int(2 * along[-1] / both[:, 3:].min()))
    for row in np.stack([np.interp(steps, along, column) for column in both.T], axis=1):
        paint_ellipsoid(canvas, grid, row[:3], row[3:], level)


def smooth_noise(rng: np.random.Generator, grid: Grid, sigma: float) -> np.ndarray:
    """Noise of unit variance, blurred by `sigma` µm, with the same statistics up to the edges."""
    step = max(sigma, min(grid.spacing))
    weights = []
    for size, spacing in zip(grid.shape, grid.spacing, strict=True):
        sources = np.arange(-3 * step, size * spacing + 3 * step, step)
        distance = np.abs(np.arange(size)[:, None] * spacing - sources) / step
        rows = np.exp(-0.5 * np.minimum(distance, 5) ** 2)
        weights.append((rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32))
    white = rng.standard_normal([w.shape[1] for w in weights], dtype=np.float32)
    return np.ascontiguousarray(np.einsum("ai,bj,ck,ijk->abc", *weights, white, optimize=True))
