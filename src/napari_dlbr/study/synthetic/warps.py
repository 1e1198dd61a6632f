"""Random maps from a template to a specimen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, map_points
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.shapes import smooth_noise
from napari_dlbr.core.transform import Transform
from napari_dlbr.fitting.affine import turn
from napari_dlbr.networks.blocks import integrate
from napari_dlbr.study.synthetic.tiers import REFERENCE_LENGTH, Tier

_NODE_SPACING = 6.0
_MOST_TILT = 12.0
_HINGE = 0.4


@dataclass(frozen=True, eq=False)
class Body:
    """Points spread through a template's tissue, and the axis from its heavy end to its tip."""

    points: np.ndarray
    axes: np.ndarray
    """Rows: across the slices, along the body, and sideways."""

    @classmethod
    def of(cls, points: np.ndarray, grid: Grid) -> "Body":
        deep, *in_plane = np.transpose(grid.direction)
        side, along = sorted(in_plane, key=lambda axis: np.ptp(points @ axis))
        reach = points @ along
        towards_tip = 1 if reach.mean() < (reach.min() + reach.max()) / 2 else -1
        return cls(points, np.array([deep, towards_tip * along, side]))

    @property
    def length(self) -> float:
        return float(np.ptp(self.points @ self.axes[1]))

    @property
    def unit(self) -> float:
        """What stands for a micrometre of the tiers' table."""
        return self.length / REFERENCE_LENGTH

    def along(self, points: np.ndarray) -> np.ndarray:
        """0 at the heavy end and 1 at the tip."""
        return (points @ self.axes[1] - (self.points @ self.axes[1]).min()) / self.length

    def sideways(self, points: np.ndarray) -> np.ndarray:
        """The signed distance from the midline."""
        return (points - self.points.mean(axis=0)) @ self.axes[2]


def random_warp(
    rng: np.random.Generator,
    body: Body,
    grid: Grid,
    warp: float,
    swing: float,
    motion: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[Image, Image]:
    """A smooth warp and a bend of the cord, over `grid`; and a first guess at their inverse.

    `motion` gives a further velocity at any points.
    """
    nodes = grid.respaced(_NODE_SPACING * body.unit, margin=4)
    velocity = np.zeros((3, *nodes.shape), np.float32)
    # Whole lobes shift, their parts shift less, and small structures less again.
    for sigma, share in ((rng.uniform(50, 90), 1.0), (rng.uniform(25, 40), 0.4), (14, 0.08)):
        velocity += share * np.stack([smooth_noise(rng, nodes, sigma * body.unit) for _ in "zyx"])
    in_tissue = Image(as_tensor(velocity, CPU), nodes).at(as_tensor(body.points, CPU))[0].numpy()
    velocity -= in_tissue.mean(axis=1)[:, None, None, None]
    velocity *= warp * body.unit / np.sqrt(in_tissue.var(axis=1).sum())

    points = nodes.points() - body.points.mean(axis=0)
    past = np.clip((body.along(nodes.points()) - _HINGE) / (1 - _HINGE), 0, 1.2)
    heading = np.array([rng.uniform(-0.4, 0.4), 0, rng.choice([-1, 1])]) @ body.axes
    heading *= swing * body.unit / np.linalg.norm(heading)
    # The second term turns each cross-section with the bend, instead of shearing it.
    slope = 2 * past / ((1 - _HINGE) * body.length)
    bend = past[..., None] ** 2 * heading - (slope * (points @ heading))[..., None] * body.axes[1]
    velocity += np.moveaxis(bend, -1, 0)
    if motion is not None:
        velocity += np.moveaxis(motion(nodes.points()), -1, 0)

    in_voxels = map_points(
        np.linalg.inv(nodes.matrix) * [1, 1, 1, 0], as_tensor(velocity, CPU).movedim(0, -1)
    ).movedim(-1, 0)
    forward, backward = (
        map_points(nodes.matrix * [1, 1, 1, 0], integrate(v).movedim(0, -1)).movedim(-1, 0)
        for v in (in_voxels, -in_voxels)
    )
    return Image(forward, nodes), Image(backward, nodes)


def random_mounting(
    rng: np.random.Generator, grid: Grid, tier: Tier, *, upright: bool
) -> np.ndarray:
    """The 3 × 3 part of the affine: size by axis, a little shear, tilt, and any turn or face."""
    shape = np.diag(np.exp(rng.uniform(-tier.size, tier.size, 3))) + rng.normal(0, 0.015, (3, 3))
    tilt = Rotation.from_euler("yz", rng.uniform(-1, 1, 2) * _MOST_TILT, degrees=True)
    angle, flipped = rng.uniform(-180, 180), bool(rng.integers(2))
    if upright:
        tilt, angle, flipped = tilt**0.3, angle / 18, False
    # The specimen's own grid has no direction matrix, and must not be the template's mirror.
    unmirror = np.diag([-1 if grid.mirrored else 1, 1, 1])
    return turn(angle, flipped) @ tilt.as_matrix() @ shape @ unmirror @ np.transpose(grid.direction)


def inverse_positions(truth: Transform, backward: Image, size: float) -> Image:
    """Where each point of the specimen lies in the template, on a lattice over the specimen."""
    assert truth.field is not None
    lattice = truth.specimen_grid.respaced(0.75 * size * backward.grid.spacing[0], margin=1)
    forward = Image.of_field(truth.field, CPU)
    wanted = map_points(np.linalg.inv(truth.affine), grid_points(lattice, CPU))
    guess = wanted + backward.at(wanted)[0].movedim(0, -1)
    # Integrating backwards is only nearly the inverse; one correction removes the difference.
    reached = guess + forward.at(guess)[0].movedim(0, -1)
    returned = reached + backward.at(reached)[0].movedim(0, -1)
    return Image((2 * guess - returned).movedim(-1, 0), lattice)
