"""What every registration network takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.blocks import integrate, padded


@dataclass(frozen=True, eq=False)
class Prediction:
    """Fields of shape (3, z, y, x), in voxels of their own grid.

    That grid's cells are the input's blocks of `stride` cubed, counted from its first voxel.
    """

    field: Tensor
    flow: Tensor
    """What a smoothness loss applies to: the velocity, where there is one."""
    stride: int = 2
    coarse_fields: tuple[Tensor, ...] = ()
    """Earlier estimates of the field, which a true map may supervise too."""
    scored_stride: int = 1
    """By how much the images shrink before the loss compares them."""
    windows: tuple[int, ...] = (9,)
    """Of the local correlation loss. Each further one is for images of half the size."""


class Network(nn.Module):
    """A subclass gives `flow`, or `forward` itself."""

    multiple = 8
    """Inputs are padded until each axis is a multiple of this."""
    integrates = False
    """Whether the output is a velocity. The class's value is that of the published network."""
    works_in_pieces = False

    def __init__(self, shape: Sequence[int] = (64, 64, 64)) -> None:
        """`shape` is the grid to train on. Only a network with learned positions needs it."""
        super().__init__()

    def forward(
        self, pair: Tensor, piece_voxels: int | None = None, progress: Progress = silent
    ) -> Prediction:
        """Register a (2, z, y, x) pair of any size, moving first.

        A network that works in pieces keeps no feature map above `piece_voxels` whole.
        """
        progress("network", 0.0)
        return self.predicted(self.flow(self.batched(pair)), pair.shape[1:], 1)

    def flow(self, pair: Tensor) -> Tensor:
        """From a padded (1, 2, z, y, x) pair to a (3, z, y, x) displacement or velocity."""
        raise NotImplementedError

    def training_forward(
        self, pair: Tensor, share_done: float, piece_voxels: int | None
    ) -> Prediction:
        """What a step of training scores, for a network that trains in stages."""
        return self.forward(pair, piece_voxels)

    def coarse_forward(self, pair: Tensor) -> Prediction:
        """A much cheaper estimate from a part of the network, for the first steps of training."""
        return self.forward(pair)

    def start_coarse_training(self) -> None:
        """Set an untrained network so that `coarse_forward` learns quickly."""

    def initialise_fine_layers(self) -> None:
        """Set the fine layers so that `forward` starts from what `coarse_forward` has learnt."""

    def batched(self, pair: Tensor) -> Tensor:
        # Normalising needs more than one voxel at the coarsest level.
        tiny = max(pair.shape[1:]) <= self.multiple
        pair = padded(pair, 2 * self.multiple if tiny else self.multiple)
        return pair[None].contiguous(memory_format=torch.channels_last_3d)

    def predicted(self, flow: Tensor, size: Sequence[int], stride: int) -> Prediction:
        """Crop a flow to an input of `size` before its padding, and integrate it if need be."""
        flow = cropped(flow, size, stride).float().contiguous()
        with torch.autocast(flow.device.type, enabled=False):
            return Prediction(integrate(flow) if self.integrates else flow, flow, stride)


def cropped(field: Tensor, size: Sequence[int], stride: int) -> Tensor:
    return field[:, *(slice(-(-n // stride)) for n in size)]
