"""Choose the reference stain, and settle its pose."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.volume import Volume
from napari_dlbr.stages.deform.matching import overall_agreement
from napari_dlbr.stages.deform.refine import QUICK_SCHEDULE, refine
from napari_dlbr.stages.prealign.pose import Pose, polish_pose, search_poses
from napari_dlbr.stages.prealign.size import check_fitted_size, check_spread
from napari_dlbr.stages.target import Target

_CLEAR_LEAD = 0.12
"""A lead in the affine's correlation that needs no second look."""
_MOST_CONTENDERS = 4


@dataclass(frozen=True, eq=False)
class Placement:
    """A channel (by index), as the fit sees it, in one pose."""

    channel: int
    image: Image
    pose: Pose


@dataclass(frozen=True, eq=False)
class Choice:
    """The best placement, and how nearly others fitted, as shares of its own agreement."""

    best: Placement
    other_pose: float = 0.0
    other_channel: tuple[int, float] | None = None


def choose_placement(
    stack: Volume,
    target: Target,
    channel: int | None,
    mask: Volume | None,
    mirror: bool,
    progress: Progress = silent,
) -> Choice:
    """Search the given channel, or else every one, for the template."""
    channels = range(len(stack.data)) if channel is None else [channel]
    report = partial(progress, "pose")

    def search(index: int) -> list[Placement] | UnusableStack:
        try:
            image = target.reduce(stack.select(index), mask)
        except UnusableStack as empty:
            return empty
        return [Placement(index, image, p) for p in search_poses(target, image, mirror=mirror)]

    def polish(each: Placement) -> Placement:
        return replace(each, pose=polish_pose(target, each.image, each.pose.affine))

    report(0.0)
    searched = in_parallel(search, channels, lambda share: report(0.8 * share))
    found = [each for one in searched if isinstance(one, list) for each in one]
    if not found and isinstance(searched[-1], UnusableStack):
        raise searched[-1]
    found = _contenders(in_parallel(polish, _contenders(found, 1.5)))
    check_spread(stack, target, found[0].image, found[0].pose)
    choice = Choice(found[0]) if len(found) == 1 else _second_look(target, found, progress)
    check_fitted_size(stack, choice.best.pose)
    report(1.0)
    return choice


def _contenders(placements: list[Placement], leeway: float = 1.0) -> list[Placement]:
    ranked = sorted(placements, key=lambda each: -each.pose.score)[:_MOST_CONTENDERS]
    return [p for p in ranked if p.pose.score >= ranked[0].pose.score - leeway * _CLEAR_LEAD]


def _second_look(target: Target, placements: list[Placement], progress: Progress) -> Choice:
    """An affine mostly compares outlines. Deform each contender a little, and compare insides."""

    def agreement(each: Placement) -> float:
        field = refine(target, each.image, each.pose.affine, schedule=QUICK_SCHEDULE)
        return overall_agreement(target, each.image, each.pose.affine, field) + 1e-6

    agreements = in_parallel(agreement, placements, partial(part_of(progress, "pose", 0.8, 1), ""))
    first, *rest = np.argsort(agreements, kind="stable")[::-1]
    best = placements[first]
    rivals = [(placements[i].channel, agreements[i] / agreements[first]) for i in rest]
    return Choice(
        best,
        max((share for index, share in rivals if index == best.channel), default=0.0),
        next((rival for rival in rivals if rival[0] != best.channel), None),
    )
