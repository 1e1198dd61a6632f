"""The one place that knows `grid_sample`'s normalised (x, y, z) coordinates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from napari_dlbr.core.grid import make_affine


def as_tensor(array: np.ndarray | Sequence[float], device: torch.device) -> Tensor:
    """A float32 copy of any array, whatever its type, byte order and strides."""
    array = np.asarray(array)
    # torch widens small integers several times as fast as NumPy, and a GPU is sent fewer bytes.
    kind = array.dtype if array.dtype in (np.uint8, np.uint16) else np.float32
    copy = torch.from_numpy(np.array(array, kind, order="C"))
    # CUDA stages pageable memory before it returns, so there is no need to wait for the GPU.
    return copy.to(device, non_blocking=device.type == "cuda").float()


def map_points(matrix: np.ndarray, points: Tensor) -> Tensor:
    """Send points of shape (..., 3) through a 4 × 4 matrix."""
    rows = as_tensor(matrix[:3], points.device)
    return torch.addmm(rows[:, 3], points.reshape(-1, 3), rows[:, :3].T).view(points.shape)


def sample(values: Tensor, index: Tensor) -> Tensor:
    """Trilinear samples of (c, z, y, x) at (..., 3) indices, as (c, ...). The border repeats."""
    size = np.array(values.shape[1:])
    to_unit = make_affine(np.diag(2 / size)[::-1], (1 / size - 1)[::-1])
    flat = map_points(to_unit, index).reshape(-1, 3)
    count = len(flat)
    # On a CPU, grid_sample has one thread for each item of the batch.
    parts = torch.get_num_threads() if values.device.type == "cpu" else 1
    if count % parts:
        flat = pad(flat, (0, 0, 0, -count % parts))
    batch = values.expand(parts, -1, -1, -1, -1)
    samples = _interpolate(batch, flat.view(parts, 1, 1, -1, 3))
    return samples.transpose(0, 1).reshape(len(values), -1)[:, :count].view(-1, *index.shape[:-1])


def look_up(values: Tensor, index: Tensor) -> Tensor:
    """`sample` at (3, ...) indices, where no gradient is needed.

    Only torch's 2D sampler uses a CPU's vector units. So the planes are laid end to end as one
    tall picture, which is sampled in two neighbouring planes. Its height costs precision: about
    0.001 of a voxel for every 10,000 rows.
    """
    channels, depth, height, width = values.shape
    rows, plane = max(depth - 1, 1) * height, height * width
    strides = plane * (depth > 1), depth * plane, width, 1
    pictures = values.contiguous().as_strided((2, channels, rows, width), strides)
    z, y, x = index.reshape(3, -1)
    z = z.clamp(0, depth - 1)
    below = z.floor().clamp_(max=max(depth - 2, 0))
    unit = values.new_empty((2, len(z)))
    torch.mul(x, 2 / width, out=unit[0]).add_(1 / width - 1)
    torch.clamp(y, 0, height - 1, out=unit[1]).add_(below, alpha=height)
    unit[1].mul_(2 / rows).add_(1 / rows - 1)
    lower, upper = _interpolate(pictures, unit.T.expand(2, 1, -1, 2))
    return lower.lerp_(upper, z.sub_(below)).view(channels, *index.shape[1:])


def within(index: Tensor, shape: Sequence[int]) -> Tensor:
    """Which of (3, ...) indices lie inside some voxel of an array."""
    z, y, x = ((i - (n - 1) / 2).abs_().sub_(n / 2) for i, n in zip(index, shape, strict=True))
    return z.clamp_(min=y).clamp_(min=x) <= 0


def indices(shape: Sequence[int], device: torch.device) -> Tensor:
    """The index of every voxel, as (z, y, x, 3)."""
    axes = [torch.arange(n, dtype=torch.float32, device=device) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


def _interpolate(values: Tensor, unit: Tensor) -> Tensor:
    return grid_sample(values, unit, padding_mode="border", align_corners=False)
