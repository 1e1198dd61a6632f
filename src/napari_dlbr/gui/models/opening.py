"""Files and result folders as layers, for drag and drop and for the Register dock."""

from math import prod
from pathlib import Path

import numpy as np
from napari.components import ViewerModel

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, stack_layers, tags
from napari_dlbr.gui.layers.result import LARGE_VOXELS, Brain, result_layers


def read_result(folder: Path, viewer: ViewerModel | None) -> list[LayerData]:
    """A result's layers, in colours that are still free, and without a template that is shown."""
    shown = [layer for layer in viewer.layers if tags.ROLE in layer.metadata] if viewer else []
    taken = {layer.colormap.name for layer in shown if hasattr(layer, "colormap")}
    template, *own = result_layers(Brain.load(folder), taken)
    # A dock's template does not count, because the dock may take it away.
    kept = [layer.metadata for layer in shown if tags.OWNER not in layer.metadata]
    checksum = template[1]["metadata"][tags.TEMPLATE]
    return own if any(each.get(tags.TEMPLATE) == checksum for each in kept) else [template, *own]


def read_stacks(path: Path, most: int | None = None, axes: str | None = None) -> list[LayerData]:
    """The volumes of a file, or the first `most` of them, each at its first time point."""
    layers, infos = [], api.describe(path, axes=axes)
    for number, info in [(n, info) for n, info in enumerate(infos, 1) if info.is_volume][:most]:
        known = info.voxel_size_um_zyx is not None
        size = None if known else (1, 1, 1)
        large = prod(info.shape_czyx) > LARGE_VOXELS
        volume = api.read_stack(
            path, series=number, time_point=1, voxel_size=size, axes=axes, lazily=large
        )
        if isinstance(volume.data, np.ndarray):
            # The dock registers the file in place of layers that are as they were read.
            volume.data.flags.writeable = False
        name = volume.name + f" series {number}" * (len(infos) > 1)
        name += " time 1" * (info.time_points > 1)
        source = {"path": path.absolute(), "series": number, "axes": axes, "grid": volume.grid}
        source |= {"channels": len(volume.data), "slice direction": volume.slice_direction}
        for data, style, kind in stack_layers(volume, name, source):
            # With no voxel size the layer stays in pixels, and the dock asks for one.
            layers.append((data, style if known else style | {"units": None}, kind))
    return layers
