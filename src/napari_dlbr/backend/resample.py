"""Pull every channel of a raw stack through a map, interpolating once."""

from functools import partial
from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.filters import Band, along_axes, bands, regrid_matrices
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor, look_up, map_points, within
from napari_dlbr.backend.splines import REACH, look_up_cubic
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume

Interpolation = Literal["nearest", "linear", "cubic"]

# A tile's coordinates and its part of the stack fit a CPU's cache; a GPU wants fewer launches.
_TILES = {"cpu": (16, 64, 96), "cuda": (32, 256, 256)}
_MARGINS = {"nearest": 1, "linear": 1, "cubic": REACH}
_MOST_INVERSE_NODES = 1_500_000
_WIDEST_STEP_VOX = 3


def output_grid(grid: Grid, voxel_size: tuple[float, ...] | None) -> Grid:
    """The grid itself, or a coarser one that starts at the same point."""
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
    """φ on a lattice over the template, such that trilinear interpolation gives it exactly."""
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


def template_positions(transform: Transform, device: torch.device = CPU) -> Image:
    """The inverse of φ on a lattice over the specimen, finer than the field."""
    grid = transform.specimen_grid
    if transform.field is None:
        lattice = _affine_lattice(grid)
    else:
        spacing = np.maximum(min(transform.field.grid.spacing) / 2, grid.spacing)
        crowding = np.prod(grid.extent / spacing) / _MOST_INVERSE_NODES
        lattice = grid.respaced(spacing * max(crowding, 1) ** (1 / 3), margin=1)
    points = np.stack(in_parallel(transform.to_template, list(lattice.points())))
    return Image(as_tensor(points, device).movedim(-1, 0), lattice)


def resample(
    volume: Volume,
    positions: Image,
    grid: Grid,
    interpolation: Interpolation = "linear",
    progress: Progress = silent,
    coverage: np.ndarray | None = None,
) -> Volume:
    """`volume` on `grid`, in its own type, and zero where the map leaves the stack.

    `positions` says where each point of `grid` lies in the volume, on a lattice with the
    same axes as `grid`. `coverage`, an array of zeros, is set to 1 wherever there is data.
    """
    device = positions.device
    nodes = map_points(np.linalg.inv(volume.grid.matrix), positions.values.movedim(0, -1))
    nodes = nodes.movedim(-1, 0).contiguous()
    matrices = regrid_matrices(positions.grid, grid, device)
    axes = map(bands, matrices, _tile_shape(nodes, np.divide(grid.spacing, positions.grid.spacing)))
    result = np.zeros((len(volume.data), *grid.shape), volume.data.dtype.newbyteorder("="))

    def fill(tile: tuple[Band, ...]) -> None:
        where, node_ranges, weights = zip(*tile, strict=True)
        sampled = _sample_tile(volume.data, nodes[:, *node_ranges], weights, interpolation)
        if sampled is not None:
            values, inside = sampled
            np.copyto(result[:, *where], values, "unsafe")
            if coverage is not None:
                coverage[where] = inside

    progress("resample", 0.0)
    in_parallel(fill, list(product(*axes)), partial(progress, "resample"))
    return Volume(result, grid, volume.channels, volume.name)


def _tile_shape(nodes: Tensor, voxel_in_nodes: np.ndarray) -> list[int]:
    """Fewer voxels where they lie far apart in the stack, so that a tile's part of it is small."""
    gaps = [float(nodes.diff(dim=axis).abs().amax(dim=0).mean()) for axis in (1, 2, 3)]
    steps = np.maximum(voxel_in_nodes * gaps / _WIDEST_STEP_VOX, 1)
    return np.ceil(_TILES[nodes.device.type] / steps).astype(int).tolist()


def _affine_lattice(grid: Grid) -> Grid:
    """Eight nodes would hold an affine, but a tile's nodes also bound its part of the stack."""
    return grid.respaced(np.maximum(grid.extent / 64, grid.spacing), margin=2)


def _sample_tile(
    data: np.ndarray, nodes: Tensor, weights: tuple[Tensor, ...], interpolation: Interpolation
) -> tuple[np.ndarray, np.ndarray | np.bool_] | None:
    """A tile's values and which of them were imaged, or None if it misses the stack."""
    shape = np.array(data.shape[1:])
    low, high = (x.cpu().numpy() for x in torch.aminmax(nodes.reshape(3, -1), dim=1))
    if (high < -0.5).any() or (low > shape - 0.5).any():
        return None
    margin = _MARGINS[interpolation]
    start = np.clip(np.floor(low).astype(int) - margin, 0, shape - 1)
    stop = np.clip(np.ceil(high).astype(int) + margin + 1, start + 1, shape)
    part = data[:, *map(slice, start, stop)]
    index = along_axes(nodes - as_tensor(start, nodes.device).view(3, 1, 1, 1), weights)
    # The part ends where the stack does, or else beyond every index.
    at_edge = (low < -0.5).any() or (high > shape - 0.5).any()
    inside = within(index, part.shape[1:]).cpu().numpy() if at_edge else np.True_
    if not inside.any():
        return None

    if interpolation == "nearest":
        # Indexing keeps ids of any width exact, which a float32 sampler would not.
        nearest = index.round_().long().cpu().numpy()
        values = part[:, *map(np.clip, nearest, (0, 0, 0), stop - start - 1)]
    else:
        sampler = look_up if interpolation == "linear" else look_up_cubic
        values = _for_type(sampler(as_tensor(part, nodes.device), index), data.dtype)
    if at_edge:
        np.copyto(values, values.dtype.type(0), where=~inside)
    return values, inside


def _for_type(samples: Tensor, dtype: np.dtype) -> np.ndarray:
    """Round and clip to an integer type's range, so that an overshoot never wraps around."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        # float32 rounds the top of a wide type up, past the range.
        top = limits.max if limits.bits <= 16 else float(np.nextafter(np.float32(limits.max), 0))
        samples = samples.round_().clamp_(float(limits.min), top)
    elif dtype.kind == "b":
        samples = samples > 0.5
    return samples.cpu().numpy()
