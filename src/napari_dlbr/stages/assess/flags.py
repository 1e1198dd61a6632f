"""From evidence to a status, and to one flag in plain words for each cause.

The thresholds were set on the calibration specimens of `benchmarks/flags.py`, and on real fly,
mouse and fish brains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_dlbr.core.report import WHOLE, Flag, FlagKind, RegionScore, Status
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.fit import Doubts, Fit
from napari_dlbr.stages.assess.optics import interleaved_channels
from napari_dlbr.stages.assess.regions import Evidence

_FAR_VOX, _LOST_VOX = 1.75, 3.0
"""An estimated error that is flagged in a region, and one that fails the brain as a whole."""
_NO_BRAIN, _UNLIKE, _SAME_STAIN = 0.3, 0.57, 0.7
"""Agreements. In an unlike stain both refits share a bias, so the estimated error is too low."""
_CLOSE_POSE, _BETTER_POSE, _CLOSE_CHANNEL = 0.72, 1.0, 0.9
_USUAL_SIZE, _USUAL_DEPTH = (0.7, 1.43), (0.5, 1.6)
_MISSING, _LEFT_OVER, _FOLDED, _STRETCH = 0.08, 0.3, 0.001, 3.0
_BRIGHTENS, _BRIGHTENS_MUCH = 1.35, 4.0
"""Real fly stacks brighten 2.4-fold, as a raised laser makes them. That only gets a remark."""
_SCRAP, _SMALL_PART, _WHOLE_SHARE = 0.04, 0.2, 0.9
_MUCH_LEFT = 3.0


@dataclass(frozen=True)
class Verdict:
    status: Status
    flags: list[Flag]
    error_um: float
    """The estimated error of the worst region, or the distance to a pose that fits as well."""
    covers: str


def judge(evidence: Evidence, stack: Volume, fit: Fit) -> Verdict:
    errors = [_error(region) for region in evidence.regions]
    doubtful = fit.doubts.other_pose > _CLOSE_POSE
    error = max(*errors, fit.doubts.other_pose_um * doubtful)
    if failure := _failure(evidence, fit.doubts):
        return Verdict("failed", [failure], error, "")
    flags = list(_search_flags(stack, fit))
    if cause := _scan_flag(evidence, stack, fit):
        flags.append(cause)
    elif not doubtful:
        flags += _regional_flags(evidence)
    flags += _size_flags(stack, fit, depth_is_known=cause is None)
    gain = evidence.depth_gain ** (-1 if np.linalg.det(fit.transform.affine) < 0 else 1)
    status: Status = "review" if flags or gain > _BRIGHTENS_MUCH else "ok"
    if gain > _BRIGHTENS and not doubtful:
        flags.append(_mirror_flag(gain, fit))
    return Verdict(status, flags, error, _covers(evidence))


def _failure(evidence: Evidence, doubts: Doubts) -> Flag | None:
    # A speck of debris resembles some speck of the template.
    scrap = evidence.shown < (_SMALL_PART if evidence.presence.left_over > _MUCH_LEFT else _SCRAP)
    if evidence.agreement < _NO_BRAIN or scrap:
        return _flag(
            "no-brain",
            "No brain like the template was found. Check the channel, the voxel size and the "
            "template.",
        )
    if doubts.other_pose > _BETTER_POSE:
        return _flag(
            "pose",
            f"The brain is probably in the wrong pose: another one, {doubts.other_pose_um:.0f} µm "
            "away, fits better. Register it with `prealign=pose`.",
        )
    error, doubtful = float(np.nanmedian(evidence.error.data)), doubts.other_pose > _CLOSE_POSE
    if error > evidence.spacing * (_FAR_VOX if doubtful else _LOST_VOX) + evidence.blur_error:
        return _flag(
            "pose",
            "The brain is probably in the wrong pose: no part of it settles on the template. "
            "Check the channel and the voxel size, name the scanned part with `part`, or repair "
            "it with three landmark pairs.",
        )
    return None


def _search_flags(stack: Volume, fit: Fit) -> Iterator[Flag]:
    doubts = fit.doubts
    if doubts.second_brain is not None:
        _, y, x = doubts.second_brain
        yield _flag(
            "second-brain",
            f"The scan holds a second brain, around x {x:.0f}, y {y:.0f} µm, which this result "
            "leaves out. To register that one too, give a `mask` that is drawn around it.",
        )
    if doubts.other_pose > _CLOSE_POSE:
        yield _flag(
            "pose",
            f"The pose is doubtful: another one, {doubts.other_pose_um:.0f} µm away, fits almost "
            "as well. Name the scanned part with `part`, or repair it with landmark pairs.",
        )
    if doubts.other_channel and doubts.other_channel[1] > _CLOSE_CHANNEL:
        chosen, other = fit.channel, doubts.other_channel[0]
        yield _flag(
            "channel",
            f"Channel {chosen + 1} ({stack.channels[chosen]}) was taken as the reference stain, "
            f"but channel {other + 1} ({stack.channels[other]}) fits almost as well. "
            "Name the right one with `channel`.",
        )


def _scan_flag(evidence: Evidence, stack: Volume, fit: Fit) -> Flag | None:
    """A fault of the whole scan, which would otherwise be flagged in every region."""
    if (count := interleaved_channels(stack.select(fit.channel))) > 1:
        return _flag(
            "depth",
            f"The slices are {count} channels in turn, so the brain seems {count} times too deep. "
            f"Read the file with `axes=ZC{count}YX`.",
        )
    worst = max(map(_error, evidence.regions))
    if worst > _FAR_VOX * evidence.spacing and evidence.blur_error > 0.7 * worst:
        return _flag(
            "depth",
            f"The slices are too far apart, or too blurred in z, to place the brain to better "
            f"than about {worst:.0f} µm. Scan with finer steps or a smaller pinhole.",
        )
    if evidence.agreement < _UNLIKE:
        return _flag(
            "stain",
            "The stain is so unlike the template's that the map may be further off than "
            "estimated. Name a channel with the template's stain with `channel`, or inspect "
            "the overlay and accept it.",
        )
    return None


def _size_flags(stack: Volume, fit: Fit, *, depth_is_known: bool) -> Iterator[Flag]:
    depth, *in_plane = stack.grid.stretch(fit.transform.affine)
    size = float(np.mean(in_plane))
    if not _USUAL_SIZE[0] <= size <= _USUAL_SIZE[1]:
        yield _flag(
            "size",
            f"The brain is {size:.2f} times the template's size. Either the animal was "
            f"{'younger' if size < 1 else 'older'} than the template's, or the voxel size is "
            "wrong. If it is, give the right one with `voxel_size`.",
        )
    elif depth_is_known and not _USUAL_DEPTH[0] <= depth / size <= _USUAL_DEPTH[1]:
        cause = "Either it was squashed, or the z step is" if depth < size else "The z step may be"
        yield _flag(
            "size",
            f"For its width, the brain is {depth / size:.2f} times as deep as the template. "
            f"{cause} wrong. If it is, give the right one with `voxel_size`.",
        )


def _mirror_flag(gain: float, fit: Fit) -> Flag:
    asked = np.linalg.det(fit.transform.affine) < 0
    return _flag(
        "mirror",
        f"The signal grows {gain:.1f}-fold with depth, where it would fade. Unless the laser or "
        "the gain was raised with depth, the slices ran the other way, and left and right are "
        f"swapped. Then register {'without' if asked else 'with'} `reversed_slices`.",
    )


def _regional_flags(evidence: Evidence) -> Iterator[Flag]:
    regions, presence = evidence.regions, evidence.presence
    far = [each for each in regions if _error(each) > _FAR_VOX * evidence.spacing]
    far.sort(key=_error, reverse=True)
    # In another stain, dark tissue need not be missing.
    torn = [] if presence.dissected or evidence.agreement < _SAME_STAIN else regions
    torn = [each for each in torn if each.missing_share > _MISSING]
    if presence.dissected and presence.left_over > _LEFT_OVER:
        lacking = [name for name, share in evidence.shares.items() if share < 0.5]
        yield _flag(
            "missing",
            f"The fit found no {_listed(lacking, 'or')}, yet the scan has tissue that it does not "
            "explain. If that is part of the brain, repair it with landmark pairs.",
            lacking[0],
        )
    elif torn:
        torn.sort(key=lambda each: -each.missing_share)
        parts = [f"{each.missing_share:.0%} of the {each.name}" for each in torn]
        yield _flag(
            "missing",
            f"No tissue was found for {_listed(parts)}. If it is torn off, accept the result or "
            "reject it. If the fit lost it, repair it with landmark pairs.",
            torn[0].name,
        )
    elif far:
        yield _flag(
            "fit",
            f"The fit may be off by {_error(far[0]):.0f} µm in the {_listed(_names(far))}. "
            "Inspect it, and repair it with landmark pairs.",
            far[0].name,
        )
    elif folded := [each for each in regions if each.folded_share > _FOLDED]:
        yield _flag(
            "stretch",
            f"The map folds over itself in the {_listed(_names(folded))}, so places there have "
            "no single partner. The default method does not fold.",
            folded[0].name,
        )
    elif strained := [each for each in regions if each.stretch > _STRETCH]:
        strained.sort(key=lambda each: -each.stretch)
        yield _flag(
            "stretch",
            f"Part of the {_listed(_names(strained))} is stretched or squeezed "
            f"{strained[0].stretch:.1f}-fold. Inspect it, and repair it with landmark pairs.",
            strained[0].name,
        )


def _covers(evidence: Evidence) -> str:
    if min(evidence.shares.values()) >= _WHOLE_SHARE:
        return ""
    shares = {name: evidence.shares[name] for name in _names(evidence.regions)}
    whole = [f"the {name}" for name, share in shares.items() if share >= _WHOLE_SHARE]
    partly = [f"{x:.0%} of the {name}" for name, x in shares.items() if x < _WHOLE_SHARE]
    return f"The scan covers {_listed(whole + partly)}."


def _flag(kind: FlagKind, message: str, region: str = WHOLE) -> Flag:
    return Flag(region=region, message=message, kind=kind)


def _error(region: RegionScore) -> float:
    return region.error_um or 0.0


def _names(regions: Sequence[RegionScore]) -> list[str]:
    return [region.name for region in regions]


def _listed(items: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, (", ".join(items[:-1]), items[-1])))
