"""One pass of a trained network."""

import numpy as np
import torch

from napari_dlbr.backend.devices import quick_precision
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network
from napari_dlbr.networks.pieces import PIECE_VOXELS
from napari_dlbr.stages.target import Target

NETWORK_LEVEL = 2
"""The level of the template at which the default method runs its network."""


def default_moving(target: Target, specimen: Image, affine: np.ndarray) -> Image:
    """A reduced channel, as the default method's network takes it."""
    moving = target.moving(specimen, affine, NETWORK_LEVEL)
    return moving.pulled(target.grid(NETWORK_LEVEL), affine)


def predict_field(
    network: Network, moving: Image, fixed: Image, progress: Progress = silent
) -> Image:
    """The displacement, in µm, between two images on one grid."""
    device, grid = fixed.device, fixed.grid
    with torch.no_grad(), quick_precision(device):
        pair = torch.cat([moving.values, fixed.values])
        prediction = network.to(device)(pair, PIECE_VOXELS[device.type], progress)
    field, stride = prediction.field, prediction.stride
    origin = grid.to_world([(stride - 1) / 2] * 3)
    nodes = Grid(field.shape[1:], np.multiply(grid.spacing, stride), origin, grid.direction)
    return Image(torch.tensordot(as_tensor(nodes.matrix[:3, :3], device), field, 1), nodes)
