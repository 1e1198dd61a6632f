"""Shrink a raw channel and bring its intensities to a common scale."""

from functools import reduce

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume

_SLAB_VOXELS = 2_000_000
_QUANTILE_SAMPLES = 200_000
_TOE = 0.1


def shrink(volume: Volume, spacing: float, device: torch.device) -> Image:
    """The first channel with its planes binned to at most `spacing` µm, in one pass."""
    data, grid = volume.data[0], volume.grid
    factors = np.clip(np.divide(spacing, grid.spacing).astype(int), 1, grid.shape)
    shape = np.floor_divide(grid.shape, factors)
    depth, height, width = factors.tolist()
    planes = depth * max(1, _SLAB_VOXELS // (depth * data[0].size))
    whole = data[: shape[0] * depth, : shape[1] * height]

    def binned(start: int) -> Tensor:
        slab = whole[start : start + planes]
        if data.dtype.kind == "f":
            slab = np.nan_to_num(slab.astype(np.float32), False, 0.0, 0.0, 0.0)
        # Whole rows are added first, and as narrow integers where those can hold the sum.
        narrow = data.dtype in (bool, np.uint8) and depth * height <= 256
        rows = slab.reshape(-1, depth, shape[1], height, data.shape[2])
        sums = rows.sum(axis=(1, 3), dtype=np.uint16 if narrow else np.float32)
        bins = as_tensor(sums, device).unfold(2, width, width).unbind(-1)
        return reduce(torch.add, bins) / (depth * height * width)

    values = torch.cat(in_parallel(binned, range(0, len(whole), planes)))[None]
    origin = grid.to_world((factors - 1) / 2)
    return Image(values, Grid(shape, factors * grid.spacing, origin, grid.direction))


def smoothed(image: Image, spacing: ArrayLike, sigma: ArrayLike) -> Image:
    """On a grid no finer than `spacing`, blurred so that its whole blur is about `sigma` µm."""
    grid = image.grid
    shape = np.clip(np.round(grid.extent / np.asarray(spacing)), 1, grid.shape)
    return image.regridded(grid.resized(shape), further_blur(grid, sigma))


def further_blur(grid: Grid, sigma: ArrayLike) -> np.ndarray:
    """What to add to the blur that an image has from its voxels' size, to reach `sigma`."""
    return np.sqrt(np.maximum(np.square(np.asarray(sigma)) - np.square(grid.spacing) / 8, 0))


def normalise(image: Image, spacing: float, name: str) -> Image:
    """Put the background at 0 and the brightest tissue at 1, judged at `spacing` µm."""
    values = smoothed(image, spacing, spacing / 2).values.flatten()
    values = values[:: max(1, len(values) // _QUANTILE_SAMPLES) | 1]
    lowest, highest = (float(x) for x in torch.aminmax(image.values))
    if highest - lowest <= 1e-6 * max(abs(highest), abs(lowest)):
        raise UnusableStack(
            f"{name} is empty: its reference channel holds no signal. "
            "Check the file, or choose another channel with `channel`."
        )
    background = _background(values)
    above = values[values > background]
    top = highest
    if len(above):
        # The mean lies between the dark majority and the tissue, whatever their shares.
        top = float(above[above >= above.mean().clamp(max=above.max())].quantile(0.99))
    span = top - background if top > background else highest - lowest
    return Image((image.values - background).div_(span).clamp_(-0.05, 1.5), image.grid)


def compress(values: Tensor) -> Tensor:
    """A square root with a finite slope at zero: dim cortex counts, but noise stays small."""
    return values.clamp(min=0).add_(_TOE**2).sqrt_().sub_(_TOE)


def _background(values: Tensor) -> float:
    """The detector's offset: the level of the darkest part of the stack."""
    lit = values[values != 0]
    if len(lit) > 100:
        # A stack that was turned or stitched is padded with zeros that lie below the offset.
        low, high, top = lit.quantile(lit.new_tensor([0.15, 0.35, 0.999])).tolist()
        if high - low < min(0.02 * (top - low), 0.25 * low):
            return (low + high) / 2
    return float(values.quantile(0.2))
