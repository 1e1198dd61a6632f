"""Prepare a template for fitting, or take a large one from the cache."""

import numpy as np
import torch

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.spool import release
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.target import Target, prepare_target
from napari_dlbr.io.templates import cache


def load_target(template: Template, device: torch.device) -> Target:
    if np.prod(template.volume.grid.shape) < cache.LEAST_VOXELS:
        return prepare_target(template, device)

    def prepare() -> cache.Entry:
        target = prepare_target(template, device)
        images = target.image, target.tissue
        return [Volume(image.values.cpu().numpy(), image.grid) for image in images], {}

    volumes, _ = cache.cached_volumes("reduced", f"{template.checksum} {device.type}", prepare)
    image, tissue = (Image(as_tensor(volume.data, device), volume.grid) for volume in volumes)
    release(volumes[0].data)
    return Target(template, image, tissue.grid, tissue)
