"""What a fitted stack shows of how it was scanned: its blur and fading in depth, and its pages."""

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.core.spool import thinned
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.normalise import expand, further_blur
from napari_dlbr.fitting.target import Target

_BLURS_VOX = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0)
_ERROR_PER_STEP, _ERROR_PER_BLUR = 0.27, 0.7
_BRIGHT = 0.2
_LEAST_VOXELS = 200


def depth_error(target: Target, specimen: Image, affine: np.ndarray, axis: int) -> float:
    """The error, in the template's µm, to expect from slices that are far apart or blurred.

    `axis` is the template's that runs most nearly across the slices.
    """
    size = float(specimen.grid.stretch(affine)[1:].mean())
    step = specimen.grid.spacing[0] / size
    spacing = 2 * target.spacing
    grid = specimen.grid.respaced(size * spacing)
    scan = specimen.regridded(grid, further_blur(specimen.grid, size * spacing / 2)).values[0]
    # The blur is that which makes the template as soft as the scan.
    fixed = expand(target.fixed(2).values[0]).movedim(axis, 0)
    curve = np.maximum.accumulate([_softness(blur(fixed, (n, 0, 0))) for n in _BLURS_VOX])
    width = spacing * float(np.interp(_softness(scan), curve, _BLURS_VOX))
    return max(_ERROR_PER_STEP * step, _ERROR_PER_BLUR * width)


def _softness(values: Tensor) -> float:
    """How much smoother an image is across its slices than within them, whatever its contrast."""
    if min(values.shape) < 5:
        return -np.inf
    values = blur(values, (0, 0.7, 0.7))  # against noise
    z, y, x = (float(values.diff(2, dim=axis).square().mean()) + 1e-12 for axis in range(3))
    return float(np.log((y + x) / z))


def depth_gain(target: Target, moved: Image, there: Tensor, depths: Tensor, axis: int) -> float:
    """The factor by which the scan brightens from the least of the `depths` to the greatest.

    Only voxels above one another are compared, each with the template's brightness there. So
    a part that is dim as a whole, as cords often are, does not count as fading.
    """
    fixed = target.fixed(2).values[0]
    weight = (there & (fixed > _BRIGHT)).float()
    if weight.sum() < _LEAST_VOXELS:
        return 1.0
    scan, template = (expand(each).clamp(min=0.005).log() for each in (moved.values[0], fixed))
    terms = torch.stack([scan, template, depths])
    counts = weight.sum(dim=axis, keepdim=True).clamp(min=1)
    terms = (terms - (terms * weight).sum(dim=axis + 1, keepdim=True) / counts) * weight
    products = (terms.flatten(1) @ terms.flatten(1).T).cpu().numpy().astype(float)
    slope = np.linalg.lstsq(products[1:, 1:], products[1:, 0])[0][1]
    top, bottom = depths[weight > 0].quantile(depths.new_tensor([0.02, 0.98])).tolist()
    return float(np.exp(np.clip(slope * (bottom - top), -9, 9)))


def interleaved_channels(channel: Volume) -> int:
    """1, or how many channels take turns in the slices, which then resemble later ones more."""
    depth, height, width = channel.grid.shape
    if depth < 12:
        return 1
    step = max(1, round((height * width / 4000) ** 0.5))
    slices = np.nan_to_num(thinned(channel.data[0], step).astype(np.float32), posinf=0, neginf=0)
    gaps = [float(np.square(slices[lag:] - slices[:-lag]).mean()) for lag in range(1, 5)]
    return int(np.argmin(gaps)) + 1 if min(gaps) < 0.7 * gaps[0] else 1
