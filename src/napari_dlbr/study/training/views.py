"""The random view of an example that a step sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.devices import CPU, DEVICES
from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, map_points
from napari_dlbr.core.grid import Grid, apply_affine, make_affine
from napari_dlbr.fitting.target import Target
from napari_dlbr.study.training.examples import Example

_SHIFT = 0.006
"""The spread of an augmenting shift, as a share of the template's length.

A view that is deformed afresh needs only half of it.
"""
_STRAIN = 0.015
_MOST_NOISE = 0.16
"""At full intensity. It stands in for the shot noise that an augmenting shift smooths away."""
_MOST_MIXING = np.pi / 4
_INVERSION_STEPS = 4


@dataclass(frozen=True, eq=False)
class View:
    """One step's (2, z, y, x) pair; and at half size, the truth in voxels and its weight."""

    pair: Tensor
    grid: Grid
    truth: Tensor | None
    weight: Tensor


def random_view(
    example: Example,
    crop: tuple[int, ...] | None,
    rng: np.random.Generator,
    *,
    augment: bool,
    for_default: bool = False,
    other: Example | None = None,
) -> View:
    """Return a random crop of an example, deformed afresh with the help of an `other` one.

    Only the default method's network gets flipped views, because it serves any template. The
    others learn theirs by heart, and get noise, because their images are not smoothed.
    """
    grid, device = _random_crop(example, crop, rng), example.fixed.device
    jitter, warp = np.eye(4), None
    if augment:
        warp = None if other is None else _fresh_warp(example, other, rng)
        linear = np.eye(3) + rng.normal(0, _STRAIN, (3, 3)) * [[0.3], [1], [1]]
        spread = _SHIFT * example.fixed.grid.extent.max() / (1 if warp is None else 2)
        shift = rng.normal(0, spread, 3) * (0.6, 1, 1)
        jitter = make_affine(linear, grid.centre - linear @ grid.centre + shift)
    start = np.round(example.fixed.grid.to_index(grid.origin)).astype(int)
    fixed = example.fixed.values[:, *map(slice, start, start + grid.shape)]
    pair = torch.cat([_pulled(example.moving, grid, example.affine @ jitter, warp, device), fixed])

    nodes = grid.resized(np.floor_divide(grid.shape, 2))
    points = grid_points(nodes, device)
    tissue = example.target.tissue.at(points)[0]
    # Nothing in the images tells the map far from the tissue, so it counts for little.
    weight, truth = tissue + 0.1 * blur(tissue, 1.0) + 0.002, None
    if example.truth is not None:
        landed = map_points(np.linalg.inv(jitter), points + _vectors(example.truth, points))
        if warp is not None:
            landed, miss = _undone(warp, landed)
            weight = weight * (miss < min(nodes.spacing) / 2)
        truth = map_points(np.linalg.inv(nodes.matrix) * [1, 1, 1, 0], landed - points).movedim(
            -1, 0
        )

    if augment:
        gamma, gain = np.exp(rng.normal(0, 0.1, 2))
        pair[0].clamp_(min=0).pow_(gamma).mul_(gain)
    if augment and not for_default:
        seeded = torch.Generator(device).manual_seed(int(rng.integers(2**31)))
        noise = torch.randn(grid.shape, generator=seeded, device=device)
        pair[0].addcmul_(noise, pair[0].sqrt(), value=rng.uniform(0, _MOST_NOISE)).clamp_(min=0)
    if augment and for_default:
        flips = rng.random(3) < 0.5
        axes = (1 + np.flatnonzero(flips)).tolist()
        pair, weight = pair.flip(axes), weight.flip(axes)
        if truth is not None:
            truth = truth.flip(axes) * as_tensor(1 - 2 * flips, device).view(3, 1, 1, 1)
    return View(pair, grid, truth, weight[0].clamp_(min=1e-6))


def _fresh_warp(example: Example, other: Example, rng: np.random.Generator) -> Image | None:
    """A warp after which the example's displacement is about cos θ of its own and sin θ of the
    other's. So every step sees a new deformation, of the kind and the size that the data have."""
    own, theirs = example.truth, other.truth
    if own is None or theirs is None or own.grid != theirs.grid:
        return None
    angle = rng.uniform(-_MOST_MIXING, _MOST_MIXING)
    return Image((1 - np.cos(angle)) * own.values - np.sin(angle) * theirs.values, own.grid)


def _undone(warp: Image, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The points that a warp takes to those `wanted`, and by how many µm they may still miss."""
    points = before = wanted
    for _ in range(_INVERSION_STEPS):
        points, before = wanted - _vectors(warp, points), points
    return points, (points - before).norm(dim=-1)


def _vectors(field: Image, points: Tensor) -> Tensor:
    return field.at(points)[0].movedim(0, -1)


def _pulled(
    moving: Image, grid: Grid, affine: np.ndarray, warp: Image | None, device: torch.device
) -> Tensor:
    """The moving image on `grid`, through the warp and then the affine."""
    values = torch.empty((1, *grid.shape), device=device)
    planes = max(1, DEVICES[device.type].network_voxels // values[0, 0].numel())
    for number, slab in enumerate(values.split(planes, dim=1)):
        points = grid_points(grid.cropped((number * planes, 0, 0), slab.shape[1:]), device)
        if warp is not None:
            points += _vectors(warp, points)
        part = _reached(moving, points, affine) if moving.device == CPU else moving
        torch.mul(*Image(part.values.to(device).float(), part.grid).at(points, affine), out=slab)
    return values


def _reached(moving: Image, points: Tensor, affine: np.ndarray) -> Image:
    """No more of an image than some points reach through an affine."""
    ends = torch.stack([torch.stack(axis.aminmax()) for axis in points.unbind(-1)]).cpu().numpy()
    corners = np.stack(np.meshgrid(*ends), axis=-1).reshape(-1, 3)
    reach, shape = moving.grid.to_index(apply_affine(affine, corners)), moving.grid.shape
    start = np.clip(np.floor(reach.min(axis=0)), 0, np.subtract(shape, 1)).astype(int)
    stop = np.clip(np.ceil(reach.max(axis=0)) + 1, start + 1, shape).astype(int)
    part = moving.values[:, *map(slice, start, stop)]
    return Image(part, moving.grid.cropped(start, part.shape[1:]))


def _random_crop(example: Example, crop: tuple[int, ...] | None, rng: np.random.Generator) -> Grid:
    """The whole grid, or a part of it around a point of the tissue; of even size either way."""
    grid = example.fixed.grid
    shape = np.minimum(crop or grid.shape, grid.shape) // 2 * 2
    centre = rng.choice(example.target.cached(_tissue_points))
    start = np.clip(np.round(grid.to_index(centre) - shape / 2), 0, grid.shape - shape)
    return grid.cropped(start, shape.tolist())


def _tissue_points(target: Target) -> np.ndarray:
    return target.tissue_points(1).cpu().numpy()
