"""Templates of no animal at all, so that a network learns to match and not to remember."""

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter, rotate

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.shapes import paint_ellipsoid, paint_tube, smooth_noise
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.templates import make_template

_GRID = Grid((64, 156, 140), (3.6, 3.6, 3.6))


def procedural_template(seed: int) -> Template:
    """A body some 500 µm long: slim or round, flat or deep, patchy or almost even inside."""
    rng = np.random.default_rng(seed)
    tissue = _body(rng)
    inside = _GRID.to_world(np.argwhere(tissue == 1))
    canvas = np.full(_GRID.shape, rng.uniform(0.08, 0.6), np.float32)
    for paint in (_compartments, _knots, _tracts):
        if rng.random() < 0.7:
            paint(rng, canvas, inside)
    canvas = np.maximum(canvas, 0.05) ** np.float32(rng.uniform(0.1, 1.2)) * tissue
    for sigma in (rng.uniform(3, 9), rng.uniform(10, 30)):
        canvas *= np.exp(rng.uniform(0.03, 0.25) * smooth_noise(rng, _GRID, sigma))
    if rng.random() < 0.3:  # a dim cortex
        canvas += rng.uniform(0.02, 0.15) * (gaussian_filter(tissue, 3) > 0.15) * (1 - tissue)
    if rng.random() < 0.6:
        half = canvas.shape[2] // 2
        canvas[..., half:] = canvas[..., half - 1 :: -1]
    image = np.round(200 * canvas / np.quantile(canvas, 0.999)).clip(0, 255).astype(np.uint8)
    image = rotate(image, rng.choice([0, 0, 90, 90, rng.uniform(0, 180)]), (1, 2), order=1)
    image = np.pad(image[find_objects(image.clip(max=1))[0]], 5)
    return make_template(Volume(image, Grid(image.shape, _GRID.spacing), name=f"procedural-{seed}"))


def _body(rng: np.random.Generator) -> np.ndarray:
    """A chain of lumps with a few notches: 1 inside, and 0 outside."""
    canvas = np.zeros(_GRID.shape, np.float32)
    girth = rng.uniform((45, 60, 100), (110, 130, 230))
    z, _, x = _GRID.centre
    for y in np.linspace(30 + girth[1], 530 - girth[1], rng.integers(4, 9)):
        centre = rng.normal((z, y, x), (6, 5, 15))
        paint_ellipsoid(canvas, _GRID, centre, girth * rng.uniform((0.55, 0.8, 0.45), 1), 1.0)
    # Notches are cut only at the sides, where they leave the body in one piece.
    for _ in range(rng.integers(4)):
        centre = rng.uniform((z, 0, x + 0.7 * girth[2]), (z, 560, x + girth[2]))
        centre[2] = rng.choice([centre[2], 2 * x - centre[2]])
        paint_ellipsoid(canvas, _GRID, centre, (200, *rng.uniform(10, 0.4 * girth[2], 2)), 0.0)
    return canvas


def _compartments(rng: np.random.Generator, canvas: np.ndarray, inside: np.ndarray) -> None:
    """Regions that fill the body, each of one brightness, perhaps with dark seams between."""
    count, size = rng.integers(3, 8), rng.uniform(12, 40)
    claims = np.stack([smooth_noise(rng, _GRID, size) for _ in range(count)])
    shares = np.exp(rng.uniform(3, 10) * (claims - claims.max(axis=0)))
    shares /= shares.sum(axis=0)
    canvas[:] = np.tensordot(rng.uniform(0.1, 0.9, count).astype(np.float32), shares, 1)
    canvas *= shares.max(axis=0) ** np.float32(rng.choice([0, 1, 2]))


def _knots(rng: np.random.Generator, canvas: np.ndarray, inside: np.ndarray) -> None:
    for largest, most in ((50, 14), (16, 60)):
        for centre in rng.choice(inside, rng.integers(most)):
            radii = rng.uniform(largest / 3, largest, 3)
            paint_ellipsoid(canvas, _GRID, centre, radii, rng.uniform(0.05, 0.9))


def _tracts(rng: np.random.Generator, canvas: np.ndarray, inside: np.ndarray) -> None:
    for start in rng.choice(inside, rng.integers(3, 16)):
        path = start + np.cumsum(rng.normal(0, (10, 30, 30), (4, 3)), axis=0)
        paint_tube(canvas, _GRID, path, rng.uniform(3, 8), rng.uniform(0.05, 1))
