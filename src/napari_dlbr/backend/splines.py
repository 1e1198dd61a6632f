"""Cubic B-spline interpolation."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from napari_dlbr.backend.devices import DEVICES
from napari_dlbr.backend.filters import Band, along_bands, bands
from napari_dlbr.backend.sampling import as_tensor

REACH = 10
"""The prefilter decays by 0.27 a voxel, so this far out it is below 16 bits."""

BASIS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row n holds what the n-th power of the offset adds to the weights of the four neighbours."""


def look_up_cubic(values: Tensor, index: Tensor) -> Tensor:
    """Sample (c, z, y, x) at (3, ...) indices, and return (c, ...). The border repeats.

    A voxel's four neighbours along x, in every channel, are laid side by side in a table.
    `embedding_bag` then adds up sixteen of its rows, where a sampler would fetch each number.
    """
    device, channels = values.device, len(values)
    places = index.reshape(3, -1).clamp(min=0)
    places.clamp_(max=as_tensor(values.shape[1:], device)[:, None] - 1)
    cells = places.floor()
    low, high = cells.amin(dim=1).int().tolist(), cells.amax(dim=1).int().tolist()
    prefilters = map(_prefilter, values.shape[1:], low, high, [device] * 3)
    coefficients = along_bands(values, list(prefilters))
    table = coefficients.movedim(0, -1).flatten().unfold(0, 4 * channels, channels).contiguous()

    plane, row, _ = coefficients.stride()[1:]
    z, y, x = (cell.int().sub_(start) for cell, start in zip(cells, low, strict=True))
    corners = x.add_(y, alpha=row).add_(z, alpha=plane)
    steps = torch.arange(4, dtype=torch.int32, device=device)
    square = (plane * steps[:, None] + row * steps).flatten()
    across = as_tensor(np.kron(BASIS, BASIS), device)
    along = as_tensor(np.kron(BASIS, np.eye(channels)), device)

    def piece(corner: Tensor, offset: Tensor) -> Tensor:
        squared = offset * offset
        z, y, x = torch.stack([torch.ones_like(offset), offset, squared, squared * offset], dim=1)
        weights = (z[:, None] * y).flatten(0, 1).T @ across
        lines = embedding_bag(
            corner[:, None] + square, table, mode="sum", per_sample_weights=weights
        )
        return (along @ lines.T).view(4, channels, -1).mul_(x[:, None]).sum(dim=0)

    count = DEVICES[device.type].spline_points
    pieces = map(piece, corners.split(count), places.sub_(cells).split(count, dim=1))
    return torch.cat(list(pieces), dim=1).view(channels, *index.shape[1:])


@lru_cache(maxsize=1024)
def _prefilter(size: int, low: int, high: int, device: torch.device) -> list[Band]:
    """Make the matrix from an axis's samples to the coefficients of cells `low` to `high`."""
    from scipy.ndimage import spline_filter1d  # slow to import, and seldom needed

    matrix = spline_filter1d(np.eye(size), axis=0, mode="reflect")
    rows = np.pad(matrix, ((1, 2), (0, 0)), mode="symmetric")[low : high + 4]
    return bands(as_tensor(rows * (np.abs(rows) > 1e-7), device))
