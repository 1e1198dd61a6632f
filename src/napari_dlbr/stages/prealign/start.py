"""From a stack to its reference channel and affine, by our pose search or by the paper's stage."""

from dataclasses import replace

import numpy as np

from napari_dlbr.core.grid import make_affine
from napari_dlbr.core.methods import Prealignment
from napari_dlbr.core.options.settings import StackOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.common_grid import paper_normalised
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.pose import Search
from napari_dlbr.stages.prealign.reference import choose_placement
from napari_dlbr.stages.prealign.size import check_field_of_view


def prealign(
    stack: Volume,
    target: Target,
    options: StackOptions,
    how: Prealignment,
    mask: Volume | None = None,
    progress: Progress = silent,
) -> Fit:
    channel = None if options.channel is None else stack.channel_index(options.channel)
    check_field_of_view(stack, target)
    search = Search(target, options.reversed_slices, options.part)
    if how == "pose" or (channel is None and len(stack.data) > 1):
        fit = choose_placement(stack, search, channel, mask, progress)
    else:
        unmoved = Transform(np.eye(4), target.template.volume.grid, stack.grid)
        fit = Fit(unmoved, channel or 0, target.reduce(stack.select(channel or 0), mask))
    if how == "pose":
        return fit
    affine = _paper_affine(stack.select(fit.channel), target, options.reversed_slices, progress)
    # That affine fails without a word on a brain that is turned.
    doubts = replace(
        search.doubts_about(fit.reduced, affine), other_channel=fit.doubts.other_channel
    )
    return replace(fit, transform=replace(fit.transform, affine=affine), doubts=doubts)


def _paper_affine(channel: Volume, target: Target, mirror: bool, progress: Progress) -> np.ndarray:
    from napari_dlbr.fitting.mattes import mattes_affine  # only this needs SimpleITK

    progress("affine", 0.0)
    moving, grid, unmirror = paper_normalised(channel), channel.grid, np.eye(4)
    if mirror:
        reverse = make_affine(np.diag([-1, 1, 1]), (grid.shape[0] - 1, 0, 0))
        unmirror = grid.matrix @ reverse @ np.linalg.inv(grid.matrix)
        moving = Volume(moving.data[:, ::-1], grid, name=channel.name)
    return unmirror @ mattes_affine(moving, paper_normalised(target.template.volume), progress)
