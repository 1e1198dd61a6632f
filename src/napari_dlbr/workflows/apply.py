"""Send another image through a saved registration."""

from pathlib import Path

import numpy as np

from napari_dlbr.backend.devices import pick_device
from napari_dlbr.backend.resample import (
    output_grid,
    resample,
    specimen_positions,
    template_positions,
)
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.applying import ApplyOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import check_writable, write_volume
from napari_dlbr.io.stacks.companions import read_companion
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.io.transforms import load_transform


def warp_volume(
    transform: Transform, volume: Volume, options: ApplyOptions, *, progress: Progress = silent
) -> Volume:
    """Resample a volume onto the template's grid or the specimen's. Its own grid places it."""
    device = pick_device(options.device)
    if options.to == "template":
        grid, positions = transform.template_grid, specimen_positions(transform, device)
    else:
        grid, positions = transform.specimen_grid, template_positions(transform, device)
    grid = output_grid(grid, options.output_voxel_size)
    check_voxels((len(volume.data), *grid.shape), volume.data.dtype)
    reached = np.zeros(grid.shape, bool)
    interpolation = "nearest" if options.labels else options.interpolation
    warped = resample(volume, positions, grid, interpolation, progress, reached)
    if not reached.any():
        raise UsageError(
            f"No part of {volume.name} lands in the {options.to}. "
            "Check `to`, and the image's voxel size and origin."
        )
    return warped


def apply_result(
    result: str | Path,
    image: str | Path,
    out: str | Path,
    options: ApplyOptions,
    *,
    progress: Progress = silent,
) -> None:
    """Warp an image file into a new one, whose extension picks the format.

    An image with the shape of the grid that it comes from is taken to lie on that grid.
    """
    transform = load_transform(result)
    home = transform.specimen_grid if options.to == "template" else transform.template_grid
    volume = read_companion(
        Path(image),
        home,
        series=options.series,
        time_point=options.time_point,
        voxel_size=options.voxel_size,
    )
    check_writable(out, volume.data.dtype)
    write_volume(warp_volume(transform, volume, options, progress=progress), out)
