"""Poses of a whole brain, found by joining its centre of mass to the template's."""

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.grid import make_affine
from napari_dlbr.fitting.affine import AFFINE, RIGID, AffineFitter, turn
from napari_dlbr.fitting.normalise import compress, smoothed
from napari_dlbr.fitting.target import Target

_ANGLES = range(0, 360, 20)


def from_centres(target: Target, specimen: Image, count: int, *, mirror: bool) -> np.ndarray:
    """The affines, (n, 4, 4), that best match the outlines.

    Unlike the sweep, this scales the depth on its own, and goes to 3.3 times the template.
    """
    rough = target.cached(AffineFitter, 4, 1.2)
    starts, typical = _starts(target, specimen, mirror)
    moving = target.moving(specimen, typical, 4, 1.2)
    affines = rough.fit(moving, starts, 6, RIGID)
    affines = affines[np.argsort(-rough.score(moving, affines))[: len(affines) // 2]]
    affines = rough.fit(moving, affines, 6, AFFINE)
    return affines[np.argsort(-rough.score(moving, affines))[:count]]


def as_in_headers(target: Target, specimen: Image) -> np.ndarray:
    """The pose that the two files' headers state, with the centres joined."""
    centre = _moments(specimen, 2 * target.spacing)[0]
    return make_affine(np.eye(3), centre - target.cached(_template_moments)[0])


def relative_size(target: Target, specimen: Image) -> np.ndarray:
    """How widely the specimen's signal spreads, over the template's: across and within slices."""
    return _moments(specimen, 2 * target.spacing)[1] / target.cached(_template_moments)[1]


def _starts(target: Target, specimen: Image, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """Starting maps that join the centres of mass, and one that has their typical scale."""
    fixed_centre, fixed_size = target.cached(_template_moments)
    centre, size = _moments(specimen, 2 * target.spacing)
    axes, fixed_axes = np.array(specimen.grid.direction), np.array(target.box.direction)
    # The turns are about the array's axes, so each file's own handedness is undone as well.
    flip = np.diag([-1 if mirror ^ specimen.grid.mirrored ^ target.box.mirrored else 1, 1, 1])
    turns = [flip @ turn(a, flipped) @ fixed_axes.T for flipped in (False, True) for a in _ANGLES]
    # Debris and missing parts bias the moments, and squashed brains belie the voxel size,
    # so the search starts from both.
    scales = [np.eye(3), np.diag(np.clip(size / fixed_size, 0.3, 3.3))]
    linear = [axes @ scale @ each for scale in scales for each in turns]
    starts = np.stack([make_affine(m, centre - m @ fixed_centre) for m in linear])
    return starts, make_affine(axes @ np.sqrt(scales[1]), np.zeros(3))


def _template_moments(target: Target) -> tuple[np.ndarray, np.ndarray]:
    return _moments(target.image, 2 * target.spacing)


def _moments(image: Image, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The centre of mass, and the spread across the slices and (twice) within them."""
    small = smoothed(image, spacing, spacing / 2)
    weights = compress(small.values[0] - 0.02).cpu().numpy().astype(float) + 1e-12
    profiles = [weights.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
    middle = [np.average(np.arange(len(each)), weights=each) for each in profiles]
    spreads = [np.cov(np.arange(len(each)), aweights=each, bias=True) for each in profiles]
    centre, variance = small.grid.to_world(middle), np.square(small.grid.spacing) * spreads
    return centre, np.sqrt([variance[0], variance[1:].mean(), variance[1:].mean()]) + 1e-6
