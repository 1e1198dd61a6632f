"""Nikon ND2 files, through nd2."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nd2 import ND2File

from napari_dlbr.io.stacks.axes import extra_positions, index_of, selection
from napari_dlbr.io.stacks.errors import STOPPED_EARLY, UnsupportedFile
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with ND2File(path) as file:
        listed = file.metadata.channels or []
        names, placement = [each.channel.name for each in listed], _placement(file)
        loads = {name: partial(_load, file, at) for name, at in extra_positions("", file.sizes)}
        yield [
            Series(file.sizes, file.dtype, load, placement, names, name, load)
            for name, load in loads.items()
        ]


def _placement(file: ND2File) -> Placement:
    """The steps. nd2's `voxel_size` alone gives 1 for an uncalibrated axis, and drops a sign."""
    loop = next((each.parameters for each in file.experiment if each.type == "ZStackLoop"), None)
    x, y, _ = file.voxel_size()
    if file.is_legacy or not file.metadata.channels:
        calibrated = x != 1
    else:
        calibrated = all(file.metadata.channels[0].volume.axesCalibrated[:2])
    plane = (y, x) if calibrated else (0, 0)
    if loop is None:
        return Placement((0, *plane))
    upwards = loop.bottomToTop and loop.stepUm >= 0
    order = "bottom to top" if upwards else "top to bottom"
    return Placement(
        (abs(loop.stepUm), *plane),
        direction=np.diag([1 if upwards else -1, 1, 1]),
        reason=f"the file says that they were scanned from {order}",
    )


def _load(
    file: ND2File, position: Mapping[str, int], time: int, z: int | None = None
) -> np.ndarray:
    loops = {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}
    numbers = np.arange(np.prod(list(loops.values()))).reshape(list(loops.values()))
    frames = numbers[index_of(list(loops), selection(position, time, z))].ravel().tolist()
    if not all(_was_saved(file, frame) for frame in frames):
        raise UnsupportedFile(STOPPED_EARLY)
    c, s, y, x = (file.sizes.get(axis, 1) for axis in "CSYX")
    data = np.empty((c, s, len(frames), y, x), file.dtype)
    for index, frame in enumerate(frames):
        data[:, :, index] = file.read_frame(frame).reshape(c, y, x, s).transpose(0, 3, 1, 2)
    return data.reshape(c * s, -1, y, x)


def _was_saved(file: ND2File, frame: int) -> bool:
    """Whether a frame is in the file. nd2 gives zeros for one that is not."""
    reader: Any = file._rdr
    return file.is_legacy or f"ImageDataSeq|{frame}!".encode() in reader.chunkmap
