"""Describing and reading a stack, whatever its format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np

from napari_dlbr.core.errors import MissingVoxelSize, NotAVolume, UnreadableFile, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.methods import format_shape
from napari_dlbr.core.spool import spool, worth_spooling
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import limits
from napari_dlbr.io.stacks.channels import channel_files, open_joined, stack_name
from napari_dlbr.io.stacks.errors import as_unreadable
from napari_dlbr.io.stacks.formats import file_stem, format_of, load_format
from napari_dlbr.io.stacks.relabel import parse_axes, with_axes
from napari_dlbr.io.stacks.series import Series, SeriesInfo

_MAX_LISTED = 8


def describe(
    path: str | Path, *, axes: str | None = None, join_channels: bool = True
) -> list[SeriesInfo]:
    """The images in a file, from its header alone. The options are those of `read_stack`."""
    with opened(Path(path), axes, join_channels) as found:
        name = stack_name(path) if join_channels else file_stem(path)
        return [series.info(name) for series in found]


def read_stack(
    path: str | Path,
    *,
    series: int | None = None,
    time_point: int | None = None,
    voxel_size: Sequence[float] | None = None,
    axes: str | None = None,
    join_channels: bool = True,
    lazily: bool = False,
) -> Volume:
    """Read one volume, with all its channels, in the file's own type.

    `series` and `time_point` count from 1, and are needed only where there is a choice.
    `voxel_size` is in µm and z, y, x order, and overrides the file's. `axes`, such as "ZYXC",
    overrides the file's names for its axes. The first of a set of files such as C1-a.tif and
    C2-a.tif stands for them all, unless `join_channels` is false. With `lazily`, the data are
    a dask array of slices, if the format can read one alone.
    """
    path = Path(path)
    with opened(path, axes, join_channels) as found:
        index, info = choose_series(path, found, series)
        chosen = found[index]
        limits.check_voxels(chosen.shape, chosen.dtype)
        if axes is None:
            _check_width(path, info)
        time_index = _choose_time(path, info, time_point)
        grid = grid_of(path, chosen, info, voxel_size)
        if lazily and chosen.load_slice is not None:
            reopen = partial(opened, path.absolute(), axes, join_channels)
            data = _slice_by_slice(reopen, index, time_index, info)
        else:
            data = _load(chosen, time_index)
        imaged = chosen.load_imaged(time_index) if chosen.load_imaged else None
    name = path.name or file_stem(path)
    return Volume(data, grid, info.channels, name, imaged, info.slice_direction)


def read_grid(path: Path, voxel_size: Sequence[float] | None = None) -> Grid:
    """The grid that `read_stack` would give, from the header alone."""
    with opened(path) as found:
        index, info = choose_series(path, found, None)
        return grid_of(path, found[index], info, voxel_size)


def renumbered_series(path: str | Path) -> dict[int, int]:
    """Each series number of version 0.1, in which every tile had one, to its number now.

    Empty unless the file has tiles that are joined. Stored results name series by the old numbers.
    """
    numbers: dict[int, int] = {}
    with opened(Path(path)) as found:
        for now, series in enumerate(found, 1):
            if 0 in series.tiles:  # the next stored image begins
                before = len(numbers)
            numbers |= {before + tile + 1: now for tile in series.tiles}
        return numbers if len(numbers) > len(found) else {}


def unknown_format(path: Path) -> str:
    """The message for a file that no reader takes."""
    return (
        f"{path} is not of a format that can be read. Save it as TIFF from Fiji, or use LSM, CZI, "
        "LIF, ND2, OIB, OIF, OIR, IMS, NRRD, MHD, NIfTI or OME-Zarr."
    )


def _check_width(path: Path, info: SeriesInfo) -> None:
    """Refuse an array of (z, y, x, c) that was saved as if it were (z, c, y, x)."""
    channels, _, _, width = info.shape_czyx
    if width <= limits.FEW_CHANNELS < channels:
        raise UnreadableFile(
            f"{path} claims {channels} channels that are {width} voxels wide, so its axes seem to "
            "be mixed up. If the channels were saved last, give `axes=ZYXC`."
        )


def grid_of(
    path: Path, series: Series, info: SeriesInfo, voxel_size: Sequence[float] | None
) -> Grid:
    """A series' grid, with the user's voxel size if one is given."""
    if voxel_size is not None:
        _check_voxel_size(voxel_size)
    spacing = info.voxel_size_um_zyx if voxel_size is None else voxel_size
    if spacing is None:
        raise MissingVoxelSize(
            f"{path} does not record its voxel size in z, y and x. "
            "Give it in micrometres, as z, y and x, with `voxel_size`."
        )
    return series.placement.grid(info.shape_czyx[1:], spacing)


def _load(series: Series, time: int) -> np.ndarray:
    """Read a volume into memory or, if it is very large, into a temporary file."""
    shape, load = series.shape, series.load_slice
    if load is None or not worth_spooling(shape, series.dtype):
        return _checked(series.load(time), shape)
    one, dtype = (shape[0], 1, *shape[2:]), np.dtype(series.dtype).newbyteorder("=")
    return spool(lambda z: _checked(load(time, z), one), shape, dtype)


def _checked(data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if data.shape != shape:
        raise ValueError(f"it holds {data.shape} voxels, and claims {shape}")
    return np.require(data, data.dtype.newbyteorder("="), ["C", "W", "E"])


def _slice_by_slice(reopen: Callable[[], Any], series: int, time: int, info: SeriesInfo) -> Any:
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
        with turn, reopen() as found:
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
def opened(
    path: Path, axes: str | None = None, join_channels: bool = True
) -> Iterator[list[Series]]:
    """Open a stack's series, within the limits. Any failure inside becomes `UnreadableFile`."""
    wanted = None if axes is None else parse_axes(axes)
    with as_unreadable(path):
        if not path.exists():
            raise UnreadableFile(f"{path} does not exist. Check its name and folder.")
        if (name := format_of(path)) is None:
            raise UnreadableFile(unknown_format(path))
        files = channel_files(path) if join_channels else [path]
        with open_joined(files) if files[1:] else load_format(name).open_series(path) as found:
            if not found:
                raise ValueError("it holds no image")
            if wanted:
                found = [with_axes(each, wanted) if _has_pages(each) else each for each in found]
            limits.check_count(len(found), "series")
            for series in found:
                if min(series.sizes.values(), default=1) < 1:
                    raise ValueError("an axis has no length")
                limits.check_count(series.shape[0], "channels")
            # One huge overview must not keep the stacks beside it from being read.
            smallest = min(found, key=lambda series: prod(series.shape))
            limits.check_voxels(smallest.shape, smallest.dtype)
            yield found


def _has_pages(series: Series) -> bool:
    """Whether a series is more than one plane, such as a snapshot beside a stack."""
    return prod(series.shape[:2]) * series.sizes.get("T", 1) > 1


def _check_voxel_size(size: Sequence[float]) -> None:
    if len(size) != 3 or not all(0 < step < np.inf for step in size):
        raise UsageError(
            f"The voxel size {tuple(size)} is not three positive numbers. "
            "Give it in micrometres, as z, y and x, with `voxel_size`."
        )


def choose_series(path: Path, found: list[Series], number: int | None) -> tuple[int, SeriesInfo]:
    """The index and description of the volume that `number` names, or of the only one."""
    infos = [each.info(file_stem(path)) for each in found]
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
            "give `axes=ZYX`."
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
