"""LapIRN (Mok and Chung 2020): three networks, from quarter to full size, trained in stages."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, interpolate, softsign

from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network, Prediction
from napari_dlbr.networks.blocks import (
    SLOPE,
    Conv,
    in_voxels,
    initialise_after_he,
    resized,
    start_conditioned,
    strided,
    warp,
)

_WIDTH, _RANGE = 28, 0.4
# As shares of the run: the published 30,000, 30,000 and 60,000 steps, and 2,000 frozen ones.
_STAGE_STARTS, _FROZEN = (0.0, 0.25, 0.5), 1 / 60
_WINDOWS = (7, 5, 3)


class LapIrn(Network):
    integrates = True

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_Level(inputs) for inputs in (2, 5, 5))

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        progress("network", 0.0)
        return self._up_to(pair, 2, frozen=False)

    def training_forward(
        self, pair: Tensor, share_done: float, piece_voxels: int | None
    ) -> Prediction:
        stage = sum(share_done >= start for start in _STAGE_STARTS) - 1
        return self._up_to(pair, stage, frozen=share_done < _STAGE_STARTS[stage] + _FROZEN)

    def _up_to(self, pair: Tensor, last: int, *, frozen: bool) -> Prediction:
        pyramid = [self.batched(pair)]
        for _ in range(2):
            pyramid.insert(0, avg_pool3d(pyramid[0], 3, 2, 1, count_include_pad=False))
        flow = features = None
        for number, images in enumerate(pyramid[: last + 1]):
            with torch.set_grad_enabled(torch.is_grad_enabled() and (number == last or not frozen)):
                if flow is None:
                    flow, features = self.levels[0](images, None)
                    continue
                with torch.autocast(pair.device.type, enabled=False):
                    field = self.predicted(in_voxels(flow[0]), flow.shape[2:], 1).field
                    moved = warp(images[0, :1], resized(field, images.shape[2:]))
                    flow = interpolate(flow, scale_factor=2, mode="trilinear")
                inputs = torch.cat([moved[None], images[:, 1:], flow], dim=1)
                change, features = self.levels[number](inputs, features)
                flow = flow + change
        assert flow is not None
        stride = 2 ** (2 - last)
        prediction = self.predicted(in_voxels(flow[0]), pair.shape[1:], stride)
        return replace(prediction, scored_stride=stride, windows=_WINDOWS[2 - last :])


class _Level(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(_conv(inputs), nn.LeakyReLU(SLOPE), _conv())
        self.down = strided(_WIDTH, _WIDTH, bias=False)
        self.residuals = nn.ModuleList(
            nn.Sequential(nn.LeakyReLU(SLOPE), _conv(), nn.LeakyReLU(SLOPE), _conv())
            for _ in range(5)
        )
        self.activation = nn.LeakyReLU(SLOPE)
        self.up = nn.ConvTranspose3d(_WIDTH, _WIDTH, 2, 2, bias=False)
        self.leave = nn.Sequential(_conv(2 * _WIDTH), nn.LeakyReLU(SLOPE))
        self.head = Conv(_WIDTH, 3, bias=False)
        # Its unit is half the grid, so PyTorch's default would start from a field of many voxels.
        nn.init.normal_(self.head.weight, std=1e-5)
        initialise_after_he(self.enter, self.down, self.leave)
        start_conditioned(self.enter)

    def forward(self, images: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        """A flow in normalised units, and the features for the next level."""
        skip = self.enter(images.contiguous(memory_format=torch.channels_last_3d))
        values = self.down(skip) if coarser is None else self.down(skip) + coarser
        for block in self.residuals:
            values = self.activation(values + block(values))
        features = self.up(values)
        values = self.leave(torch.cat([features, skip], dim=1))
        with torch.autocast(images.device.type, enabled=False):
            return _RANGE * softsign(self.head(values.float())), features


def _conv(inputs: int = _WIDTH) -> Conv:
    return Conv(inputs, _WIDTH, bias=False)
