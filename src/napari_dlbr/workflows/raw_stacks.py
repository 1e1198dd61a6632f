"""Read again the raw stack that a result was made from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.report import Report
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.workflows.inputs import current_series, hash_stack


def read_same_stack(
    report: Report, grid: Grid, path: Path, hash_of: Callable[..., str] = hash_stack
) -> Volume | None:
    """The stack at `path` on the result's `grid`, or None if it is not the result's stack.

    `hash_of` may remember its answers, for a file that holds many series.
    """
    source = report.provenance.input
    # Format version 1 took each channel's file for a stack, and each tile for a series.
    joined = hash_of(path) == source.sha256
    if not joined and hash_of(path, join_channels=False) != source.sha256:
        return None
    volume = read_stack(
        path,
        series=current_series(report, path),
        time_point=source.time_point,
        voxel_size=grid.spacing,
        axes=report.settings.get("axes"),
        join_channels=joined,
    )
    same = volume.data.shape == (len(report.channels), *grid.shape)
    return replace(volume, grid=grid) if same else None
