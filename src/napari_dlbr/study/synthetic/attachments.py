"""Tissue that a dissection leaves on a nervous system: nerves, eye discs and the ring gland."""

import numpy as np

from napari_dlbr.core.shapes import paint_ellipsoid, paint_tube, smooth_noise
from napari_dlbr.core.transform import Transform
from napari_dlbr.study.synthetic.animal import NECK, optic_lobe
from napari_dlbr.study.synthetic.warps import Body


def attach_tissue(
    rng: np.random.Generator,
    scene: np.ndarray,
    body: Body,
    truth: Transform,
    size: float,
    *,
    large: bool,
) -> None:
    """Add nerves and dim stubs of the discs; or if `large`, bright discs and the ring gland."""
    unit, grid, canvas = body.unit * size, truth.specimen_grid, np.zeros_like(scene)
    along, sideways = body.along(body.points), body.sideways(body.points)

    def outside(root: np.ndarray, heading: np.ndarray, distance: float) -> np.ndarray:
        """The place in the specimen so far from a template point, in a direction of the body."""
        start = truth.to_specimen(root)
        towards = truth.affine[:3, :3] @ (heading @ body.axes)
        return start + distance * towards / np.linalg.norm(towards)

    for side in (-1, 1):
        for where in rng.uniform(NECK, 0.98, rng.integers(3, 8)):
            near = np.argsort(np.abs(along - where))[:40]
            root = body.points[near[(side * sideways[near]).argmax()]]
            headings = np.cumsum(rng.normal((0, where - 0.4, side), (0.1, 0.5, 0.3), (3, 3)), 0)
            lengths = np.linspace(0, rng.uniform(40, 140) * unit, 3)
            path = [outside(root, *each) for each in zip(headings, lengths, strict=True)]
            paint_tube(canvas, grid, path, rng.uniform(2, 4) * unit, rng.uniform(0.1, 0.45))
        if rng.random() < (0.85 if large else 0.5):
            lobe, heading = optic_lobe(body, side), np.array([0, rng.uniform(-1.5, 0.3), side])
            radius = rng.uniform(70, 95) if large else rng.uniform(25, 45)
            radii = np.array([rng.uniform(15, 30), *radius * rng.uniform(0.8, 1.1, 2)]) * unit
            root = lobe[(lobe @ (heading @ body.axes)).argmax()]
            level = rng.uniform(0.3, 1) if large else rng.uniform(0.05, 0.25)
            centre = outside(root, heading, 0.85 * radius * unit)
            # A folded sheet: a bright rim, around a dimmer middle.
            paint_ellipsoid(canvas, grid, centre, radii, level)
            paint_ellipsoid(canvas, grid, centre, 0.7 * radii, rng.uniform(0.3, 1) * level)
    if large and rng.random() < 0.7:
        front = body.points[along < 0.04].mean(axis=0)
        centre = outside(front, np.array([0.4, -1, 0]), 45 * unit)
        angles = np.linspace(0, 2 * np.pi, 13)
        ring = np.stack([0 * angles, np.cos(angles), np.sin(angles)], axis=1)
        ring = centre + rng.uniform(22, 35) * unit * ring
        paint_tube(canvas, grid, ring, rng.uniform(12, 18) * unit, rng.uniform(1, 4))
    np.maximum(scene, canvas * np.exp(0.3 * smooth_noise(rng, grid, 6 * unit)), out=scene)
