"""From evidence to a status and flags in plain words.

The thresholds were set on the calibration specimens of `benchmarks/flags.py`. Those on a
region compare it with the brain's best one, because real brains resemble a template less
than synthetic ones do, and noisy ones less than clean ones.
"""

from collections.abc import Iterator

from napari_dlbr.core.report import WHOLE, Flag, RegionScore, Status
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.stages.assess.regions import Evidence

_NO_BRAIN, _UNLIKE, _DOUBTFUL = 0.3, 0.55, 0.75
_CLOSE_POSE, _CLOSE_CHANNEL = 0.9, 0.9
_USUAL_SIZE = ((0.5, 0.7, 0.7), (2.0, 1.43, 1.43))
_OUTSIDE, _MISSING, _FOLDED, _STRETCH = 0.1, 0.06, 0.001, 2.2
_SHIFT_VOX = 1.75


def judge(evidence: Evidence, stack: Volume, fit: Fit) -> tuple[Status, list[Flag]]:
    if evidence.agreement < _NO_BRAIN:
        message = (
            "No brain like the template was found. Check the channel, the voxel size and the "
            "template."
        )
        return "failed", [Flag(region=WHOLE, message=message, kind="no-brain")]
    flags = list(_overall_flags(evidence, stack, fit))
    if evidence.agreement < _UNLIKE:
        return "failed", flags
    best = max(region.agreement for region in evidence.regions)
    for region in evidence.regions:
        flags += _regional_flags(region, best, _SHIFT_VOX * evidence.spacing)
    return "review" if flags else "ok", flags


def _overall_flags(evidence: Evidence, stack: Volume, fit: Fit) -> Iterator[Flag]:
    if evidence.agreement < _DOUBTFUL:
        message = (
            "The stack resembles the template only weakly. It may be the wrong stain or stage, "
            "too dim, or fitted in the wrong pose."
        )
        yield Flag(region=WHOLE, message=message, kind="stain")
    if fit.other_pose > _CLOSE_POSE:
        message = "The pose is doubtful: the brain fits almost as well another way round."
        yield Flag(region=WHOLE, message=message, kind="pose")
    if fit.other_channel and fit.other_channel[1] > _CLOSE_CHANNEL:
        chosen, other = fit.channel, fit.other_channel[0]
        message = (
            f"Channel {chosen + 1} ({stack.channels[chosen]}) was taken as the reference stain, "
            f"but channel {other + 1} ({stack.channels[other]}) fits almost as well. "
            "Name the right one with `channel`."
        )
        yield Flag(region=WHOLE, message=message, kind="stain")
    size = stack.grid.stretch(fit.transform.affine)
    if ((size < _USUAL_SIZE[0]) | (size > _USUAL_SIZE[1])).any():
        message = (
            "The brain is {:.2f}, {:.2f} and {:.2f} times the template's size in z, y and x. "
            "Check the voxel size and the stage."
        ).format(*size)
        yield Flag(region=WHOLE, message=message, kind="size")


def _regional_flags(region: RegionScore, best: float, far: float) -> Iterator[Flag]:
    name = region.name
    if region.outside_share > _OUTSIDE:
        message = f"{region.outside_share:.0%} of the {name} lies outside the scan."
        yield Flag(region=name, message=message, kind="outside")
    if region.missing_share > _MISSING:
        message = (
            f"No tissue was found for {region.missing_share:.0%} of the {name}. "
            "It is torn off, or the fit lost it."
        )
        yield Flag(region=name, message=message, kind="missing")
    elif region.shift_um > far:
        message = f"The fit is off by about {region.shift_um:.0f} µm in the {name}."
        yield Flag(region=name, message=message, kind="fit")
    elif region.outside_share < 0.9 and _fits_poorly(region, best):
        message = f"The fit is poor in the {name}. Inspect it, and repair it with landmark pairs."
        yield Flag(region=name, message=message, kind="fit")
    if region.folded_share > _FOLDED:
        message = f"The map folds over itself in {region.folded_share:.1%} of the {name}."
        yield Flag(region=name, message=message, kind="stretch")
    elif region.stretch > _STRETCH:
        message = f"Part of the {name} is stretched or squeezed {region.stretch:.1f}-fold."
        yield Flag(region=name, message=message, kind="stretch")


def _fits_poorly(region: RegionScore, best: float) -> bool:
    patch_falls_short = region.worst_agreement < max(0.3 * best, 0.8 - 3.5 * (1 - best))
    return patch_falls_short or region.agreement < 0.6 * best
