"""OME-Zarr folders, versions 0.1 to 0.6, through zarr."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from napari_dlbr.core.volume import Volume
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import extra_positions, index_of, selection, to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.folders import natural_key
from napari_dlbr.io.stacks.notes import DIRECTION, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series

_LETTERS = {"time": "T", "channel": "C"}
_CHUNKS = (1, 16, 512, 512)
_BLOSC: Any = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
_SYSTEM_FILES = (".DS_Store", "._", "Thumbs.db", "desktop.ini")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    root = zarr.open(LocalStore(path, read_only=True), mode="r")
    found = list(_search(root)) if isinstance(root, zarr.Group) else []
    if not found:
        raise UnsupportedFile(
            "is a Zarr store with no OME image in it. Save it as OME-Zarr or OME-TIFF."
        )
    yield found


def files(path: Path) -> list[Path]:
    found = (file for file in path.rglob("*") if not file.name.startswith(_SYSTEM_FILES))
    return sorted((file for file in found if file.is_file()), key=Path.as_posix)


class _NewStore(LocalStore):
    """A store that only we write to, and so needs no hard links, which network shares refuse."""

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if not await self.exists(key):
            await self.set(key, value)


def write(volume: Volume, path: Path) -> None:
    """Version 0.4, which Fiji and napari both open."""
    axes = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
    transforms = [
        {"type": "scale", "scale": [1.0, *volume.grid.spacing]},
        {"type": "translation", "translation": [0.0, *volume.grid.origin]},
    ]
    image = {
        "version": "0.4",
        "axes": [{"name": "c", "type": "channel"}, *axes],
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }
    channels = [
        {"label": name, "color": "FFFFFF", "window": _window(voxels)}
        for name, voxels in zip(volume.channels, volume.data, strict=True)
    ]
    header = {"multiscales": [image], "omero": {"channels": channels}}
    group = zarr.create_group(
        _NewStore(path), zarr_format=2, attributes=header | make_notes(volume, DIRECTION)
    )
    group.create_array(
        "0",
        data=volume.data,
        chunks=tuple(map(min, _CHUNKS, volume.data.shape)),
        compressors=_BLOSC,
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )


def _window(voxels: np.ndarray) -> dict[str, float]:
    ends = np.array([np.fmin.reduce(voxels, axis=None), np.fmax.reduce(voxels, axis=None)], float)
    low, high = np.nan_to_num(ends).tolist()
    return {"min": low, "max": high, "start": low, "end": high}


def _search(group: zarr.Group) -> Iterator[Series]:
    """The images in a group, or in the groups below it, as in plates and converted files."""
    attributes: dict[str, Any] = dict(group.attrs)
    header = attributes.get("ome", attributes)
    if "multiscales" in header:
        yield from _split(group, header)
        return
    for name in sorted((entry.name for entry in _folder(group).iterdir()), key=natural_key):
        child = group.get(name) if (_folder(group) / name).is_dir() else None
        if isinstance(child, zarr.Group) and name != "labels":
            yield from _search(child)


def _folder(group: zarr.Group) -> Path:
    store: Any = group.store
    return store.root / group.path


def _check_chunks(array: Any, folder: Path) -> None:
    """Raise on a chunk that is cut short, which Blosc would decode without an error."""
    if array.shards or not any("Blosc" in type(codec).__name__ for codec in array.compressors[-1:]):
        return
    for chunk in files(folder):
        if chunk.name.replace(".", "").lstrip("c").isdecimal():
            with chunk.open("rb") as file:
                if int.from_bytes(file.read(16)[12:], "little") > chunk.stat().st_size:
                    raise ValueError(f"chunk {chunk.relative_to(folder)} is incomplete")


def _split(group: zarr.Group, header: dict[str, Any]) -> Iterator[Series]:
    image = header["multiscales"][0]
    finest, title = image["datasets"][0], image.get("name") or group.path
    array: Any = group[finest["path"]]
    transforms = finest.get("coordinateTransformations", [])
    if "coordinateSystems" in image:  # version 0.6 names the system that a level lies in
        (first,) = transforms
        (image,) = (s for s in image["coordinateSystems"] if s["name"] == first["output"]["name"])
        transforms = first.get("transformations", transforms)
    # Early versions name their axes by letter alone, or not at all.
    axes = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", "tczyx")]
    letters = [_LETTERS.get(axis.get("type", ""), axis["name"].upper()) for axis in axes]
    sizes = dict(zip(letters, array.shape, strict=True))
    scale, offset = np.ones(len(axes)), np.zeros(len(axes))
    transforms = transforms + image.get("coordinateTransformations", [])
    for transform in transforms:
        factor = transform.get("scale", 1)
        scale, offset = scale * factor, offset * factor + transform.get("translation", 0)
    stated = any("scale" in transform for transform in transforms)
    units = np.array([to_micrometres(1, axis.get("unit")) for axis in axes]) * stated
    steps, origin = (dict(zip(letters, v * units, strict=True)) for v in (scale, offset))
    placement = Placement(
        [steps.get(axis, 0) for axis in "ZYX"],
        [origin.get(axis, 0) for axis in "ZYX"],
        read_note(group.attrs, DIRECTION),
    )
    channels = [channel.get("label") for channel in header.get("omero", {}).get("channels", [])]

    def load(position: dict[str, int], time: int, z: int | None = None) -> np.ndarray:
        _check_chunks(array, _folder(group) / finest["path"])
        chosen = selection(position, time, z)
        kept = [letter for letter in letters if letter not in chosen]
        return to_czyx(array[index_of(letters, chosen)], kept, {})

    for name, position in extra_positions(title, sizes):
        read = partial(load, position)
        yield Series(sizes, array.dtype, read, placement, channels, name, read)
