"""Everything that the fit derives from the template alone, worked out once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.normalise import (
    compress,
    further_blur,
    normalise,
    shrink,
    smoothed,
)

_BOX_VOXELS = 450_000
"""Voxels in the tissue's bounding box at the finest level: 4 µm for a larval CNS."""
_MARGIN_VOX = 5
_TISSUE_LEVEL = 0.03
BLUR_VOX = 0.5


@dataclass(frozen=True, eq=False)
class Target:
    """A template, ready to be fitted to.

    `box` is an isotropic grid around the tissue, the finest that the fit uses. Level n is
    that grid made n times coarser, for n of 1, 2, 4 or 8.
    """

    template: Template
    image: Image
    box: Grid
    tissue: Image
    """The share of each voxel of `box` that is tissue."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def cached[T, *Args](self, build: Callable[["Target", *Args], T], *args: *Args) -> T:
        """Return `build(self, *args)`, which is worked out once and lives as long as the target."""
        with self._cache.setdefault((Lock, build, args), Lock()):
            if (build, args) not in self._cache:
                self._cache[build, args] = build(self, *args)
        return self._cache[build, args]

    @property
    def spacing(self) -> float:
        return self.box.spacing[0]

    @property
    def length(self) -> float:
        """The longest side of the tissue's bounding box, near enough."""
        return float(self.box.extent.max() - 2 * _MARGIN_VOX * self.spacing)

    @property
    def device(self) -> torch.device:
        return self.image.device

    def grid(self, level: int) -> Grid:
        return self.box.resized(np.floor_divide(self.box.shape, level))

    def fixed(self, level: int, blur_vox: float = BLUR_VOX) -> Image:
        """The template at a level, as the fit compares it."""
        return self.cached(_fixed, level, blur_vox)

    def moving(
        self, specimen: Image, affine: np.ndarray, level: int, blur_vox: float = BLUR_VOX
    ) -> Image:
        """A normalised specimen on its own axes, blurred to match `fixed` once it is mapped."""
        spacing = level * self.spacing * specimen.grid.stretch(affine)
        image = smoothed(specimen, spacing / 2, blur_vox * spacing)
        return replace(image, values=compress(image.values))

    def reduce(
        self, channel: Volume, mask: Volume | None = None, affine: np.ndarray | None = None
    ) -> Image:
        """A raw channel, shrunk and normalised: all that the fit ever sees of it.

        What `mask` leaves out counts as unimaged. A brain that `affine` shows to be small is
        shrunk less.
        """
        spacing = self.spacing * (1 if affine is None else self.fineness(affine))
        shrunk = shrink(channel, spacing / 2, self.device)
        if mask is not None:
            kept = shrink(mask, spacing / 2, self.device).pulled(shrunk.grid, np.eye(4))
            shrunk = shrunk.restricted(kept.values > 0.5)
        return normalise(shrunk, spacing, channel.name)

    def fineness(self, affine: np.ndarray) -> float:
        """1, or for a brain of under two thirds of the template's size, as much less."""
        return min(1.0, 1.5 * float(np.linalg.svd(affine[:3, :3], compute_uv=False)[1]))

    def tissue_at(self, level: int) -> Tensor:
        """A (z, y, x) mask of the tissue."""
        return self.tissue.regridded(self.grid(level)).values[0] > 0.5

    def cover(self, field: Image) -> Image:
        """The same field, with its border repeated until its grid covers the whole template."""
        corners = field.grid.to_index(self.template.volume.grid.corners())
        start = np.minimum(np.floor(corners.min(axis=0)), 0)
        stop = np.maximum(np.ceil(corners.max(axis=0)) + 1, field.grid.shape)
        return field.regridded(field.grid.cropped(start, (stop - start).tolist()))

    def tissue_points(self, level: int) -> Tensor:
        return grid_points(self.grid(level), self.device)[self.tissue_at(level)]


def prepare_target(template: Template, device: torch.device) -> Target:
    grid = template.volume.grid
    spacing = fitting_spacing(grid.extent, grid)
    image = normalise(shrink(template.volume, spacing / 3, device), spacing, template.name)
    image = Image(image.values, image.grid)  # what a template lacks is dark
    rough = smoothed(image, spacing, spacing / 2)
    if template.mask is None:
        tissue = Image((rough.values > _TISSUE_LEVEL).float(), rough.grid)
    else:
        mask = Volume(template.mask.data.astype(bool, copy=False), template.mask.grid)
        tissue = shrink(mask, spacing / 2, device).pulled(rough.grid, np.eye(4))

    # Blurring first keeps a speck from widening the box.
    solid = blur(tissue.values[0], 1.0)
    occupied = (solid >= solid.max() / 2).nonzero().cpu().numpy()
    low, high = occupied.min(axis=0), occupied.max(axis=0)
    extent = (high - low + 1) * rough.grid.spacing
    spacing = fitting_spacing(extent, grid)
    shape = 8 * np.ceil((extent / spacing + 2 * _MARGIN_VOX) / 8)
    box = grid.around(rough.grid.to_world((low + high) / 2), shape, spacing)
    return Target(template, image, box, tissue.pulled(box, np.eye(4)))


def _fixed(target: Target, level: int, blur_vox: float) -> Image:
    sigma = further_blur(target.image.grid, blur_vox * level * target.spacing)
    image = target.image.regridded(target.grid(level), sigma)
    return Image(compress(image.values), image.grid)


def fitting_spacing(extent: np.ndarray, grid: Grid) -> float:
    """The voxel size at which to fit something of this extent, no finer than its image."""
    return float(max((np.prod(extent) / _BOX_VOXELS) ** (1 / 3), min(grid.spacing)))
