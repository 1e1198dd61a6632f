"""A tensor together with its grid."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_dlbr.backend.filters import along_bands, bands, regrid_matrices
from napari_dlbr.backend.sampling import as_tensor, indices, look_up, map_points, within
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Field
from napari_dlbr.core.volume import Volume

_SLAB_VOXELS = 1_000_000


@dataclass(frozen=True, eq=False)
class Image:
    """Float32 values of shape (c, z, y, x): intensities, or the components of a field.

    `imaged`, (1, z, y, x), is the share of each voxel that holds data, or None where all do.
    """

    values: Tensor
    grid: Grid
    imaged: Tensor | None = None

    @classmethod
    def of_field(cls, field: Field, device: torch.device) -> "Image":
        return cls(as_tensor(field.vectors, device), field.grid)

    @classmethod
    def of_volume(cls, volume: Volume, device: torch.device) -> "Image":
        """On the CPU, a float32 volume's memory is shared."""
        values = np.ascontiguousarray(volume.data, dtype=np.float32)
        return cls(torch.from_numpy(values).to(device), volume.grid)

    def to_field(self) -> Field:
        return Field(self.values.contiguous().cpu().numpy(), self.grid)

    @property
    def device(self) -> torch.device:
        return self.values.device

    def regridded(self, grid: Grid, sigma: ArrayLike = 0.0) -> "Image":
        """On another grid with the same axes, after a blur of `sigma` µm.

        Only imaged voxels are averaged, so a gap does not darken its neighbours.
        """
        axes = list(map(bands, regrid_matrices(self.grid, grid, self.device, sigma)))
        if self.imaged is None:
            return Image(along_bands(self.values, axes), grid)
        imaged = along_bands(self.imaged, axes)
        values = along_bands(self.values * self.imaged, axes)
        return Image(values.div_(imaged.clamp(min=1e-3)), grid, imaged)

    def restricted(self, imaged: Tensor) -> "Image":
        """The same image, with less of it counting as imaged."""
        kept = imaged.float() if self.imaged is None else self.imaged * imaged
        return Image(self.values, self.grid, kept)

    def at(self, points: Tensor, matrix: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Values at (..., 3) points in µm, sent through `matrix` first; and which are imaged.

        A stack of matrices, (n, 4, 4), gives n sets of values.
        """
        to_index = np.linalg.inv(self.grid.matrix)
        maps = to_index if matrix is None else to_index @ matrix
        rows = as_tensor(np.moveaxis(maps, -2, 0)[:3], self.device).view(-1, 4)
        flat = (rows[:, :3] @ points.reshape(-1, 3).T).add_(rows[:, 3:])
        index = flat.view(3, *maps.shape[:-2], *points.shape[:-1])
        inside = within(index, self.grid.shape)
        if self.imaged is not None:
            inside &= look_up(self.imaged, index)[0] > 0.5
        return look_up(self.values, index), inside

    def pulled(self, grid: Grid, affine: np.ndarray) -> "Image":
        """On any grid, through an affine from that grid's space to this one's. Zero outside."""
        values = self.values.new_empty((len(self.values), *grid.shape))
        planes = max(1, _SLAB_VOXELS // values[0, 0].numel())
        for number, slab in enumerate(values.split(planes, dim=1)):
            part = grid.cropped((number * planes, 0, 0), slab.shape[1:])
            samples, inside = self.at(indices(part.shape, self.device), affine @ part.matrix)
            torch.mul(samples, inside, out=slab)
        return Image(values, grid)


def grid_points(grid: Grid, device: torch.device) -> Tensor:
    """The centre of every voxel in µm, as (z, y, x, 3)."""
    return map_points(grid.matrix, indices(grid.shape, device))
