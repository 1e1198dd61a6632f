"""Images as the paper's networks and baselines take them: normalised, and on one grid."""

from collections.abc import Sequence

import numpy as np
import torch

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.resample import resample, specimen_positions
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.percentiles import percentile_range, rescale
from napari_dlbr.fitting.target import Target


def paper_normalised(channel: Volume) -> Volume:
    """Clipped to the 0.01 and 99.9 percentiles of the foreground, and scaled to [0, 1]."""
    return Volume(
        rescale(channel.data, *percentile_range(channel)), channel.grid, name=channel.name
    )


def paper_moving(
    channel: Volume,
    affine: np.ndarray,
    grid: Grid,
    progress: Progress = silent,
    device: torch.device = CPU,
) -> Volume:
    """A raw channel, normalised, on `grid` by cubic B-spline, with overshoots clipped."""
    positions = specimen_positions(Transform(affine, grid, channel.grid), device)
    volume = resample(paper_normalised(channel), positions, grid, "cubic", progress, compiled=True)
    volume.data.clip(0, 1, out=volume.data)
    return volume


def paper_fixed(target: Target, shape: Sequence[int]) -> Volume:
    """Return the template, treated likewise, on a grid of this shape and its own extent."""
    volume = target.template.volume
    return paper_moving(volume, np.eye(4), volume.grid.resized(shape), device=target.device)
