"""The recursive deformable pyramid (Wang, Ni and Wang 2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network, Prediction, cropped
from napari_dlbr.networks.blocks import Conv, FieldHead, instance_norm, resized, strided, warp

_SLOPE = 0.1
_PASSES = (2, 2, 3, 1)


class Rdp(Network):
    """Each pass warps the moving features, and composes the field with a correction."""

    integrates = True

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            nn.ModuleList([_unit(Conv(1, 16)), *map(_Down, (16, 32, 64))]) for _ in range(2)
        )
        # From the same start, the two images' features can be compared at once.
        self.encoders[1].load_state_dict(self.encoders[0].state_dict())
        self.start = _fusion(256, 128)
        widths = ((384, 128), (192, 192), (96, 96), (48, 48))
        self.fusions = nn.ModuleList(_fusion(*n) for n in widths)
        self.heads = nn.ModuleList(FieldHead(outputs) for _, outputs in widths)
        self.ups = nn.ModuleList(
            _unit(nn.ConvTranspose3d(*n, 4, 2, 1)) for n in ((128, 64), (192, 32), (96, 16))
        )
        self.contexts = nn.ModuleList([nn.Identity(), _unit(Conv(192, 64)), _unit(Conv(96, 32))])

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        pyramids = []
        for encoder, image in zip(self.encoders, self.batched(pair).split(1, dim=1), strict=True):
            pyramids.append([image := block(image) for block in encoder.children()][::-1])
        field = pair.new_zeros((3, *pyramids[0][0].shape[2:]))
        fused = None
        for level, (moving, fixed) in enumerate(zip(*pyramids, strict=True)):
            progress("network", level / len(_PASSES))
            for number in range(_PASSES[level]):
                with torch.autocast(pair.device.type, enabled=False):
                    field = resized(field, fixed.shape[2:])
                    inputs = [fixed, warp(moving[0].float(), field)[None].to(fixed)]
                if fused is not None:
                    inputs.append((self.contexts[level] if number else self.ups[level - 1])(fused))
                joined = torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last_3d)
                fused = (self.start if fused is None else self.fusions[level])(joined)
                change = self.predicted(self.heads[level](fused)[0], fixed.shape[2:], 1).field
                with torch.autocast(pair.device.type, enabled=False):
                    field = change + warp(field, change)
        field = cropped(field, pair.shape[1:], 1)
        return Prediction(field, field, 1)


class _Down(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        width = 2 * inputs
        self.down, self.finish = strided(inputs, width), _normalised(width)
        self.residual = nn.Sequential(_normalised(width), Conv(width, width))

    def forward(self, values: Tensor) -> Tensor:
        values = self.down(values)
        return self.finish(values + self.residual(values))


def _normalised(width: int) -> nn.Module:
    return nn.Sequential(instance_norm(width), nn.LeakyReLU(_SLOPE, inplace=True))


def _unit(conv: nn.Conv3d | nn.ConvTranspose3d) -> nn.Module:
    return nn.Sequential(conv, _normalised(conv.out_channels))


def _fusion(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_unit(Conv(inputs, outputs)), _unit(Conv(outputs, outputs)))
