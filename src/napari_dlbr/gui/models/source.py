"""What the `Register` dock works on: an open layer, a file or a folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Layer

import napari_dlbr as api
from napari_dlbr.gui.geometry import finest_data, grid_of, is_calibrated
from napari_dlbr.gui.layers import OURS
from napari_dlbr.io.stacks import find_stacks


@dataclass(frozen=True, eq=False)
class Source:
    """`read` holds no layer, so they may be deleted meanwhile. `grid` is where they were shown."""

    read: Callable[[], api.Volume | Path]
    channels: tuple[str, ...] = ()
    voxel_size: tuple[float, ...] | None = None
    note: str = ""
    grid: api.Grid | None = None
    options: dict[str, Any] = field(default_factory=dict)
    is_batch: bool = False


def candidates(layers: list[Layer]) -> list[Layer]:
    return [x for x in layers if isinstance(x, Image) and OURS not in x.metadata]


def from_path(path: Path) -> Source:
    if path.is_dir() and (stacks := find_stacks([path])) != [path]:
        note = f"{len(stacks)} files, each with its own voxel size unless you enter one."
        return Source(lambda: path, note=note, is_batch=True)
    volumes = [info for info in api.describe(path) if info.is_volume]
    if not volumes:
        raise api.UsageError(f"{path.name} holds no 3D stack. Choose another file.")
    info, count = volumes[0], sum(each.time_points for each in volumes)
    if count > 1:
        return Source(lambda: path, info.channels, note=f"{count} volumes.", is_batch=True)
    note = "" if info.voxel_size_um_zyx else "The file has no voxel size. Enter it."
    return Source(lambda: path, info.channels, info.voxel_size_um_zyx, note)


def from_layer(chosen: Layer, layers: list[Layer]) -> Source:
    """A layer, with those that hold the other channels of its stack."""
    grid = grid_of(chosen)

    def stack_of(layer: Layer) -> object:
        own = layer.metadata.get("stack"), layer.metadata.get("path"), layer.source.path
        return own if any(own) else id(layer)

    alike = [x for x in candidates(layers) if stack_of(x) == stack_of(chosen) and x.ndim == 3]
    alike = [x for x in alike if grid_of(x) == grid]
    # A file that was opened twice has each channel twice.
    arrays = {x.metadata.get("key", x.name): (x, finest_data(x)) for x in (*alike, chosen)}
    names = tuple(x.metadata.get("channel", x.name) for x, _ in arrays.values())
    data, facts = [array for _, array in arrays.values()], chosen.metadata
    size = grid.spacing if is_calibrated(chosen) else None
    note = "" if size else "This layer is in pixels. Enter its voxel size."
    untouched = all(x.metadata.get("as_read") == id(array) for x, array in arrays.values())
    whole = list(arrays) == list(range(facts.get("channels", 0)))
    if untouched and whole and np.allclose(facts["grid"].matrix, grid.matrix):
        # The file itself is quicker than a lazy layer, and a repair can find it again.
        path, options = Path(facts["path"]), {"series": facts["series"], "time_point": 1}
        return Source(lambda: path, names, size, note, grid, options)
    name = facts.get("stack", chosen.name)

    def read() -> api.Volume:
        return api.Volume(np.stack([np.asarray(array) for array in data]), grid, names, name)

    return Source(read, names, size, note, grid)
