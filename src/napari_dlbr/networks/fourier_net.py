"""Fourier-Net (Jia et al. 2023): it predicts only the low frequencies of the field."""

from collections.abc import Sequence

import torch
from torch import Tensor, fft, nn
from torch.nn.functional import pad

from napari_dlbr.networks.base import Network
from napari_dlbr.networks.blocks import (
    Conv,
    in_voxels,
    initialise_after_he,
    start_conditioned,
    strided,
)


class FourierNet(Network):
    multiple = 16

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([_activated(Conv(2, 8), Conv(8, 8))])
        for a, b, c in ((8, 16, 16), (16, 32, 32), (32, 64, 64), (64, 128, 64)):
            self.encoder.append(_activated(strided(a, b), Conv(b, c)))
        self.ups = nn.ModuleList(_activated(nn.ConvTranspose3d(n, n, 2, 2)) for n in (64, 32))
        self.decoder = nn.ModuleList(_activated(Conv(2 * n, n), Conv(n, n // 2)) for n in (64, 32))
        self.head = Conv(16, 3, bias=False)
        initialise_after_he(self.encoder, self.decoder)
        start_conditioned(self.encoder)

    def flow(self, pair: Tensor) -> Tensor:
        levels = [pair]
        for block in self.encoder:
            levels = [*levels[-2:], block(levels[-1])]
        values = levels.pop()
        for up, block in zip(self.ups, self.decoder, strict=True):
            values = block(torch.cat([up(values), levels.pop()], dim=1))
        with torch.autocast(pair.device.type, enabled=False):
            return in_voxels(band_limited(self.head(values.float())[0]))


def band_limited(quarter: Tensor) -> Tensor:
    """Four times as large, by padding the spectrum. That divides by 64, as it should."""
    axes = (1, 2, 3)
    spectrum = fft.fftshift(fft.fftn(quarter, dim=axes), axes)
    amounts = [3 * n // 2 for n in reversed(quarter.shape[1:]) for _ in range(2)]
    return fft.ifftn(fft.ifftshift(pad(spectrum, amounts), axes), dim=axes).real


def _activated(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.PReLU())))
