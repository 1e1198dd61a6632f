"""The default method's network: it matches features explicitly, from coarse to fine."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, pad

from napari_dlbr.backend.filters import blur
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network, Prediction, cropped
from napari_dlbr.networks.blocks import FieldHead, conv_block, padded, resized, warp

_FEATURES, _WIDTH = 8, 24
_PASSES = (4, 4, 4, 2, 2, 1)
"""How many times smaller than the input the images are, in each pass."""


class PyramidNetwork(Network):
    """Each pass warps the specimen, correlates its features with those of the template's 27
    nearest voxels, and turns the correlations into a correction of the field.

    A U-Net must learn what matching is, which takes far more steps than a CPU can give it.
    """

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.passes = nn.ModuleDict({str(scale): _Pass(scale) for scale in dict.fromkeys(_PASSES)})

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        return self._predict(pair, _PASSES, progress)

    def coarse_forward(self, pair: Tensor) -> Prediction:
        return self._predict(pair, _PASSES[:-1], silent)

    def initialise_fine_layers(self) -> None:
        """Matching is the same task at every scale, so the last pass starts as the one before."""
        *_, before, last = self.passes.values()
        last.load_state_dict(before.state_dict())

    def _predict(self, pair: Tensor, scales: Sequence[int], progress: Progress) -> Prediction:
        size = pair.shape[1:]
        pair = padded(pair, 4)
        field = pair.new_zeros((3, *(n // 2 for n in pair.shape[1:])))
        coarse_fields = []
        for done, scale in enumerate(scales):
            progress("network", done / len(scales))
            with torch.no_grad(), torch.autocast(pair.device.type, enabled=False):
                moved = warp(pair[:1], resized(field, pair.shape[1:]))
                images = _contrasts(avg_pool3d(torch.cat([moved, pair[1:]]), scale))
            correction = self.passes[str(scale)](images)
            with torch.autocast(pair.device.type, enabled=False):
                correction = resized(blur(correction, 0.8), field.shape[1:])
                field = correction + warp(field, correction.detach())
            coarse_fields.append(cropped(field, size, 2))
        return Prediction(
            coarse_fields[-1], coarse_fields[-1], coarse_fields=tuple(coarse_fields[:-1])
        )


class _Pass(nn.Module):
    def __init__(self, scale: int) -> None:
        super().__init__()
        self.pooling = 2 if scale == 1 else 1
        self.encode = nn.Sequential(conv_block(2, _FEATURES), nn.Conv3d(_FEATURES, _FEATURES, 1))
        self.gather = nn.Conv3d(27 + 2 * _FEATURES + 4, _WIDTH, 1)
        self.spread = nn.ModuleList(conv_block(_WIDTH, _WIDTH, dilation) for dilation in (1, 2, 4))
        self.head = FieldHead(_WIDTH)

    def forward(self, images: Tensor) -> Tensor:
        """From the two images, (2, 2, z, y, x), to a correction in voxels of its own grid."""
        features = self.encode(images).float().contiguous()
        moved, fixed = features * (features.square().sum(dim=1, keepdim=True) + 1e-4).rsqrt()
        around = pad(moved, (1,) * 6)
        shifts = [
            (slice(None), *(slice(i, i + n) for i, n in zip(start, fixed.shape[1:], strict=True)))
            for start in np.ndindex(3, 3, 3)
        ]
        scores = torch.stack([(fixed * around[shift]).sum(dim=0) for shift in shifts])
        # Which neighbour wins matters more than how well they all do.
        scores = 3 * (scores - scores.mean(dim=0))
        cues = torch.cat([scores, moved, fixed, images.flatten(0, 1)])
        if self.pooling > 1:
            cues = avg_pool3d(cues, self.pooling)
        hidden = self.gather(cues[None].contiguous(memory_format=torch.channels_last_3d))
        for block in self.spread:
            hidden = hidden + 0.5 * block(hidden)
        return self.head(hidden)[0]


def _contrasts(images: Tensor) -> Tensor:
    """Each image beside its local contrast, which does not depend on staining or depth."""
    detail = images - blur(images, 1.5)
    return torch.stack([3 * images, detail / (blur(detail**2, 1.5) + 5e-4).sqrt()], dim=1)
