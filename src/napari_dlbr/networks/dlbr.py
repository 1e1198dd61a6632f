"""The DLBR network, reconstructed: VoxelMorph's U-Net with three levels instead of four.

`flow`, which it inherits, is the plain network. `forward` gives the same values with less work,
and in pieces: nothing of full size but the pair is ever kept whole, in training either.
Outside training, a large pair is evaluated only near the template's tissue, a fifth of the grid.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import (
    avg_pool3d,
    conv3d,
    conv_transpose3d,
    interpolate,
    leaky_relu,
    linear,
    max_pool3d,
)

from napari_dlbr.backend.filters import blur
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.networks.base import Prediction, cropped
from napari_dlbr.networks.blocks import SLOPE, Conv, conditioned, integrate, joined, padded, resized
from napari_dlbr.networks.pieces import in_pieces
from napari_dlbr.networks.voxelmorph import VoxelMorph

_DECODER_CHANNELS = 32
_BLUR_BEFORE, _BLUR_AFTER = 0.55, 0.45
"""In quarter-size voxels: about what the first tied layer spreads, and what the other four do."""
_TISSUE = 0.02
_MARGIN_BLOCKS, _REACH_BLOCKS, _CONTINUED_BLOCKS = (1, 3, 3), (7, 7, 7), (2, 6, 6)


class DlbrNetwork(VoxelMorph):
    multiple, levels, works_in_pieces = 8, 3, True

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        size, pair = pair.shape[1:], padded(pair, self.multiple)[None]
        whole = piece_voxels is None or pair[0, 0].numel() <= piece_voxels
        near = None if whole or self.training else _near_template(pair[0, 1])

        def run(
            stage: Callable[..., Tensor],
            inputs: list[Tensor],
            halo: int,
            needed: Tensor | None,
            *at: float,
        ) -> Tensor:
            report, parameters = part_of(progress, "network", *at), list(self.parameters())
            return in_pieces(stage, inputs, halo, piece_voxels, parameters, report, needed)

        first: Callable[[Tensor], Tensor] = self._first
        if whole:
            pair, first = first(pair), lambda features: features
        # In pieces, the first features are computed twice: that is cheaper than keeping them.
        seen = None if near is None else _widened(near, _REACH_BLOCKS)
        half = run(lambda x: self.encoder[1](max_pool3d(first(x), 2)), [pair], 4, seen, 0.0, 0.25)
        coarse = run(self._coarse, [half], 12, None, 0.25, 0.35)
        inputs = [pair, half, coarse]
        flow = run(lambda x, *rest: self._fine(first(x), *rest), inputs, 8, near, 0.35, 1.0)[0]
        flow = flow if near is None else _continued(flow.float(), near)
        return self.predicted(flow, size, 2 if self.integrates else 1)

    def coarse_forward(self, pair: Tensor) -> Prediction:
        """Stay at quarter size, with the fine layers only mixing channels: a tenth of the work.

        Tied as `initialise_fine_layers` leaves them, they do just that, and blur a little.
        """
        # Pooling before the activation gives the same values, from an eighth as many.
        conv, activation = self.encoder[0].children()
        first = conv(conditioned(padded(pair, self.multiple)))
        half = self.encoder[1](activation(max_pool3d(first, 2)))
        features = self._coarse(half)[0].float()
        with torch.autocast(pair.device.type, enabled=False):
            values = blur(features, _BLUR_BEFORE).movedim(0, -1)
            *hidden, head = self._fine_layers()
            for layer in hidden:
                values = leaky_relu(_mixed(values, layer), SLOPE)
            flow = blur(_mixed(values, head).movedim(-1, 0) / 4, _BLUR_AFTER)
            # So smooth a velocity is integrated as well on its own grid, which is far quicker.
            field = integrate(flow) if self.integrates else flow
            field, flow = (resized(each, half.shape[2:]) for each in (field, flow))
        size = pair.shape[1:]
        return Prediction(cropped(field, size, 2), cropped(flow, size, 2))

    @torch.no_grad()
    def start_coarse_training(self) -> None:
        """Hand six coarse features straight on as the field. Through random layers, little
        would be learnt for a thousand steps."""
        signs = torch.cat([torch.eye(3), -torch.eye(3)])
        *hidden, head = self._fine_layers()
        # A rectified value less its rectified negative is 1 + slope times the value.
        mixes = [signs @ signs.T / (1 + SLOPE)] * len(hidden) + [2 * signs.T]
        for layer, mix in zip((*hidden, head), mixes, strict=True):
            layer.weight[: len(mix)] = 0
            layer.weight[: len(mix), :6] = mix.to(layer.weight)[..., None, None, None] / 27
            layer.get_parameter("bias")[: len(mix)] = 0
        self.initialise_fine_layers()

    @torch.no_grad()
    def initialise_fine_layers(self) -> None:
        """Give each fine kernel's taps their mean, and ignore the skips."""
        for layer in self._fine_layers():
            layer.weight[:] = layer.weight.mean((2, 3, 4), keepdim=True)
            layer.weight[:, _DECODER_CHANNELS:] = 0

    def _fine_layers(self) -> list[Conv]:
        layers = (*self.decoder[2].modules(), *self.final.modules())
        return [layer for layer in layers if isinstance(layer, Conv)]

    def _first(self, pair: Tensor) -> Tensor:
        return self.encoder[0](conditioned(pair[0]))

    def _coarse(self, half: Tensor) -> Tensor:
        quarter = self.encoder[2](max_pool3d(half, 2))
        return self.decoder[1](joined(self.decoder[0](max_pool3d(quarter, 2)), quarter))

    def _fine(self, full: Tensor, half: Tensor, quarter: Tensor) -> Tensor:
        joining, *rest, head = self.final
        values = _join_block(joining, _join_block(self.decoder[2], quarter, half), full)
        for block in rest:
            values = block(values)
        if not self.integrates:
            return head(values)
        # The head and the halving of its field, as one strided convolution.
        with torch.autocast(values.device.type, enabled=False):
            weight, bias = head.get_parameter("weight"), head.get_parameter("bias")
            return conv3d(values.float(), _summed(weight) / 16, bias / 2, stride=2, padding=1)


