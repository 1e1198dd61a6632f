"""A small hybrid network of our own design. It stands in for LH-Morph, which was not to be found.

Its scores say nothing about the real method.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from napari_dlbr.networks.attention import TransformerBlock, WindowAttention, to_features, to_tokens
from napari_dlbr.networks.base import Network
from napari_dlbr.networks.blocks import (
    SLOPE,
    Conv,
    FieldHead,
    conv_block,
    initialise_after_he,
    joined,
    start_conditioned,
    strided,
)

_WIDTH = 64


class LhMorphStandIn(Network):
    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        convs = (Conv(2, 8), strided(8, 16), strided(16, 32), strided(32, _WIDTH))
        self.encoder = nn.ModuleList(nn.Sequential(conv, nn.LeakyReLU(SLOPE)) for conv in convs)
        self.local = nn.ModuleList(
            nn.Conv3d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH) for _ in range(2)
        )
        self.windowed = nn.ModuleList(
            TransformerBlock(WindowAttention(_WIDTH, 4, (4, 4, 4), shifted=s), _WIDTH, 4 * _WIDTH)
            for s in (False, True)
        )
        self.decoder = nn.ModuleList(conv_block(*n) for n in ((96, 32), (48, 16), (24, 16)))
        self.head = FieldHead(16)
        initialise_after_he(self.encoder)
        start_conditioned(self.encoder)

    def flow(self, pair: Tensor) -> Tensor:
        *skips, values = [pair := block(pair) for block in self.encoder]
        for local, windowed in zip(self.local, self.windowed, strict=True):
            values = to_features(windowed(to_tokens(values + local(values))))
        for block in self.decoder:
            values = block(joined(values, skips.pop()))
        return self.head(values)[0]
