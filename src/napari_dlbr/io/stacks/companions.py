"""Images that belong to another one: masks, labels and further channels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.grid import IDENTITY, Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.reading import choose_series, grid_of, opened, read_stack

# A voxel or an image that differs from its stack's by more than this factor is in another unit.
_MAX_RATIO = 100
# A tiny image is only a crop, unless its voxels are also this much finer.
_MAX_FINER = 20


def read_companion(
    path: Path,
    grid: Grid,
    *,
    series: int | None = None,
    time_point: int | None = None,
    voxel_size: Sequence[float] | None = None,
    axes: str | None = None,
    own_voxel_size: bool = False,
) -> Volume:
    """Read an image in the space of `grid`, and place it by what its header states.

    Drawing programs often lose the calibration, so an image of the grid's shape takes from the
    grid whatever its header leaves out. It takes the grid's voxel size too, since the user may
    have corrected that, unless `own_voxel_size`.
    """
    with opened(path, axes, join_channels=False) as found:
        index, info = choose_series(path, found, series)
        header, shape = found[index].placement, info.shape_czyx[1:]
        if voxel_size is None and shape == grid.shape:
            placed = _place_alike(path, header, grid, own_voxel_size)
        else:
            placed = _place_other(header, grid_of(path, found[index], info, voxel_size), grid)
    _check_placed(path, placed, grid)
    volume = read_stack(
        path,
        series=series,
        time_point=time_point,
        voxel_size=placed.spacing,
        axes=axes,
        join_channels=False,
    )
    return replace(volume, grid=placed)


def _place_alike(path: Path, header: Placement, grid: Grid, own_voxel_size: bool) -> Grid:
    """The grid of an image that has the shape of `grid`."""
    size = header.voxel_size or (1, 1, 1)
    own = _in_unit_of(header.grid(grid.shape, size), grid.spacing)
    ratio = np.divide(own.spacing, grid.spacing)
    same_size = np.allclose(ratio, 1, atol=1e-3)
    if not same_size and size == (1, 1, 1):  # no calibration, or a placeholder for one
        if own.mirrored and not grid.mirrored:
            raise UnreadableFile(
                f"{path} says that it is stored mirrored, but has no voxel size to place it by. "
                "Give that in micrometres with `voxel_size`."
            )
        return grid
    trusted = own_voxel_size and (np.abs(np.log(ratio)) < np.log(_MAX_RATIO)).all()
    # A z step of 1 is what ImageJ makes of one that was lost.
    depth = grid.spacing[0] if size[0] == 1 else own.spacing[0]
    spacing = (depth, *own.spacing[1:]) if trusted else grid.spacing
    if _states_position(own) or (header.has_axes and _same_box(own, grid)):
        placed = replace(own, spacing=spacing)
        if not (same_size or trusted) and not np.allclose(own.direction, grid.direction, atol=1e-4):
            # The origin was reckoned with the voxel size that is being set aside.
            placed = placed.around(grid.centre, grid.shape, spacing)
    else:
        placed = replace(grid, spacing=spacing)
    # Headers round their numbers, and labels must still be taken voxel for voxel.
    near = np.abs(grid.to_index(placed.corners()) - grid.to_index(grid.corners())).max() < 0.1
    return grid if near else placed


def _place_other(header: Placement, own: Grid, grid: Grid) -> Grid:
    """The grid of an image of another shape, or whose voxel size the user has given."""
    if header.voxel_size:
        stated = _in_unit_of(replace(own, spacing=header.voxel_size), own.spacing)
        own = replace(own, origin=stated.origin)
    if grid.mirrored and not (header.has_axes or _states_position(own)):
        # Fiji keeps the order of the slices, and drops the sign of their step.
        return replace(own, origin=grid.origin, direction=grid.direction)
    return own


def _in_unit_of(own: Grid, voxel_size: Sequence[float]) -> Grid:
    """A grid in µm, if `voxel_size` shows that its numbers are out by a factor of 1000."""
    for factor in (1000, 1 / 1000):
        if np.allclose(np.multiply(own.spacing, factor), voxel_size, rtol=0.02, atol=0):
            spacing, origin = np.multiply([own.spacing, own.origin], factor)
            return Grid(own.shape, spacing, origin, own.direction)
    return own


def _states_position(grid: Grid) -> bool:
    return any(grid.origin) or grid.direction != IDENTITY


def _same_box(one: Grid, other: Grid) -> bool:
    """Whether two grids cover the same space with other axes, as after reorienting an image."""
    apart = np.abs(np.sort(one.corners(), axis=0) - np.sort(other.corners(), axis=0)).max()
    return one.direction != other.direction and bool(apart <= 1.01 * max(other.spacing))


def _check_placed(path: Path, own: Grid, grid: Grid) -> None:
    """Refuse an image in the wrong unit or place, before its voxels are read."""
    size = " × ".join(f"{step:.4g}" for step in own.spacing)
    finer = max(own.spacing) * _MAX_FINER < max(grid.spacing)
    if finer and own.extent.max() * _MAX_RATIO < grid.extent.max():
        in_mm = " ".join(f"{1000 * step:.6g}" for step in own.spacing)
        raise UnreadableFile(
            f"{path} has voxels of {size} µm, and so is only {own.extent.max():.3g} µm across. If "
            f"its header is in mm without saying so, as Slicer writes, give `voxel_size={in_mm}`."
        )
    if min(own.spacing) > _MAX_RATIO * max(grid.spacing):
        raise UnreadableFile(
            f"{path} has voxels of {size} µm, far larger than those that it is to be matched "
            "with. Give their size in micrometres with `voxel_size`."
        )
    ours, theirs = own.corners(), grid.corners()
    apart = (ours.min(0) >= theirs.max(0)).any() or (ours.max(0) <= theirs.min(0)).any()
    if apart and own.shape == grid.shape:
        raise UnreadableFile(
            f"The origin and axes in the header of {path} put it outside the image that it is to "
            "be matched with. Correct them, or save it as a TIFF to have it taken voxel for voxel."
        )


def read_mask(path: Path, grid: Grid) -> Volume:
    """Where a companion is not zero."""
    mask = read_companion(path, grid)
    if not np.allclose(mask.grid.extent, grid.extent, rtol=0.05):
        raise UnreadableFile(
            f"The mask {path.name} has {mask.grid.shape} voxels and covers another volume than "
            f"its image, of {grid.shape}. Draw it over that image."
        )
    if not mask.data[0].any():
        raise UnreadableFile(f"The mask {path.name} is empty. Make it non-zero over the brain.")
    return Volume(mask.data[0] != 0, mask.grid, name=mask.name)
