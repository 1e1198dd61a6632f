"""Pairs to learn from."""

from dataclasses import dataclass

import numpy as np
import torch

from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import map_points
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.transform import Transform
from napari_dlbr.fitting.common_grid import paper_fixed
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.deform.default import NETWORK_LEVEL


@dataclass(frozen=True, eq=False)
class Example:
    """A specimen on any grid, its pre-alignment, and the template on the network's grid.

    `moving` may hold 16-bit values, on the target's device or mapped from a file: a step reads
    only the part that it sees. `truth` is the displacement in µm that the pre-alignment leaves.
    """

    moving: Image
    affine: np.ndarray
    fixed: Image
    target: Target
    truth: Image | None = None


def fixed_image(target: Target, recipe: Recipe) -> Image:
    """The template as the recipe's network sees it."""
    if recipe.network == "default":
        return target.fixed(NETWORK_LEVEL)
    return Image.of_volume(target.cached(paper_fixed, recipe.shape), target.device)


def displacement_after(affine: np.ndarray, truth: Transform, device: torch.device) -> Image:
    """The field that makes `affine` into the true map."""
    if truth.field is None:
        whole = truth.template_grid
        nodes = whole.around(whole.centre, (2, 2, 2), whole.extent)
        field = Image(torch.zeros((3, *nodes.shape), device=device), nodes)
    else:
        field = Image.of_field(truth.field, device)
    points = grid_points(field.grid, device)
    landed = map_points(np.linalg.inv(affine) @ truth.affine, points + field.values.movedim(0, -1))
    return Image(landed.sub_(points).movedim(-1, 0).contiguous(), field.grid)
