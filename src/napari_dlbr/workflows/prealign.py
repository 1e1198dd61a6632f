"""From a stack to its reference channel and affine, by our pose search or by the paper's stage."""

from dataclasses import dataclass

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.grid import make_affine
from napari_dlbr.core.methods import Prealignment
from napari_dlbr.core.options.settings import StackOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.volume import Volume
from napari_dlbr.stages.prealign.paper import paper_normalised
from napari_dlbr.stages.prealign.reference import Choice, choose_placement
from napari_dlbr.stages.prealign.size import check_field_of_view
from napari_dlbr.stages.target import Target


@dataclass(frozen=True, eq=False)
class Start:
    """`reduced` is the reference channel as `Target.reduce` gives it."""

    channel: int
    reduced: Image
    affine: np.ndarray
    choice: Choice | None = None


def prealign(
    stack: Volume,
    target: Target,
    options: StackOptions,
    how: Prealignment,
    mask: Volume | None = None,
    progress: Progress = silent,
) -> Start:
    channel = None if options.channel is None else stack.channel_index(options.channel)
    check_field_of_view(stack, target)
    choice = None
    if how == "pose" or (channel is None and len(stack.data) > 1):
        choice = choose_placement(stack, target, channel, mask, options.reversed_slices, progress)
        channel, reduced = choice.best.channel, choice.best.image
        if how == "pose":
            return Start(channel, reduced, choice.best.pose.affine, choice)
    else:
        channel = channel or 0
        reduced = target.reduce(stack.select(channel), mask)
    affine = _paper_affine(stack.select(channel), target, options.reversed_slices, progress)
    return Start(channel, reduced, affine, choice)


def _paper_affine(channel: Volume, target: Target, mirror: bool, progress: Progress) -> np.ndarray:
    from napari_dlbr.stages.prealign.mattes import mattes_affine  # only this needs SimpleITK

    progress("affine", 0.0)
    moving, grid, unmirror = paper_normalised(channel), channel.grid, np.eye(4)
    if mirror:
        reverse = make_affine(np.diag([-1, 1, 1]), (grid.shape[0] - 1, 0, 0))
        unmirror = grid.matrix @ reverse @ np.linalg.inv(grid.matrix)
        moving = Volume(moving.data[:, ::-1], grid, name=channel.name)
    return unmirror @ mattes_affine(moving, paper_normalised(target.template.volume), progress)
