"""Pieces that registration networks share. Fields are (3, z, y, x), in voxels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, pad
from torch.utils.checkpoint import checkpoint

from napari_dlbr.backend.filters import along_axes, regrid_matrices
from napari_dlbr.backend.sampling import as_tensor, indices, look_up, sample
from napari_dlbr.core.grid import Grid

SLOPE = 0.2
_DIFFERENCE_GAIN, _SUM_GAIN = 6, 3
_SQUARINGS = 7
_SMALL_INPUT = 20_480
_LARGE_FIELD = 1_000_000


class Conv(nn.Conv3d):
    """A 3 × 3 × 3 convolution that keeps the size of its input."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1, *, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        small = input[..., 0].numel() <= _SMALL_INPUT or self.in_channels <= 2
        if input.device.type != "cpu" or len(input) > 1 or not small:
            return super().forward(input)
        # For one small volume, or very few channels, PyTorch's kernel is many times slower than
        # the one that it uses for a batch of planes, so stack each plane's neighbours as channels.
        step, depth = self.dilation[0], input.shape[2]
        planes = pad(input[0].movedim(0, -1), (0, 0, 0, 0, 0, 0, step, step))
        stacked = torch.cat([planes[i * step : i * step + depth] for i in range(3)], dim=-1)
        kernel = self.weight.transpose(1, 2).flatten(1, 2)
        output = conv2d(stacked.movedim(-1, 1), kernel, self.bias, padding=step, dilation=step)
        return output.movedim(1, -1)[None].movedim(-1, 1)


def strided(inputs: int, outputs: int, *, bias: bool = True) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, stride=2, padding=1, bias=bias)


def instance_norm(channels: int) -> nn.Module:
    """As a group norm, which unlike `InstanceNorm3d` keeps the channels-last layout."""
    return nn.GroupNorm(channels, channels, affine=False)


def joined(coarse: Tensor, skip: Tensor) -> Tensor:
    """Double a feature map by repeating its voxels, and add the skip's channels."""
    return torch.cat([interpolate(coarse, scale_factor=2), skip], dim=1)


def conv_block(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    block = nn.Sequential(Conv(inputs, outputs, dilation), nn.LeakyReLU(SLOPE))
    initialise_after_he(block)
    return block


def initialise_after_he(*parts: nn.Module) -> None:
    """For convolutions that no norm follows. PyTorch's default shrinks the signal at every layer,
    and a deep network then learns nothing for hundreds of steps."""
    for layer in nn.ModuleList(parts).modules():
        if isinstance(layer, nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight, a=SLOPE)


def conditioned(pair: Tensor) -> Tensor:
    """The difference and sum of a (2, z, y, x) pair, as a channels-last batch of one.

    The first convolution could form these itself, so the model is the same. But the difference
    is small beside the images, and training finds it sooner when it is not.
    """
    moving, fixed = pair
    channels = [_DIFFERENCE_GAIN * (moving - fixed), _SUM_GAIN * (moving + fixed)]
    return torch.stack(channels, dim=-1).movedim(-1, 0)[None]


@torch.no_grad()
def start_conditioned(part: nn.Module) -> None:
    """Let a part that gets the plain pair start as if it got the `conditioned` one."""
    weight = next(layer for layer in part.modules() if isinstance(layer, nn.Conv3d)).weight
    difference, total = _DIFFERENCE_GAIN * weight[:, 0], _SUM_GAIN * weight[:, 1]
    weight[:, 0], weight[:, 1] = total + difference, total - difference


class FieldHead(Conv):
    """The last convolution. It starts near zero, and stays in 32 bits: it gives coordinates."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 3)
        nn.init.normal_(self.weight, std=1e-5)
        assert self.bias is not None
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


class Up(nn.Module):
    """Double trilinearly, add a skip, and apply two units of convolution, norm and activation."""

    def __init__(
        self, inputs: int, skip: int, outputs: int, unit: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__()
        self.units = nn.Sequential(unit(inputs + skip, outputs), unit(outputs, outputs))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        doubled = interpolate(coarse, scale_factor=2, mode="trilinear")
        return self.units(torch.cat([doubled, skip], dim=1))


def padded(values: Tensor, multiple: int) -> Tensor:
    """With zeros at the far end of the last three axes, until each is a multiple."""
    amounts = [amount for n in reversed(values.shape[-3:]) for amount in (0, -n % multiple)]
    return pad(values, amounts) if any(amounts) else values


def in_voxels(field: Tensor) -> Tensor:
    """From normalised units, in which the first and the last voxel of an axis lie 2 apart."""
    half = as_tensor([(n - 1) / 2 for n in field.shape[1:]], field.device)
    return field * half.view(3, 1, 1, 1)


def resized(field: Tensor, shape: Sequence[int]) -> Tensor:
    """The same displacement on a grid of the same extent and another shape."""
    grid = Grid(field.shape[1:], (1, 1, 1))
    if grid.shape == tuple(shape):
        return field
    target = grid.resized(shape)
    matrices = regrid_matrices(grid, target, field.device)
    return along_axes(field / as_tensor(target.spacing, field.device).view(3, 1, 1, 1), matrices)


def warp(values: Tensor, field: Tensor) -> Tensor:
    """(c, z, y, x) values at p + field(p). The border value repeats."""
    index = indices(field.shape[1:], field.device)
    if torch.is_grad_enabled() and (values.requires_grad or field.requires_grad):
        return sample(values, index + field.movedim(0, -1))
    return look_up(values, field + index.movedim(-1, 0))


def integrate(velocity: Tensor) -> Tensor:
    """The displacement of a stationary velocity, by scaling and squaring."""
    field = velocity / 2**_SQUARINGS
    for _ in range(_SQUARINGS):
        if field.requires_grad and field[0].numel() > _LARGE_FIELD:
            field = checkpoint(_squared, field, use_reentrant=False)
        else:
            field = _squared(field)
    return field


def _squared(field: Tensor) -> Tensor:
    return field + warp(field, field)
