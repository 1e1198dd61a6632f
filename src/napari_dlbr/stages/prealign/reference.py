"""Choose the reference stain, and settle its pose."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.affine import Pose, polish_pose
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import overall_agreement
from napari_dlbr.fitting.refine import QUICK_SCHEDULE, refine
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.pose import search_poses
from napari_dlbr.stages.prealign.size import check_fitted_size, check_spread

_CLEAR_LEAD = 0.12
"""A lead in the affine's correlation that needs no second look."""
_MOST_CONTENDERS = 4


@dataclass(frozen=True, eq=False)
class Placement:
    """A channel (by index), as the fit sees it, in one pose."""

    channel: int
    image: Image
    pose: Pose


def choose_placement(
    stack: Volume,
    target: Target,
    channel: int | None,
    mask: Volume | None,
    mirror: bool,
    progress: Progress = silent,
) -> Fit:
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
    best, rivals = _rank_by_interior(target, found, progress) if found[1:] else (found[0], [])
    check_fitted_size(stack, best.pose)
    report(1.0)
    return Fit(
        Transform(best.pose.affine, target.template.volume.grid, stack.grid),
        best.channel,
        best.image,
        other_pose=max((share for index, share in rivals if index == best.channel), default=0.0),
        other_channel=next((rival for rival in rivals if rival[0] != best.channel), None),
    )


def _contenders(placements: list[Placement], leeway: float = 1.0) -> list[Placement]:
    ranked = sorted(placements, key=lambda each: -each.pose.score)[:_MOST_CONTENDERS]
    return [p for p in ranked if p.pose.score >= ranked[0].pose.score - leeway * _CLEAR_LEAD]


def _rank_by_interior(
    target: Target, placements: list[Placement], progress: Progress
) -> tuple[Placement, list[tuple[int, float]]]:
    """Return the best placement, and each other one's channel and share of its agreement.

    An affine mostly compares outlines, so each is deformed a little first.
    """

    def agreement(each: Placement) -> float:
        field = refine(target, each.image, each.pose.affine, schedule=QUICK_SCHEDULE)
        return overall_agreement(target, each.image, each.pose.affine, field) + 1e-6

    agreements = in_parallel(agreement, placements, partial(part_of(progress, "pose", 0.8, 1), ""))
    first, *rest = np.argsort(agreements, kind="stable")[::-1]
    rivals = [(placements[i].channel, agreements[i] / agreements[first]) for i in rest]
    return placements[first], rivals
