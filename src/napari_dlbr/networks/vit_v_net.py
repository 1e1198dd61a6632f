"""ViT-V-Net (Chen et al. 2021): a U-Net with a vision transformer at its bottom."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool3d

from napari_dlbr.networks.attention import GlobalAttention, TransformerBlock, to_features, to_tokens
from napari_dlbr.networks.base import Network
from napari_dlbr.networks.blocks import Conv, FieldHead, Up, initialise_after_he, start_conditioned

_WIDTH, _HIDDEN, _HEADS, _BLOCKS = 252, 3072, 12, 12
_DROPOUT, _EPSILON = 0.1, 1e-6


class VitVNet(Network):
    """Its learned positions belong to one grid, and are interpolated for any other."""

    multiple = 32

    def __init__(self, shape: Sequence[int] = (160, 192, 224)) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(Conv(a, b), nn.ReLU(), Conv(b, b), nn.ReLU())
            for a, b in ((2, 16), (16, 32), (32, 32))
        )
        self.embed, self.dropout = nn.Conv3d(32, _WIDTH, 8, stride=8), nn.Dropout(_DROPOUT)
        self.positions = nn.Parameter(torch.zeros(1, _WIDTH, *(-(-n // 32) for n in shape)))
        self.transformer = nn.Sequential(
            *(_block() for _ in range(_BLOCKS)), nn.LayerNorm(_WIDTH, _EPSILON)
        )
        self.bottom = _unit(_WIDTH, 512)
        widths = ((512, 32, 96), (96, 32, 48), (48, 32, 32), (32, 32, 32), (32, 16, 16))
        self.ups = nn.ModuleList(Up(*n, _unit) for n in widths)
        self.head = FieldHead(16)
        initialise_after_he(self.encoder)
        start_conditioned(self.encoder)

    def flow(self, pair: Tensor) -> Tensor:
        skips = [self.encoder[0](pair)]
        for block in self.encoder[1:]:
            skips.append(block(max_pool3d(skips[-1], 2)))
        values = self.embed(skips[-1])
        skips += [max_pool3d(skips[-1], 2), max_pool3d(skips[-1], 4)]
        values = values + interpolate(self.positions, values.shape[2:], mode="trilinear")
        values = self.bottom(to_features(self.transformer(self.dropout(to_tokens(values)))))
        for up in self.ups:
            values = up(values, skips.pop())
        return self.head(values)[0]


def _block() -> TransformerBlock:
    attention = GlobalAttention(_WIDTH, _HEADS, bias=True)
    block = TransformerBlock(attention, _WIDTH, _HIDDEN, dropout=_DROPOUT, epsilon=_EPSILON)
    for layer in block.perceive:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
    return block


def _unit(inputs: int, outputs: int) -> nn.Module:
    conv = Conv(inputs, outputs, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))
