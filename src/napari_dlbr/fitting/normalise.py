"""Shrink a raw channel and bring its intensities to a common scale."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.spool import release
from napari_dlbr.core.volume import Volume

SIGNAL = 0.12
"""A compressed value above this is tissue."""

_SLAB_VOXELS = 2_000_000
_QUANTILE_SAMPLES = 200_000
_TOE = 0.1
_LEAST_CONTRAST = 0.03
_LEAST_PADDING = 0.002
_PADDING_VOXELS = 1_500_000


def shrink(volume: Volume, spacing: float, device: torch.device) -> Image:
    """The first channel with its planes binned to at most `spacing` µm, in one pass.

    Voxels that were not scanned, or are not finite, are left out of their bins.
    """
    data, grid = volume.data[0], volume.grid
    factors = np.clip(np.divide(spacing, grid.spacing).astype(int), 1, grid.shape)
    shape = np.floor_divide(grid.shape, factors)
    depth, height, width = factors.tolist()
    planes = depth * max(1, _SLAB_VOXELS // (depth * data[0].size))
    scanned = None if volume.imaged is None else np.broadcast_to(volume.imaged, grid.shape)

    def means(slab: np.ndarray) -> Tensor:
        # Whole rows are added first, and as narrow integers where those can hold the sum.
        narrow = slab.dtype in (bool, np.uint8) and depth * height <= 256
        rows = slab.reshape(-1, depth, shape[1], height, data.shape[2])
        sums = rows.sum(axis=(1, 3), dtype=np.uint16 if narrow else np.float32)
        release(data)
        bins = as_tensor(sums, device).unfold(2, width, width).unbind(-1)
        return reduce(torch.add, bins) / (depth * height * width)

    def binned(start: int) -> tuple[Tensor, Tensor | None]:
        where = np.s_[start : min(start + planes, shape[0] * depth), : shape[1] * height]
        slab, known = data[where], None if scanned is None else scanned[where]
        if data.dtype.kind == "f":
            known = np.isfinite(slab) if known is None else np.isfinite(slab) & known
        if known is None or known.all():
            return means(slab), None
        share = means(known)
        return means(np.where(known, slab, slab.dtype.type(0))) / share.clamp(min=1e-6), share

    slabs = in_parallel(binned, range(0, shape[0] * depth, planes))
    values, imaged = torch.cat([slab for slab, _ in slabs])[None], None
    if any(share is not None for _, share in slabs):
        imaged = torch.cat([torch.ones_like(v) if s is None else s for v, s in slabs])[None]
    origin = grid.to_world((factors - 1) / 2)
    return Image(values, Grid(shape, factors * grid.spacing, origin, grid.direction), imaged)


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
    known = image.values if image.imaged is None else image.values[image.imaged > 0]
    lowest, highest = map(float, torch.aminmax(known)) if known.numel() else (0.0, 0.0)
    if highest - lowest <= 1e-6 * max(abs(highest), abs(lowest)):
        raise UnusableStack(
            f"{name} is empty: its reference channel holds no signal. "
            "Check the file, or choose another channel with `channel`."
        )
    image = without_padding(image, spacing)
    values = _sample(image, spacing)
    background = float(values.quantile(0.2))
    above = values[values > background]
    top = highest
    if len(above):
        # The mean lies between the dark majority and the tissue, whatever their shares.
        top = float(above[above >= above.mean().clamp(max=above.max())].quantile(0.99))
    span = top - background if top > background else highest - lowest
    return replace(image, values=(image.values - background).div_(span).clamp_(-0.05, 1.5))


def compress(values: Tensor) -> Tensor:
    """A square root with a finite slope at zero: dim cortex counts, but noise stays small."""
    return values.clamp(min=0).add_(_TOE**2).sqrt_().sub_(_TOE)


def expand(values: Tensor) -> Tensor:
    """The inverse of `compress`."""
    return (values + _TOE) ** 2 - _TOE**2


def detail(image: Image, sigma: ArrayLike) -> Image:
    """What is finer than `sigma` µm, with about the same contrast everywhere.

    Dim tissue then counts as much as bright, and a bright lump no more than its outline.
    """
    grid = image.grid
    fine = image.values - image.regridded(grid, sigma).values
    contrast = replace(image, values=fine**2).regridded(grid, 1.5 * np.asarray(sigma)).values
    return replace(image, values=fine / (contrast + _LEAST_CONTRAST**2).sqrt())


def near_signal(image: Image, sigma: ArrayLike) -> Tensor:
    """Where a compressed image has tissue within about `sigma` µm.

    Poses are compared only there, so tissue that was cut away counts against none of them.
    """
    return blur((image.values > SIGNAL).float(), np.divide(sigma, image.grid.spacing)) > 0.1


def without_padding(image: Image, spacing: float) -> Image:
    """Mark patches of zeros as unimaged, if the rest has a flat background well above zero.

    Turning, stitching and clearing around an outline all pad with zeros, below the detector's
    offset. Without such an offset, the zeros are the background itself.
    """
    # Most images are not padded, and every few rows and columns are enough to show that.
    step = max(1, round((image.values.numel() / _PADDING_VOXELS) ** 0.5))
    few = np.s_[:, :, ::step, ::step]
    values, imaged = image.values[few], None if image.imaged is None else image.imaged[few]
    sparse = Grid(values.shape[1:], np.multiply(image.grid.spacing, (1, step, step)))
    trimmed = _beside_zeros(Image(values.contiguous(), sparse, imaged))
    if trimmed is None:
        return image
    lit = _sample(trimmed, spacing)
    low, high, top = lit.quantile(lit.new_tensor([0.03, 0.12, 0.999])).tolist()
    flat = high - low < max(min(0.003 * (top - low), 0.1 * low), 0.03 * low)
    padded = flat and high - low < 0.05 * (top - low)
    return (padded and _beside_zeros(image)) or image


def _beside_zeros(image: Image) -> Image | None:
    """The image with its patches of zeros marked as unimaged, or None if it has none."""
    zero = image.values == 0
    if torch.count_nonzero(zero) < _LEAST_PADDING * zero.numel():
        return None
    solid = blur(zero.float(), (0, 1, 1)) > 0.999
    if not solid.any():
        return None
    # The bins at the padding's edge are partly padding.
    return image.restricted(~zero & (blur(solid.float(), (0.4, 2, 2)) < 0.01))


def _sample(image: Image, spacing: float) -> Tensor:
    """Values from all over what was imaged, with the noise averaged out."""
    small = smoothed(image, spacing, spacing / 2)
    values = small.values.flatten()
    if small.imaged is not None:
        values = values[small.imaged.flatten() >= small.imaged.max() / 2]
    return values[:: max(1, len(values) // _QUANTILE_SAMPLES) | 1]
