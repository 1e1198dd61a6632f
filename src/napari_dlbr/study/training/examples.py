"""Pairs to learn from, and the random views of them that a step sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, map_points
from napari_dlbr.core.grid import Grid, apply_affine, make_affine
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.common_grid import paper_fixed
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.deform.default import NETWORK_LEVEL

_SHIFT = 0.006
"""The spread of an augmenting shift, as a share of the template's length."""
_STRAIN = 0.015
_MOST_NOISE = 0.12
"""At full intensity. It stands in for the shot noise that an augmenting shift smooths away."""


@dataclass(frozen=True, eq=False)
class Example:
    """A specimen on any grid, its pre-alignment, and the template on the network's grid.

    A step reads only the part of `moving` that it sees, so that may be mapped from a file.
    """

    moving: Volume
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
    example: Example,
    crop: tuple[int, ...] | None,
    rng: np.random.Generator,
    *,
    augment: bool,
    for_default: bool = False,
) -> View:
    """Return a random crop of an example.

    Only the default method's network gets flipped views, because it serves any template. The
    others learn theirs by heart, and get noise, because their images are not smoothed.
    """
    grid, device = _random_crop(example, crop, rng), example.fixed.device
    affine = example.affine
    if augment:
        linear = np.eye(3) + rng.normal(0, _STRAIN, (3, 3)) * [[0.3], [1], [1]]
        shift = rng.normal(0, _SHIFT * example.fixed.grid.extent.max(), 3) * (0.6, 1, 1)
        affine = affine @ make_affine(linear, grid.centre - linear @ grid.centre + shift)
    start = np.round(example.fixed.grid.to_index(grid.origin)).astype(int)
    fixed = example.fixed.values[:, *map(slice, start, start + grid.shape)]
    pair = torch.cat([_pulled(example.moving, grid, affine, device), fixed])

    nodes = grid.resized(np.floor_divide(grid.shape, 2))
    tissue = example.target.tissue.regridded(nodes).values
    # Nothing in the images tells the map far from the tissue, so it counts for little.
    weight = tissue + 0.1 * blur(tissue, 1.0) + 0.002
    truth = None if example.truth is None else _in_voxels(example.truth, affine, nodes, device)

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
    return View(pair, grid, truth, weight[0])


def _pulled(moving: Volume, grid: Grid, affine: np.ndarray, device: torch.device) -> Tensor:
    """The moving image on `grid`, from no more of it than that reaches."""
    reach = moving.grid.to_index(apply_affine(affine, grid.corners()))
    start = np.clip(np.floor(reach.min(axis=0)), 0, np.subtract(moving.grid.shape, 1)).astype(int)
    stop = np.clip(np.ceil(reach.max(axis=0)) + 1, start + 1, moving.grid.shape).astype(int)
    part = torch.from_numpy(np.array(moving.data[:, *map(slice, start, stop)])).to(device).float()
    return Image(part, moving.grid.cropped(start, part.shape[1:])).pulled(grid, affine).values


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
