"""Pull every channel of a raw stack through a map, interpolating once."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.devices import CPU, DEVICES
from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, look_up, map_points, within
from napari_dlbr.backend.splines import REACH, look_up_cubic
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.backend.tiles import Box, Tile, Tiling
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.spool import release
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume

Interpolation = Literal["nearest", "linear", "cubic"]

# The compiled sampler is so quick that smaller tiles would spend much of their time in Python.
_COMPILED_TILE = (32, 96, 128)
_MARGINS = {"nearest": 1, "linear": 1, "cubic": REACH}
_MOST_INVERSE_NODES = 1_500_000
# Cubic interpolation feels a gap's edge for about five voxels, so that far is filled.
_FILL_SIGMAS_VOX = {"linear": 0.5, "cubic": 1.5}


def output_grid(grid: Grid, voxel_size: tuple[float, ...] | None) -> Grid:
    """Return the grid itself, or one with other voxels that starts at the same point."""
    if voxel_size is None:
        return grid
    shape = np.ceil(grid.extent / voxel_size - 1e-6)
    if np.prod(shape) > 64 * np.prod(grid.shape, dtype=float):
        raise UsageError(
            f"An output voxel size of {voxel_size} is far finer than the grid's own, "
            f"{grid.spacing}. Give it in micrometres."
        )
    return Grid(shape, voxel_size, grid.origin, grid.direction)


def specimen_positions(transform: Transform, device: torch.device = CPU) -> Image:
    """Tabulate the map on a lattice over the template. Trilinear interpolation gives it exactly."""
    if transform.field is None:
        lattice = _affine_lattice(transform.template_grid)
        points = grid_points(lattice, device)
    else:
        # One node more all round, for the half voxel past the field's outer centres.
        nodes = transform.field.grid
        lattice = nodes.cropped((-1, -1, -1), [n + 2 for n in nodes.shape])
        field = Image.of_field(transform.field, device).regridded(lattice)
        points = grid_points(lattice, device) + field.values.movedim(0, -1)
    return Image(map_points(transform.affine, points).movedim(-1, 0), lattice)


def template_positions(transform: Transform, device: torch.device = CPU) -> tuple[Image, Volume]:
    """Tabulate the map's inverse on a lattice over the specimen, which is finer than the field.

    Also returns which of the lattice's cells hold only guesses: those where the inverse did not
    converge at a corner, or where the map folds and the corners lie on different layers.
    """
    grid = transform.specimen_grid
    if transform.field is None:
        lattice = _affine_lattice(grid)
    else:
        spacing = np.maximum(min(transform.field.grid.spacing) / 2, grid.spacing)
        crowding = np.prod(grid.extent / spacing) / _MOST_INVERSE_NODES
        lattice = grid.respaced(spacing * max(crowding, 1) ** (1 / 3), margin=1)
    planes = in_parallel(transform.invert, list(lattice.points()))
    points, converged = (np.stack(parts) for parts in zip(*planes, strict=True))
    positions = Image(as_tensor(points, device).movedim(-1, 0), lattice)

    cells = lattice.cropped((0.5, 0.5, 0.5), [n - 1 for n in lattice.shape])
    failed = Image(as_tensor(~converged[None], device), lattice).regridded(cells).values[0] > 0.1
    middles = positions.regridded(cells).values.movedim(0, -1)
    if transform.field is not None:
        middles = middles + Image.of_field(transform.field, device).at(middles)[0].movedim(0, -1)
    miss = (map_points(transform.affine, middles) - grid_points(cells, device)).norm(dim=-1)
    return positions, Volume((failed | (miss > max(cells.spacing) / 4)).cpu().numpy(), cells)


def resample_stack(
    volume: Volume,
    positions: Image,
    grid: Grid,
    interpolation: Interpolation = "linear",
    progress: Progress = silent,
) -> Volume:
    """Resample a user's stack so that nothing in it is lost. `imaged` says where it has data."""
    imaged = np.zeros(grid.shape, bool)
    moved = resample(
        volume, positions, grid, interpolation, progress, imaged, average=True, compiled=True
    )
    return replace(moved, imaged=imaged)


def resample(
    volume: Volume,
    positions: Image,
    grid: Grid,
    interpolation: Interpolation = "linear",
    progress: Progress = silent,
    coverage: np.ndarray | None = None,
    *,
    average: bool = False,
    compiled: bool = False,
) -> Volume:
    """Return `volume` on `grid`, in its own type, and zero where nothing was imaged.

    `positions` says where each point of `grid` lies in the volume, on a lattice with the
    same axes as `grid`. `coverage`, an array of zeros, is set to 1 where every channel has data.

    Each voxel is sampled at its centre. With `average`, a voxel that is larger than the volume's
    is the mean of samples spread over it; labels, which take the nearest voxel, never are.
    `compiled` takes the faster sampler on a CPU. It agrees with torch's up to rounding.
    """
    compiled = compiled and positions.device == CPU
    nodes = map_points(np.linalg.inv(volume.grid.matrix), positions.values.movedim(0, -1))
    tiling = Tiling(
        Image(nodes.movedim(-1, 0).contiguous(), positions.grid),
        grid,
        volume.grid,
        _COMPILED_TILE if compiled else DEVICES[positions.device.type].tile,
        average and interpolation != "nearest",
    )
    result = np.zeros((len(volume.data), *grid.shape), volume.data.dtype.newbyteorder("="))

    boxes = tiling.boxes()

    def fill(box: Box) -> None:
        for tile in tiling.tiles(box):
            values, imaged = _sample_tile(volume, tile, interpolation, compiled)
            np.copyto(result[:, *tile.box], values, "unsafe")
            if coverage is not None:
                coverage[tile.box] = imaged
        if box[2].stop == boxes[-1][2].stop:  # neighbours in a row share most of their pages
            release(volume.data)

    progress("resample", 0.0)
    in_parallel(fill, boxes, partial(progress, "resample"))
    return Volume(result, grid, volume.channels, volume.name)


