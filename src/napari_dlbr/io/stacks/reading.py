"""Describing and reading a stack, whatever its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np

from napari_dlbr.core.errors import MissingVoxelSize, NotAVolume, UnreadableFile, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.methods import format_shape
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import limits
from napari_dlbr.io.stacks.errors import as_unreadable
from napari_dlbr.io.stacks.formats import format_of, load_format, stack_name
from napari_dlbr.io.stacks.series import Series, SeriesInfo

_MAX_LISTED = 8


def describe(path: str | Path) -> list[SeriesInfo]:
    """The images in a file, from its header alone."""
    with _opened(Path(path)) as found:
        return [series.info(stack_name(path)) for series in found]


def read_stack(
    path: str | Path,
    *,
    series: int | None = None,
    time_point: int | None = None,
    voxel_size: Sequence[float] | None = None,
    lazily: bool = False,
) -> Volume:
    """Read one volume, with all its channels, in the file's own type.

    `series` and `time_point` count from 1, and are needed only where there is a choice.
    `voxel_size` is in µm and z, y, x order, and overrides the file's. With `lazily`, the data
    are a dask array of slices, if the format can read one alone.
    """
    path = Path(path)
    with _opened(path) as found:
        index, info = _choose_series(path, found, series)
        chosen = found[index]
        limits.check_voxels(chosen.shape, chosen.dtype)
        time_index = _choose_time(path, info, time_point)
        grid = _grid(path, chosen, info, voxel_size)
        if lazily and chosen.load_slice is not None:
            data = _slice_by_slice(path.absolute(), index, time_index, info)
        else:
            data = _checked(chosen.load(time_index), info.shape_czyx)
    return Volume(data, grid, info.channels, path.name or stack_name(path))


def read_grid(path: Path, voxel_size: Sequence[float] | None = None) -> Grid:
    """The grid that `read_stack` would give, from the header alone."""
    with _opened(path) as found:
        index, info = _choose_series(path, found, None)
        return _grid(path, found[index], info, voxel_size)


def _grid(path: Path, series: Series, info: SeriesInfo, voxel_size: Sequence[float] | None) -> Grid:
    if voxel_size is not None:
        _check_voxel_size(voxel_size)
    spacing = info.voxel_size_um_zyx if voxel_size is None else voxel_size
    if spacing is None:
        raise MissingVoxelSize(
            f"{path} does not record its voxel size in z, y and x. "
            "Give it in micrometres, as z, y and x, with `voxel_size`."
        )
    return series.placement.grid(info.shape_czyx[1:], spacing)


def _checked(data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if data.shape != shape:
        raise ValueError(f"it holds {data.shape} voxels, and claims {shape}")
    return np.require(data, data.dtype.newbyteorder("="), ["C", "W", "E"])


def _slice_by_slice(path: Path, series: int, time: int, info: SeriesInfo) -> Any:
    try:
        import dask.array
    except ImportError as error:
        raise UsageError(
            'Reading lazily needs Dask. In the project\'s folder, run: pip install ".[napari]"'
        ) from error

    channels, depth, *plane = info.shape_czyx
    turn = Lock()

    # Every channel's layer asks for the same slice, and no file is held open meanwhile.
    @lru_cache(maxsize=4)
    def read(z: int) -> np.ndarray:
        with turn, _opened(path) as found:
            load = found[series].load_slice
            assert load is not None
            return _checked(load(time, z), (channels, 1, *plane))

    return dask.array.map_blocks(
        lambda block_id: read(block_id[1]),
        chunks=((channels,), (1,) * depth, *((n,) for n in plane)),
        meta=np.empty((0,) * 4, info.dtype),
        name=f"stack-{uuid4()}",
    )


@contextmanager
def _opened(path: Path) -> Iterator[list[Series]]:
    with as_unreadable(path):
        if not path.exists():
            raise UnreadableFile(f"{path} does not exist. Check its name and folder.")
        name = format_of(path)
        if name is None:
            raise UnreadableFile(
                f"{path} is not of a format that can be read. Use TIFF, LSM, CZI, LIF, ND2, "
                "NRRD, MHD, NIfTI or OME-Zarr."
            )
        with load_format(name).open_series(path) as found:
            if not found:
                raise ValueError("it holds no image")
            limits.check_count(len(found), "series")
            for series in found:
                if min(series.sizes.values(), default=1) < 1:
                    raise ValueError("an axis has no length")
                limits.check_count(series.shape[0], "channels")
            # One huge overview must not keep the stacks beside it from being read.
            smallest = min(found, key=lambda series: prod(series.shape))
            limits.check_voxels(smallest.shape, smallest.dtype)
            yield found


def _check_voxel_size(size: Sequence[float]) -> None:
    if len(size) != 3 or not all(0 < step < np.inf for step in size):
        raise UsageError(
            f"The voxel size {tuple(size)} is not three positive numbers. "
            "Give it in micrometres, as z, y and x, with `voxel_size`."
        )


def _choose_series(path: Path, found: list[Series], number: int | None) -> tuple[int, SeriesInfo]:
    infos = [each.info(stack_name(path)) for each in found]
    if number is not None and not 1 <= number <= len(infos):
        raise UnreadableFile(
            f"{path} has no series {number}. Choose from 1 to {len(infos)} with `series`."
        )
    wanted = range(len(infos)) if number is None else [number - 1]
    volumes = [index for index in wanted if infos[index].is_volume]
    if not volumes:
        subject = path if number is None else f"Series {number} of {path}"
        shape = format_shape(infos[wanted[0]].shape_czyx[1:])
        raise NotAVolume(
            f"{subject} is a single plane, not a volume: it has {shape} voxels in z, y, x. "
            "Choose a z-stack. If slices were saved as channels or time points, "
            "correct that in Fiji under Image > Properties."
        )
    if len(volumes) > 1:
        listed = ", ".join(f"{index + 1} ({infos[index].name})" for index in volumes[:_MAX_LISTED])
        more = ", ..." if len(volumes) > _MAX_LISTED else ""
        raise UnreadableFile(
            f"{path} holds {len(volumes)} volumes. Choose one with `series`: {listed}{more}."
        )
    return volumes[0], infos[volumes[0]]


def _choose_time(path: Path, info: SeriesInfo, number: int | None) -> int:
    if number is None and info.time_points == 1:
        return 0
    if number is None or not 1 <= number <= info.time_points:
        problem = f"{info.time_points} time points" if number is None else f"no time point {number}"
        raise UnreadableFile(
            f"{path} has {problem}. Choose from 1 to {info.time_points} with `time_point`."
        )
    return number - 1
