"""Choose the reference stain, and settle its pose."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import apply_affine
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.affine import polish_pose
from napari_dlbr.fitting.fit import Doubts, Fit
from napari_dlbr.fitting.matching import agreement_where_present
from napari_dlbr.fitting.refine import QUICK_SCHEDULE, refine
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.pose import DISTINCT_VOX, Pose, Search
from napari_dlbr.stages.prealign.size import check_fitted_size, check_spread, convinces

_CONVINCING = 0.62
"""Below this score, the search from the centres is tried as well."""
_CLOSE = 0.87
"""A pose with this share of the best score gets a second look."""
_MOST_CONTENDERS = 4
_LEAST_MISFIT = 0.02
_ALONE = 0.62
"""A brain that explains this much of its scan leaves no room for another."""
_SECOND_CORRELATION, _SECOND_COVERED = 0.75, 0.5


@dataclass(frozen=True, eq=False)
class Placement:
    """A channel (by index), as the fit sees it, in one pose."""

    channel: int
    image: Image
    pose: Pose


def choose_placement(
    stack: Volume,
    search: Search,
    channel: int | None,
    mask: Volume | None,
    progress: Progress = silent,
) -> Fit:
    """Search the given channel, or else every one, for the template."""
    target, report = search.target, partial(progress, "pose")
    report(0.0)
    found = _placements(stack, search, channel, mask, part_of(progress, "pose", 0, 0.8))
    check_spread(stack, target, found[0].image, found[0].pose)
    least = _CLOSE * found[0].pose.score
    contenders = [each for each in found[1:_MOST_CONTENDERS] if each.pose.score > least]
    best, doubts = found[0], Doubts()
    if contenders:
        best, doubts = _second_look(target, [best, *contenders], part_of(progress, "pose", 0.8, 1))
    check_fitted_size(stack, best.pose)
    if best.pose.explained < _ALONE and (second := _second_brain(search, best)):
        # The other brain is the runner-up, and no doubt about how this one lies.
        doubts = Doubts(other_channel=doubts.other_channel, second_brain=second)
    image, affine = best.image, best.pose.affine
    if target.fineness(affine) < 1:
        image = target.reduce(stack.select(best.channel), mask, affine)
    affine = polish_pose(target, image, affine)
    report(1.0)
    transform = Transform(affine, target.template.volume.grid, stack.grid)
    return Fit(transform, best.channel, image, doubts=doubts)


def _placements(
    stack: Volume, search: Search, channel: int | None, mask: Volume | None, progress: Progress
) -> list[Placement]:
    """The distinct poses in every channel that holds signal, best first."""

    def reduced(index: int) -> Image | UnusableStack:
        try:
            return search.target.reduce(stack.select(index), mask)
        except UnusableStack as empty:
            return empty

    def widen(each: tuple[int, Image, list[Pose]]) -> tuple[int, Image, list[Pose]]:
        index, image, poses = each
        return index, image, search.distinct(poses + search.from_centres(image))

    channels = range(len(stack.data)) if channel is None else [channel]
    images = in_parallel(reduced, channels)
    swept: list[tuple[int, Image, list[Pose]]] = []
    for done, (index, image) in enumerate(zip(channels, images, strict=True)):
        progress("", done / len(images))
        if isinstance(image, Image):
            # All channels lie alike, so once one has clearly shown the brain, the rest start there.
            known = next((poses for *_, poses in swept if poses and convinces(poses[0])), None)
            poses = search.everywhere(image) if known is None else search.around(image, known)
            swept.append((index, image, poses))
    if not swept and isinstance(images[-1], UnusableStack):
        raise images[-1]
    if not any(pose.score > _CONVINCING for *_, poses in swept for pose in poses):
        swept = in_parallel(widen, swept)
    found = [Placement(index, image, pose) for index, image, poses in swept for pose in poses]
    return sorted(found, key=lambda each: -each.pose.score)


def _second_look(
    target: Target, placements: list[Placement], progress: Progress
) -> tuple[Placement, Doubts]:
    """Deform each contender a little, and compare them again, on finer structure."""

    def deformed(each: Placement) -> tuple[float, Transform]:
        affine = each.pose.affine
        field = refine(target, each.image, affine, schedule=QUICK_SCHEDULE)
        agreement = agreement_where_present(target, each.image, affine, field)[0]
        transform = Transform(affine, target.box, each.image.grid, field.to_field())
        return agreement * each.pose.weight + 1e-6, transform

    scores, maps = zip(*in_parallel(deformed, placements, partial(progress, "")), strict=True)
    first, *rest = np.argsort(np.negative(scores), kind="stable")
    best, doubts = placements[first], Doubts()
    for index in reversed(rest):
        share, points = scores[index] / scores[first], best.pose.points
        gaps = maps[index].to_specimen(points) - maps[first].to_specimen(points)
        gap = np.linalg.norm(gaps @ np.linalg.inv(best.pose.affine[:3, :3]).T, axis=1).mean()
        if placements[index].channel != best.channel:
            doubts = replace(doubts, other_channel=(placements[index].channel, share))
        elif gap > DISTINCT_VOX * target.spacing:  # or else they have become one pose
            # Among close likenesses a small lead is decisive, so what they leave is compared.
            misfit = 1 + _LEAST_MISFIT - scores[first] / best.pose.weight
            ratio = misfit / (1 + _LEAST_MISFIT - scores[index] / best.pose.weight)
            doubts = replace(doubts, other_pose=ratio, other_pose_um=float(gap))
    return best, doubts


def _second_brain(search: Search, first: Placement) -> tuple[float, ...] | None:
    """Search again beside the brain that was found, and return the middle of another one."""
    target, image = search.target, first.image
    coarse = image.grid.respaced(4 * target.spacing * image.grid.stretch(first.pose.affine))
    taken = target.tissue.pulled(coarse, np.linalg.inv(first.pose.affine))
    free = Image(blur(taken.values, 1.0), coarse).regridded(image.grid).values < 0.1
    rest = replace(image, values=image.values * free)
    for pose in search.everywhere(rest)[:1]:
        if pose.correlation > _SECOND_CORRELATION and pose.covered > _SECOND_COVERED:
            return tuple(apply_affine(pose.affine, pose.points.mean(axis=0)).tolist())
    return None
