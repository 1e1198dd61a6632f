"""How a single animal differs from a median template, and what is left of it in a scan.

The anatomy is read off the body's outline: the optic lobes are what lies furthest to the
sides of the heavy end, and the cord is the rest. Lengths are in µm of the tiers' table.
"""

from collections.abc import Callable

import numpy as np

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.shapes import paint_tube
from napari_dlbr.study.synthetic.tiers import Tier
from napari_dlbr.study.synthetic.warps import Body

NECK = 0.36
"""Where along the body the lobes end and the cord begins."""
_PARTS = {"lobes": (-1, NECK), "lobe": (-1, NECK), "thorax": (0.33, 0.66), "cord": (NECK, 2)}
_OPTIC = 0.55
"""The optic lobes begin at this share of the way from the midline to the side."""
_GROWTH = 0.12


def ramp(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    """A smooth step from 0 at `start` to 1 at `stop`."""
    share = np.clip((values - start) / (stop - start), 0, 1)
    return share * share * (3 - 2 * share)


def optic_lobe(body: Body, side: int) -> np.ndarray:
    """The body's points in one optic lobe."""
    reach = side * body.sideways(body.points)
    return body.points[reach > _OPTIC * reach.max()]


def lobe_motion(rng: np.random.Generator, body: Body, tier: Tier, points: np.ndarray) -> np.ndarray:
    """A velocity at (..., 3) points that grows and swings each optic lobe on its own."""
    velocity = np.zeros_like(points)
    for side in (-1, 1):
        centre = optic_lobe(body, side).mean(axis=0)
        arm = body.sideways(centre) * body.axes[2] / 2
        swing = rng.uniform(0.3, 1) * tier.lobe_swing * body.unit / np.linalg.norm(arm)
        axis = (rng.normal(size=3) * (1, 0.4, 0.4)) @ body.axes
        turning = swing * axis / np.linalg.norm(axis)
        offsets = points - centre
        motion = np.cross(turning, offsets + arm) + rng.uniform(-_GROWTH, _GROWTH) * offsets
        outwards = ramp(body.sideways(points) / body.sideways(centre), 0.35, 0.95)
        near = 1 - ramp(np.abs(offsets @ body.axes[1]) / body.unit, 70, 150)
        velocity += (outwards * near)[..., None] * motion
    return velocity


def individual(rng: np.random.Generator, image: Image, body: Body) -> Image:
    """One animal's neuropil: sharper than a median, with a dim cord and tracts of its own."""
    grid, values = image.grid, image.values[0]
    soft = blur(values, 4 * body.unit / np.array(grid.spacing))
    stain = (values + rng.uniform(0.2, 0.8) * (values - soft)).clamp(min=0).numpy()
    # The legs' neuropils stay bright in the dimmest cord.
    in_cord = ramp(_on_grid(grid, body.along), NECK - 0.12, NECK + 0.04)
    stain *= 1 - rng.uniform(0.3, 0.8) * in_cord * (1 - ramp(soft.numpy(), 0.4, 0.65))

    levels = stain[*grid.to_index(body.points).round().astype(int).T]
    tracts = np.zeros_like(stain)
    for start in rng.choice(len(levels), 60, p=(levels + 1e-6) / (levels + 1e-6).sum()):
        lengthways = body.along(body.points[start]) > NECK and rng.random() < 0.6
        spread = (1.5, 30, 1.5) if lengthways else (6, 12, 12)
        steps = (rng.normal(0, spread) + rng.normal(0, np.divide(spread, 2), (4, 3))) @ body.axes
        path = body.points[start] + np.cumsum(steps, axis=0) * body.unit
        paint_tube(tracts, grid, path, rng.uniform(1.8, 3.5) * body.unit, rng.uniform(0.4, 1.5))
    return Image(values.new_tensor(stain * (1 + tracts))[None], grid)


def in_part(body: Body, part: str, side: int, points: np.ndarray) -> np.ndarray:
    """Which of (..., 3) points belong to a part. `side` picks the lobe."""
    return _share_of_part(body, part, side, body.along(points), body.sideways(points)) > 0.5


def dissect(stain: np.ndarray, grid: Grid, body: Body, part: str, side: int) -> np.ndarray:
    """The stain with all but one part cut away."""
    along, sideways = _on_grid(grid, body.along), _on_grid(grid, body.sideways)
    return stain * _share_of_part(body, part, side, along, sideways)


def _share_of_part(
    body: Body, part: str, side: int, along: np.ndarray, sideways: np.ndarray
) -> np.ndarray:
    start, stop = _PARTS[part]
    share = ramp(along, start - 0.005, start + 0.005) * ramp(along, stop + 0.005, stop - 0.005)
    return share * ramp(side * sideways / body.unit, -2.5, 2.5) if part == "lobe" else share


def _on_grid(grid: Grid, coordinate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """One of the body's coordinates in a grid's first plane, which is the same in all others."""
    return coordinate(grid.cropped((0, 0, 0), (1, *grid.shape[1:])).points()).astype(np.float32)
