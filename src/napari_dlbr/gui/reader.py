"""Stacks and result folders by drag and drop, and the sample."""

from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, result_layers, stack_layers
from napari_dlbr.io.reports import REPORT_FILE

_LARGE_VOXELS = 50_000_000


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Leave to other plugins whatever is neither a result nor a 3D stack."""
    if not isinstance(path, str):
        return None
    if (Path(path) / REPORT_FILE).is_file():
        return lambda folder: result_layers(api.load_result(folder))
    try:
        return _read_stacks if any(info.is_volume for info in api.describe(path)) else None
    except api.DlbrError:
        return None


def _read_stacks(path: str) -> list[LayerData]:
    """Every volume of a file, at its first time point."""
    layers = []
    infos = api.describe(path)
    for number, info in enumerate(infos, 1):
        if not info.is_volume:
            continue
        known = info.voxel_size_um_zyx is not None
        size = None if known else (1, 1, 1)
        large = prod(info.shape_czyx) > _LARGE_VOXELS
        volume = api.read_stack(path, series=number, time_point=1, voxel_size=size, lazily=large)
        if isinstance(volume.data, np.ndarray):
            # The dock registers the file in place of layers that are as they were read.
            volume.data.flags.writeable = False
        name = volume.name + f" series {number}" * (len(infos) > 1)
        name += " time 1" * (info.time_points > 1)
        source = {"path": Path(path).absolute(), "series": number, "grid": volume.grid}
        source["channels"] = len(volume.data)
        for data, style, kind in stack_layers(volume, name, source):
            # With no voxel size the layer stays in pixels, and the dock asks for one.
            layers.append((data, style if known else style | {"units": None}, kind))
    return layers


def sample_specimen() -> list[LayerData]:
    return stack_layers(api.sample_specimen().volume, "sample", {"template": "stand-in"})
