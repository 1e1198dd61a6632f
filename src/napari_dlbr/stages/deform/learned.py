"""One pass of a trained network."""

import numpy as np
import torch

from napari_dlbr.backend.devices import DEVICES, quick_precision
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.networks.base import Network


def predict_field(
    network: Network, moving: Image, fixed: Image, progress: Progress = silent
) -> Image:
    """The displacement, in µm, between two images on one grid."""
    device, grid = fixed.device, fixed.grid
    with torch.no_grad(), quick_precision(device):
        pair = torch.cat([moving.values, fixed.values])
        prediction = network.to(device)(pair, DEVICES[device.type].pass_voxels, progress)
    field, stride = prediction.field, prediction.stride
    origin = grid.to_world([(stride - 1) / 2] * 3)
    nodes = Grid(field.shape[1:], np.multiply(grid.spacing, stride), origin, grid.direction)
    return Image(torch.tensordot(as_tensor(nodes.matrix[:3, :3], device), field, 1), nodes)
