"""VoxelMorph (Balakrishnan et al. 2019): a U-Net whose velocity is integrated at half size."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, max_pool3d

from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network, Prediction
from napari_dlbr.networks.blocks import FieldHead, conditioned, conv_block, joined


class VoxelMorph(Network):
    multiple, integrates = 16, True
    levels = 4

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        encoder = [(2, 16), (16, 32)] + [(32, 32)] * (self.levels - 2)
        decoder = [(32, 32)] + [(64, 32)] * (self.levels - 1)
        self.encoder = nn.ModuleList(conv_block(*n) for n in encoder)
        self.decoder = nn.ModuleList(conv_block(*n) for n in decoder)
        self.final = nn.Sequential(
            conv_block(48, 32), conv_block(32, 16), conv_block(16, 16), FieldHead(16)
        )

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        progress("network", 0.0)
        flow = self.flow(self.batched(pair))
        if self.integrates:
            return self.predicted(avg_pool3d(flow, 2) / 2, pair.shape[1:], 2)
        return self.predicted(flow, pair.shape[1:], 1)

    def flow(self, pair: Tensor) -> Tensor:
        values, skips = conditioned(pair[0]), []
        for block in self.encoder:
            skips.append(block(values))
            values = max_pool3d(skips[-1], 2)
        for block in self.decoder:
            values = joined(block(values), skips.pop())
        return self.final(values)[0]
