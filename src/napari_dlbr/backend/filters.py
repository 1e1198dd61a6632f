"""Separable filters as matrix products, which are quick on CPU and GPU alike."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid

_BAND_ROWS = 32

Band = tuple[slice, slice, Tensor]
"""Some rows of a matrix, the columns in which they are not zero, and that block."""


def along_axes(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply the last three axes of `values` by one (new, old) matrix each."""
    along_z, along_y, along_x = matrices

    def in_plane(x: Tensor) -> Tensor:
        return along_y @ (x @ along_x.T)

    def across(x: Tensor) -> Tensor:
        return (along_z @ x.flatten(-2)).unflatten(-1, x.shape[-2:])

    # The in-plane products cost most, so they get the fewer planes.
    grows = along_z.shape[0] > along_z.shape[1]
    return across(in_plane(values)) if grows else in_plane(across(values))


def bands(matrix: Tensor, rows: int = _BAND_ROWS) -> list[Band]:
    """A matrix whose entries lie near its diagonal, cut into blocks of so many rows."""
    used, pieces = (matrix != 0).cpu().numpy(), []
    for start in range(0, len(matrix), rows):
        first, last = np.flatnonzero(used[start : start + rows].any(axis=0))[[0, -1]].tolist()
        block = slice(start, min(start + rows, len(matrix))), slice(first, last + 1)
        pieces.append((*block, matrix[block].contiguous()))
    return pieces


def along_bands(values: Tensor, axes: Sequence[Sequence[Band]]) -> Tensor:
    """`along_axes` for (c, z, y, x) with long axes, skipping the zeros. It gives no gradient."""
    # The axis that shrinks most goes first, which leaves the least for the others.
    for axis in sorted((1, 2, 3), key=lambda axis: axes[axis - 1][-1][0].stop / values.shape[axis]):
        pieces, before, after = axes[axis - 1], values.shape[:axis], values.shape[axis + 1 :]
        old = values.reshape(before.numel(), values.shape[axis], after.numel())
        new = values.new_empty((len(old), pieces[-1][0].stop, after.numel()))
        for rows, columns, block in pieces:
            if axis == 3:
                torch.mm(old[:, columns, 0], block.T, out=new[:, rows, 0])
            elif len(old) == 1:
                torch.mm(block, old[0, columns], out=new[0, rows])
            else:
                new[:, rows] = block @ old[:, columns]
        values = new.view(*before, -1, *after)
    return values


def linear_weights(positions: np.ndarray, size: int) -> np.ndarray:
    """Rows that interpolate an axis of `size` samples. The end values repeat outside."""
    distance = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
    return np.maximum(1 - distance, 0)


@lru_cache(maxsize=64)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    """Rows that blur an axis, and keep a constant constant at its ends."""
    distance = np.arange(size) / max(sigma, 1e-3)
    # Cutting off the tails also keeps out denormal numbers, which are very slow.
    by_distance = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance < 4)
    weights = by_distance[np.abs(np.arange(size)[:, None] - np.arange(size))]
    return as_tensor(weights / weights.sum(axis=1, keepdims=True), device)


def blur(values: Tensor, sigma_vox: ArrayLike) -> Tensor:
    """A Gaussian blur of the last three axes."""
    axes = zip(values.shape[-3:], np.broadcast_to(sigma_vox, 3), strict=True)
    return along_axes(values, [_gaussian(n, float(sigma), values.device) for n, sigma in axes])


def axis_positions(source: Grid, target: Grid) -> list[np.ndarray]:
    """For two grids with the same axes: the source index of each target index, axis by axis."""
    start = source.to_index(target.origin)
    step = np.divide(target.spacing, source.spacing)
    return [start[axis] + step[axis] * np.arange(target.shape[axis]) for axis in range(3)]


def regrid_matrices(
    source: Grid, target: Grid, device: torch.device, sigma: ArrayLike = 0.0
) -> list[Tensor]:
    """Matrices for `along_axes` that blur by `sigma` µm and interpolate onto `target`."""
    matrices = []
    sigmas = np.divide(sigma, source.spacing)
    for positions, size, width in zip(
        axis_positions(source, target), source.shape, sigmas, strict=True
    ):
        weights = as_tensor(linear_weights(positions, size), device)
        # Not in NumPy: after a large product its threads spin, and take the cores from torch's.
        matrices.append(weights @ _gaussian(size, width, device) if width > 0.2 else weights)
    return matrices
