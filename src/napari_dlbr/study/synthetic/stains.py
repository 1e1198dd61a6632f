"""What a specimen's channels look like in template space, before it is warped and scanned."""

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.shapes import paint_ellipsoid, paint_tube, smooth_noise
from napari_dlbr.study.synthetic.tiers import Tier
from napari_dlbr.study.synthetic.warps import Body


def neuropil(rng: np.random.Generator, image: Image, body: Body, tier: Tier) -> np.ndarray:
    """The template's own stain, with another gamma, uneven, and with a texture of its own."""
    values = image.values[0].numpy().clip(0, 1) ** np.float32(
        np.exp(rng.uniform(-1, 1) * tier.gamma)
    )
    staining = tier.unevenness * smooth_noise(rng, image.grid, rng.uniform(30, 70) * body.unit)
    staining += tier.texture * smooth_noise(rng, image.grid, rng.uniform(3, 7) * body.unit)
    return values * np.exp(staining)


def membranes(rng: np.random.Generator, image: Image, body: Body) -> np.ndarray:
    """A stain of another contrast, as BP104 is: the cortex is as bright as the neuropil, and
    the brightest neuropil of the template is dimmer than its surroundings."""
    levels = (0, rng.uniform(0.3, 0.6), rng.uniform(0.4, 0.9), rng.uniform(0.15, 0.5))
    stain = np.interp(image.values[0].numpy(), (0, 0.06, 0.35, 0.9), levels).astype(np.float32)
    return stain * np.exp(0.2 * smooth_noise(rng, image.grid, 4 * body.unit))


def reporter(rng: np.random.Generator, image: Image, body: Body) -> np.ndarray:
    """A few bright cells with their neurites, over faint autofluorescence."""
    canvas = rng.uniform(0, 0.04) * (image.values[0].numpy() > 0.03).astype(np.float32)
    for soma in rng.choice(body.points, rng.integers(10, 40)):
        near = np.argsort(np.linalg.norm(body.points - soma, axis=1))[: len(body.points) // 20]
        level = rng.uniform(0.4, 1)
        path = [soma, *body.points[np.sort(rng.choice(near, 2, replace=False))]]
        paint_tube(canvas, image.grid, path, 2 * body.unit, 0.6 * level)
        paint_ellipsoid(canvas, image.grid, soma, np.full(3, 4.5 * body.unit), level)
    return canvas


def nuclei(rng: np.random.Generator, image: Image, body: Body) -> np.ndarray:
    """Speckle in the cortex, which is where the neuropil stain is dim."""
    values = image.values[0].numpy()
    cortex = np.clip(values / 0.04, 0, 1) * np.clip((0.25 - values) / 0.12, 0.05, 1)
    return cortex * np.clip(0.45 + 0.25 * smooth_noise(rng, image.grid, 2 * body.unit), 0, 1)
