"""Fit the bridge: the map from VFB's space into Larvalign's."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from anatomy import GRID, Anatomy, Structure, midline_x, signed_distance
from torch import Tensor
from torch.nn import functional

from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.transform import Field, Transform

NODES = Grid((33, 105, 65), (6, 6, 6), (0, -36, -48))
"""In VFB's space, and wide enough for Larvalign's optic lobes, which VFB's box cuts."""

_STEPS = 300
_SAMPLES = 20_000
_BAND_UM = 4
_GUIDE_WEIGHT, _BENDING_WEIGHT, _STRETCH_WEIGHT, _VOLUME_WEIGHT = 0.025, 1500.0, 20.0, 3.0
_LEAST_VOLUME = 0.35
_HALF_TURN = np.diag([-1.0, 1.0, -1.0])


def fit_bridge(anatomy: Anatomy, guides: Sequence[Structure], symmetry: float = 0.04) -> Transform:
    """A `Transform` whose template is VFB, and whose specimen is Larvalign.

    It brings the outlines of the neuropil together, which takes in the oesophageal hole and the
    cleft along the midline, and brings each guide onto its course. `symmetry` is the weight with
    which the cord's left and right regions are drawn to be mirror images about the midline.
    """
    coarse = anatomy.vfb.labels.grid.respaced(1.5)
    own = signed_distance(anatomy.vfb.on(coarse) > 0, coarse)
    band = np.argwhere(np.abs(own) < _BAND_UM)
    band = np.random.default_rng(0).permutation(band)[:_SAMPLES]
    points, depths = coarse.to_world(band), _tensor(own[*band.T])
    outline = _tensor(signed_distance(anatomy.neuropil, GRID))[None]
    affine = _match_boxes(coarse.to_world(np.argwhere(own < 0)), anatomy.neuropil)

    counts = [len(guide.vfb_points) for guide in guides]
    points = _tensor(
        np.concatenate([points, *anatomy.vfb_partners, *(guide.vfb_points for guide in guides)])
    )
    courses = [_tensor(densely(guide.course)) for guide in guides]
    # Coarse lattices carry the bend of the whole cord in few steps, and fine ones the detail.
    levels = [
        torch.zeros(3, *(np.array(NODES.shape) // k + 1), requires_grad=True) for k in (8, 4, 2)
    ]
    levels.append(torch.zeros(3, *NODES.shape, requires_grad=True))
    rates = (0.3, 0.15, 0.08, 0.04)
    optimiser = torch.optim.Adam(
        [{"params": p, "lr": r} for p, r in zip(levels, rates, strict=True)], eps=1e-5
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for step in range(_STEPS):
        field = _summed(levels)
        moved = _through(affine, points + _sample(field, NODES, points))
        on_outline, left, right, *on_guides = moved.split(
            [len(depths), *map(len, anatomy.vfb_partners), *counts]
        )
        # Cauchy's loss, since the stain also shows tracts that nobody painted.
        miss = (_sample(outline, GRID, on_outline)[:, 0] - depths) / 2
        # The guides go first, so that no bulge of the outline settles on its neighbour.
        loss = np.clip(5 * step / _STEPS - 0.5, 0, 1) * 4 * miss.square().log1p().mean()
        loss = loss + symmetry * _asymmetry(left, right)
        for guide, placed, course in zip(guides, on_guides, courses, strict=True):
            squares = (placed[:, None] - course).square().sum(dim=-1).amin(dim=1)
            loss = loss + _GUIDE_WEIGHT * guide.weight * squares.mean()
        stiffness = 5 ** max(1 - 2 * step / _STEPS, 0)
        loss = loss + stiffness * _bending(field) + _volume_change(field)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    vectors = _summed(levels).detach().numpy()
    return Transform(affine, anatomy.vfb.labels.grid, anatomy.stain.grid, Field(vectors, NODES))


def densely(course: np.ndarray) -> np.ndarray:
    """Points along a line, a fraction of a micrometre apart."""
    places = np.linspace(0, len(course) - 1, 60 * (len(course) - 1) + 1)
    return np.stack([np.interp(places, range(len(course)), axis) for axis in course.T], axis=-1)


def least_volume_factor(bridge: Transform) -> float:
    """The least Jacobian determinant at any corner of any cell. A mirror or fold is negative."""
    field = _tensor(bridge.field.vectors)
    least = min(_determinants(field, corner).min() for corner in product((0, 1), repeat=3))
    return float(least) * np.linalg.det(bridge.affine)


def _match_boxes(vfb_points: np.ndarray, neuropil: np.ndarray) -> np.ndarray:
    """Half a turn about y, and the sizes and shift that match the two neuropils' spread."""
    targets = GRID.to_world(np.argwhere(neuropil))
    linear = _HALF_TURN * targets.std(axis=0) / vfb_points.std(axis=0)
    return make_affine(linear, targets.mean(axis=0) - linear @ vfb_points.mean(axis=0))


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def _through(matrix: np.ndarray, points: Tensor) -> Tensor:
    return points @ _tensor(matrix[:3, :3].T) + _tensor(matrix[:3, 3])


def _sample(values: Tensor, grid: Grid, points: Tensor) -> Tensor:
    index = _through(np.linalg.inv(grid.matrix), points)
    where = (2 * index / (torch.tensor(grid.shape) - 1) - 1).flip(-1).view(1, 1, 1, -1, 3)
    sampled = functional.grid_sample(values[None], where, padding_mode="border", align_corners=True)
    return sampled.view(len(values), -1).T


def _summed(levels: list[Tensor]) -> Tensor:
    total = levels[0]
    for level in levels[1:]:
        finer = functional.interpolate(
            total[None], level.shape[1:], mode="trilinear", align_corners=True
        )
        total = finer[0] + level
    return total


def _asymmetry(left: Tensor, right: Tensor) -> Tensor:
    """How far partners are from being mirror images. Straddling the midline counts most."""
    z, y, _ = (left - right).T
    middle = (left + right) / 2
    aside = middle[:, 2] - _tensor(midline_x(middle[:, 1].detach().numpy()))
    return (z**2 + y**2 + 12 * aside**2).mean()


def _bending(field: Tensor) -> Tensor:
    slopes = [field.diff(dim=axis) for axis in (1, 2, 3)]
    pairs = [(a, b) for a in range(3) for b in range(a, 3)]
    squares = [(1 + (a != b)) * slopes[a].diff(dim=b + 1).square().mean() for a, b in pairs]
    stretch = sum(slope.square().mean() for slope in slopes)
    return (_BENDING_WEIGHT * sum(squares) + _STRETCH_WEIGHT * stretch) / NODES.spacing[0] ** 2


def _determinants(field: Tensor, corner: tuple[int, ...]) -> Tensor:
    edges = []
    for axis in range(3):
        cut = [slice(1, None) if c else slice(-1) for c in corner]
        cut[axis] = slice(None)
        edge = field.diff(dim=axis + 1)[:, *cut] / NODES.spacing[axis]
        edges.append(edge + torch.eye(3)[axis].view(3, 1, 1, 1))
    return (edges[0] * torch.linalg.cross(edges[1], edges[2], dim=0)).sum(dim=0)


def _volume_change(field: Tensor) -> Tensor:
    """A mild cost on any change of volume, and a steep one on a cell that is about to fold."""
    volumes = torch.stack([_determinants(field, (c, c, c)) for c in (0, 1)])
    squeezed = (_LEAST_VOLUME - volumes).relu()
    return _VOLUME_WEIGHT * ((volumes - 1).square().mean() + 3000 * squeezed.square().mean())
