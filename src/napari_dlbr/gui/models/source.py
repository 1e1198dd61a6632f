"""What the Register dock works on: an open layer, a file or a folder."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Layer

import napari_dlbr as api
from napari_dlbr.gui.geometry import LayerStack, finest_data
from napari_dlbr.gui.layers import tags
from napari_dlbr.io.stacks import find_stacks, stack_name


@dataclass(frozen=True, eq=False)
class Source:
    """`read` holds no layer, so they may be deleted meanwhile. `shown` is how they were shown."""

    name: str
    read: Callable[[], api.Volume | Path]
    channels: tuple[str, ...] = ()
    voxel_size: tuple[float, ...] | None = None
    note: str = ""
    shown: tuple[api.Grid, tuple[int, ...]] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    is_batch: bool = False


def stacks_among(layers: Iterable[Layer]) -> list[list[Layer]]:
    """The user's images, with those together that are the channels of one stack."""
    stacks: dict[object, list[Layer]] = {}
    for layer in layers:
        if isinstance(layer, Image) and tags.ROLE not in layer.metadata:
            key: object = id(layer)
            with suppress(api.UsageError):
                key = _origin(layer, layers), LayerStack.of(layer).grid
            stacks.setdefault(key, []).append(layer)
    return list(stacks.values())


def name_of(stack: Layer | Path) -> str:
    return stack.name if isinstance(stack, Path) else stack.metadata.get("stack", stack.name)


def from_path(path: Path, axes: str | None = None) -> Source:
    name = stack_name(path)
    if path.is_dir() and (stacks := find_stacks([path])) != [path]:
        if not stacks:
            raise api.UsageError(f"{path.name} holds no stack. Choose another folder.")
        note = f"{len(stacks)} files, each with its own voxel size unless you enter one."
        return Source(name, lambda: path, note=note, is_batch=True)
    volumes = [info for info in api.describe(path, axes=axes) if info.is_volume]
    if not volumes:
        raise api.UsageError(f"{path.name} holds no 3D stack. Choose another file.")
    info, count = volumes[0], sum(each.time_points for each in volumes)
    if count > 1:
        note = f"{count} volumes, which will be registered as a batch."
        return Source(name, lambda: path, info.channels, note=note, is_batch=True)
    note = info.slice_direction + " The file has no voxel size. Enter it." * (
        info.voxel_size_um_zyx is None
    )
    return Source(name, lambda: path, info.channels, info.voxel_size_um_zyx, note)


def from_layers(layers: list[Layer]) -> Source:
    """The layers that hold the channels of one stack."""
    # A file that was opened twice has each channel twice.
    by_channel = {layer.metadata.get("key", layer.name): layer for layer in layers}
    first, facts, name = LayerStack.of(layers[0]), layers[0].metadata, name_of(layers[0])
    arrays: list[Any] = []
    names: list[str] = []
    for layer in by_channel.values():
        own, label = LayerStack.of(layer).channels, layer.metadata.get("channel", layer.name)
        arrays += own
        names += (
            [label] if len(own) == 1 else [f"channel {len(names) + n + 1}" for n in range(len(own))]
        )
    grid, size = first.grid, first.grid.spacing if first.calibrated else None
    notes = [
        facts.get("slice direction", ""),
        f"The layer is taken to hold {len(arrays)} channels." * (len(first.channels) > 1),
        "This layer is in pixels. Enter its voxel size." * (size is None),
    ]
    common = tuple(names), size, " ".join(filter(None, notes)), (grid, first.axes)
    untouched = all(x.metadata.get("as_read") == id(finest_data(x)) for x in by_channel.values())
    whole = list(by_channel) == list(range(facts.get("channels", 0)))
    if untouched and whole and np.allclose(facts["grid"].matrix, grid.matrix):
        # The file itself is quicker than a lazy layer, and a repair can find it again.
        path = Path(facts["path"])
        options = {"series": facts["series"], "time_point": 1, "axes": facts["axes"]}
        return Source(stack_name(name), lambda: path, *common, options)

    def read() -> api.Volume:
        return api.Volume(np.stack([np.asarray(a) for a in arrays]), grid, tuple(names), name)

    return Source(name, read, *common)


def _origin(layer: Layer, layers: Iterable[Layer]) -> object:
    """What the channels of a stack share: a file, or the array that napari split."""
    own = layer.metadata.get("stack"), layer.metadata.get("path"), layer.source.path
    if any(own):
        return own
    base = getattr(layer.data, "base", None)
    # napari makes the channels that it splits additive, which tells them from several brains.
    alike = [x for x in layers if isinstance(x, Image) and getattr(x.data, "base", None) is base]
    was_split = base is not None and any(x.blending == "additive" for x in alike)
    return id(base if was_split else layer)
