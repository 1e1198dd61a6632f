"""Pairs to learn from, and the random views of them that a step sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, map_points
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.transform import Transform
from napari_dlbr.fitting.common_grid import paper_fixed
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.deform.default import NETWORK_LEVEL

_SHIFT = 0.006
"""The spread of an augmenting shift, as a share of the template's length."""
_STRAIN = 0.015


@dataclass(frozen=True, eq=False)
class Example:
    """A specimen on any grid, its pre-alignment, and the template on the network's grid."""

    moving: Image
    affine: np.ndarray
    fixed: Image
    target: Target
    truth: Transform | None = None


@dataclass(frozen=True, eq=False)
class View:
    """One step's (2, z, y, x) pair; and at half size, the truth in voxels and its weight."""

    pair: Tensor
    grid: Grid
    truth: Tensor | None
    weight: Tensor


def fixed_image(target: Target, recipe: Recipe) -> Image:
    """The template as the recipe's network sees it."""
    if recipe.network == "default":
        return target.fixed(NETWORK_LEVEL)
    return Image.of_volume(target.cached(paper_fixed, recipe.shape), target.device)


def random_view(
    example: Example, crop: tuple[int, ...] | None, rng: np.random.Generator, *, augment: bool
) -> View:
    grid, device = _random_crop(example, crop, rng), example.fixed.device
    affine = example.affine
    if augment:
        linear = np.eye(3) + rng.normal(0, _STRAIN, (3, 3)) * [[0.3], [1], [1]]
        shift = rng.normal(0, _SHIFT * example.fixed.grid.extent.max(), 3) * (0.6, 1, 1)
        affine = affine @ make_affine(linear, grid.centre - linear @ grid.centre + shift)
    start = np.round(example.fixed.grid.to_index(grid.origin)).astype(int)
    fixed = example.fixed.values[:, *map(slice, start, start + grid.shape)]
    pair = torch.cat([example.moving.pulled(grid, affine).values, fixed])

    nodes = grid.resized(np.floor_divide(grid.shape, 2))
    tissue = example.target.tissue.regridded(nodes).values
    # Nothing in the images tells the map far from the tissue, so it counts for little.
    weight = tissue + 0.1 * blur(tissue, 1.0) + 0.002
    truth = None if example.truth is None else _in_voxels(example.truth, affine, nodes, device)

    if augment:
        gamma, gain = np.exp(rng.normal(0, 0.1, 2))
        pair[0].clamp_(min=0).pow_(gamma).mul_(gain)
        flips = rng.random(3) < 0.5
        axes = (1 + np.flatnonzero(flips)).tolist()
        pair, weight = pair.flip(axes), weight.flip(axes)
        if truth is not None:
            truth = truth.flip(axes) * as_tensor(1 - 2 * flips, device).view(3, 1, 1, 1)
    return View(pair, grid, truth, weight[0])


def _in_voxels(truth: Transform, affine: np.ndarray, nodes: Grid, device: torch.device) -> Tensor:
    """The displacement that is left of a true map after an affine."""
    points = landed = grid_points(nodes, device)
    if truth.field is not None:
        landed = points + Image.of_field(truth.field, device).regridded(nodes).values.movedim(0, -1)
    to_index = np.linalg.inv(nodes.matrix)
    landed = map_points(to_index @ np.linalg.inv(affine) @ truth.affine, landed)
    return landed.sub_(map_points(to_index, points)).movedim(-1, 0)


def _random_crop(example: Example, crop: tuple[int, ...] | None, rng: np.random.Generator) -> Grid:
    """The whole grid, or a part of it around a point of the tissue; of even size either way."""
    grid, tissue = example.fixed.grid, example.target.tissue
    shape = np.minimum(crop or grid.shape, grid.shape) // 2 * 2
    centre = tissue.grid.to_world(rng.choice((tissue.values[0] > 0.5).nonzero().cpu().numpy()))
    start = np.clip(np.round(grid.to_index(centre) - shape / 2), 0, grid.shape - shape)
    return grid.cropped(start, shape.tolist())