def _mixed(values: Tensor, layer: Conv) -> Tensor:
    """What a layer of 27 equal taps makes of constant (..., c) values.

    One tap takes the gradient, and tying shares its step out. Together they would step too far.
    """
    return linear(values, 27 * layer.weight[:, : values.shape[-1], 1, 1, 1], layer.bias)


def _near_template(fixed: Tensor) -> Tensor | None:
    """Which blocks of 4 × 4 × 4 voxels lie in or beside the template's tissue, if some do not."""
    near = _widened(max_pool3d(fixed[None], 4)[0] > _TISSUE, _MARGIN_BLOCKS)
    return near if near.any() and not near.all() else None


def _widened(mask: Tensor, blocks: tuple[int, int, int]) -> Tensor:
    values = mask[None].float()
    for reach in torch.diag(torch.tensor(blocks)).tolist():
        values = max_pool3d(values, [2 * n + 1 for n in reach], 1, reach)
    return values[0] > 0


def _continued(flow: Tensor, near: Tensor) -> Tensor:
    """Keep a flow in the template's tissue, and carry it on smoothly through the empty space."""
    with torch.autocast(flow.device.type, enabled=False):
        scale, weight = flow.shape[1] // len(near), near[None].float()
        sums = blur(torch.cat([avg_pool3d(flow, scale) * weight, weight]), _CONTINUED_BLOCKS)
        beyond = sums[:3] / (sums[3:] + 0.01)
        inner = ~_widened(~near, (0, 1, 1))
        coarse = torch.cat([beyond, (blur(inner.float(), (0, 0.5, 0.5)) * near)[None]])
        fine = interpolate(coarse[None], scale_factor=scale, mode="trilinear")[0]
        known = interpolate(weight[None], scale_factor=scale)[0]
        return fine[:3].lerp_(flow, fine[3:] * known)


def _join_block(block: torch.nn.Module, coarse: Tensor, skip: Tensor) -> Tensor:
    """`block(joined(coarse, skip))`. Repeated voxels share weights: 8 products in place of 27."""
    weight, split = block.get_parameter("0.weight"), coarse.shape[1]
    kernel = _summed(weight[:, :split]).flip(2, 3, 4).transpose(0, 1)
    values = conv3d(skip, weight[:, split:], block.get_parameter("0.bias"), padding=1)
    values += conv_transpose3d(coarse, kernel, stride=2, padding=1)
    return leaky_relu(values, SLOPE, inplace=True)


def _summed(weight: Tensor) -> Tensor:
    """A 3 × 3 × 3 kernel, convolved with a block of 2 × 2 × 2 ones."""
    return avg_pool3d(weight.contiguous(), 2, 1, 1, divisor_override=1)