def _affine_lattice(grid: Grid) -> Grid:
    """Make a lattice for an affine map.

    Eight nodes would hold the map, but a tile's nodes also bound its part of the stack.
    """
    return grid.respaced(np.maximum(grid.extent / 64, grid.spacing), margin=2)


def _sample_tile(
    volume: Volume, tile: Tile, interpolation: Interpolation, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile's values, and which of its voxels were imaged in every channel."""
    shape, margin = np.array(volume.grid.shape), _MARGINS[interpolation]
    start = np.clip(np.floor(tile.low).astype(int) - margin, 0, shape - 1)
    stop = np.clip(np.ceil(tile.high).astype(int) + margin + 1, start + 1, shape)
    window = tuple(map(slice, start, stop))
    # The part ends where the stack does, or else beyond every index.
    part, index, known = volume.data[:, *window], tile.index(start), _known_voxels(volume, window)
    count = math.prod(tile.counts)

    if interpolation == "nearest":
        values, imaged = _nearest(part, index), within(index, part.shape[1:]).cpu().numpy()
        if known is not None:
            imaged = imaged & _nearest(known, index)
        np.copyto(values, values.dtype.type(0), where=~imaged)
        return values, imaged if known is None else imaged.all(axis=0)

    if known is not None:
        part = _fill_gaps(part, known, _FILL_SIGMAS_VOX[interpolation])
    if count > 1 and interpolation == "linear":
        index = tile.as_areas(index)
    samples, inside = _interpolate(part, index, interpolation, compiled, rounded=count == 1)
    if known is not None:
        inside = inside & torch.from_numpy(_nearest(known, index)).to(index.device)
        samples *= inside
    if count > 1:
        samples, inside = _voxel_means(tile, samples, inside)
    imaged = inside.cpu().numpy()
    return _for_type(samples, volume.data.dtype), imaged if known is None else imaged.all(axis=0)


def _known_voxels(volume: Volume, window: Box) -> np.ndarray | None:
    """Return which voxels of a window were scanned and are numbers, or None if all are."""
    known = np.isfinite(volume.data[:, *window]) if volume.data.dtype.kind == "f" else np.True_
    if volume.imaged is not None:
        known = known & np.broadcast_to(volume.imaged, volume.grid.shape)[None, *window]
    return None if known.all() else np.asarray(known)


def _fill_gaps(part: np.ndarray, known: np.ndarray, sigma: float) -> np.ndarray:
    """Give unknown voxels the mean of the known ones nearby, so that they darken no neighbour."""
    values, weights = as_tensor(np.where(known, part, 0), CPU), as_tensor(known, CPU)
    nearby = blur(values, sigma) / blur(weights, sigma).clamp_(min=1e-20)
    return torch.where(weights > 0, values, nearby).numpy()


def _nearest(part: np.ndarray, index: Tensor) -> np.ndarray:
    """Take the nearest voxels by indexing, which keeps ids of any width exact."""
    nearest = index.round().long().cpu().numpy()
    return part[:, *map(np.clip, nearest, (0, 0, 0), np.subtract(part.shape[1:], 1))]


def _interpolate(
    part: np.ndarray, index: Tensor, interpolation: Interpolation, compiled: bool, rounded: bool
) -> tuple[Tensor, Tensor]:
    """Return samples, which are zero outside the part, and which of them are inside.

    With `rounded`, the compiled sampler may return them in the part's own type.
    """
    cubic = interpolation == "cubic"
    if compiled:
        from napari_dlbr.backend.compiled import sample  # A GPU host need not have llvmlite.

        values, mask = sample(part, index.numpy(), cubic=cubic, rounded=rounded)
        return torch.from_numpy(values), torch.from_numpy(mask)
    samples = (look_up_cubic if cubic else look_up)(as_tensor(part, index.device), index)
    inside = within(index, part.shape[1:])
    return samples.mul_(inside.view(torch.uint8).float()), inside


def _voxel_means(tile: Tile, samples: Tensor, imaged: Tensor) -> tuple[Tensor, Tensor]:
    """Average each voxel's imaged samples. A voxel counts as imaged if half of them are."""
    counts = tile.total(imaged.view(torch.uint8).float())
    imaged = counts >= math.prod(tile.counts) / 2
    return tile.total(samples).mul_(imaged / counts.clamp_(min=1)), imaged


def _for_type(samples: Tensor, dtype: np.dtype) -> np.ndarray:
    """Round and clip to an integer type's range, so that an overshoot never wraps around."""
    if dtype.kind in "iu" and samples.is_floating_point():
        limits = np.iinfo(dtype)
        # float32 rounds the top of a wide type up, past the range.
        top = limits.max if limits.bits <= 16 else float(np.nextafter(np.float32(limits.max), 0))
        samples = samples.round_().clamp_(float(limits.min), top)
    elif dtype.kind == "b":
        samples = samples > 0.5
    return samples.cpu().numpy()
