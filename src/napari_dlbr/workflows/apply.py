"""Send another image through a saved registration."""

import logging
from pathlib import Path

import numpy as np
import torch

from napari_dlbr.backend.devices import Processor
from napari_dlbr.backend.filters import axis_positions
from napari_dlbr.backend.resample import (
    Interpolation,
    output_grid,
    resample_stack,
    specimen_positions,
    template_positions,
)
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.applying import ApplyOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.bridges import transform_to_vfb
from napari_dlbr.io.reports import REPORT_FILE, load_report
from napari_dlbr.io.stacks import check_writable, write_volume
from napari_dlbr.io.stacks.companions import read_companion
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.io.transforms import load_transform


def warp_volume(
    transform: Transform, volume: Volume, options: ApplyOptions, *, progress: Progress = silent
) -> Volume:
    """Resample a volume onto the template's grid or the specimen's. Its own grid places it.

    The result's `imaged` says where it has data.
    """
    if options.to == "vfb":
        raise UsageError("A transform alone does not say what its template is. Use apply_result.")
    warped, unreached = _warp(transform, volume, options, progress)
    if unreached:
        logging.getLogger("napari_dlbr").warning(unreached_note(unreached))
    return warped


def apply_result(
    result: str | Path,
    image: str | Path,
    out: str | Path,
    options: ApplyOptions,
    *,
    progress: Progress = silent,
) -> int:
    """Warp an image file into a new one, whose extension picks the format.

    Returns how many voxels were left empty because the map has no inverse there.
    An image with the shape of the grid that it comes from lies on that grid, unless its header
    says otherwise. A voxel size that was given for the registration still overrides the header.
    """
    transform = transform_to_vfb(result) if options.to == "vfb" else load_transform(result)
    home = transform.template_grid if options.to == "specimen" else transform.specimen_grid
    stated = "template_voxel_size" if options.to == "specimen" else "voxel_size"
    report = Path(result) / REPORT_FILE
    corrected = report.exists() and load_report(result).settings.get(stated) is not None
    volume = read_companion(
        Path(image),
        home,
        series=options.series,
        time_point=options.time_point,
        voxel_size=options.voxel_size,
        axes=options.axes,
        own_voxel_size=not corrected,
    )
    check_writable(out, volume.data.dtype)
    warped, unreached = _warp(transform, volume, options, progress)
    write_volume(warped, out)
    return unreached


def unreached_note(count: int) -> str:
    """Say how many voxels the inverse did not reach."""
    return f"{count:,} voxels were left empty: the map folds there, and has no certain inverse."


def _warp(
    transform: Transform, volume: Volume, options: ApplyOptions, progress: Progress
) -> tuple[Volume, int]:
    grid = transform.specimen_grid if options.to == "specimen" else transform.template_grid
    grid = output_grid(grid, options.output_voxel_size)
    check_voxels((len(volume.data), *grid.shape), volume.data.dtype)
    interpolation: Interpolation = "nearest" if options.labels else options.interpolation

    def on(device: torch.device) -> tuple[Volume, Volume | None]:
        if options.to == "specimen":
            positions, guessed = template_positions(transform, device)
        else:
            positions, guessed = specimen_positions(transform, device), None
        return resample_stack(volume, positions, grid, interpolation, progress), guessed

    warped, guessed = Processor(options.device).run(on)
    assert warped.imaged is not None
    if not warped.imaged.any():
        raise UsageError(
            f"No part of {volume.name} lands in {options.to} space. "
            "Check `to`, and the image's voxel size and origin."
        )
    return warped, 0 if guessed is None else _empty_cells(warped, warped.imaged, guessed)


def _empty_cells(volume: Volume, imaged: np.ndarray, cells: Volume) -> int:
    """Empty the voxels that lie in marked cells of a grid with the same axes, and count them."""
    axes = zip(axis_positions(cells.grid, volume.grid), cells.grid.shape, strict=True)
    z, y, x = (np.rint(index).astype(int).clip(0, size - 1) for index, size in axes)
    count = 0
    for plane in np.flatnonzero(cells.data[0].any(axis=(1, 2))[z]):
        marked = cells.data[0, z[plane]][np.ix_(y, x)]
        volume.data[:, plane, marked], imaged[plane, marked] = 0, False
        count += int(marked.sum())
    return count
