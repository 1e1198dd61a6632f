"""Losses on (c, z, y, x) tensors. The similarities are per voxel, so that pieces add up."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d

from napari_dlbr.backend.filters import along_axes


def squared_error(moved: Tensor, fixed: Tensor, windows: tuple[int, ...] = ()) -> Tensor:
    return (moved - fixed).square()


def local_correlation(moved: Tensor, fixed: Tensor, windows: tuple[int, ...] = (9,)) -> Tensor:
    """Minus the squared correlation in zero-padded cubic windows.

    Each further window is for images of half the size, and counts half as much.
    """
    window, *coarser = windows
    places = [torch.arange(n, device=moved.device) for n in moved.shape[1:]]
    boxes = [((i[:, None] - i).abs() <= window // 2).float() for i in places]
    products = torch.cat([moved, fixed, moved * moved, fixed * fixed, moved * fixed])
    m, f, mm, ff, mf = along_axes(products, boxes).split(1)
    count = window**3
    variances = (mm - m * m / count).clamp(min=0) * (ff - f * f / count).clamp(min=0)
    loss = -(mf - m * f / count).square() / (variances + 1e-5)
    if not coarser or min(moved.shape[1:]) < 3:
        return loss
    halves = (avg_pool3d(x, 3, 2, 1, count_include_pad=False) for x in (moved, fixed))
    return loss + local_correlation(next(halves), next(halves), tuple(coarser)).mean() / 2


def diffusion(field: Tensor) -> Tensor:
    """The mean squared forward difference, averaged over the three axes."""
    z, y, x = (field.diff(dim=axis).square().mean() for axis in (1, 2, 3))
    return (z + y + x) / 3
