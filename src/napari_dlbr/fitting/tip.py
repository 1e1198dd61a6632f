"""Free the tip of a dim cord from brighter tissue that clings to it.

The coarse rounds take such a lump for the tip, and the segments, being alike, then settle one or
two places too far along.
"""

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.fitting.matching import Matcher, Scale
from napari_dlbr.fitting.refine import Round, refine
from napari_dlbr.fitting.target import Target

_SCALE = Scale(2)
_END_SHARE, _SLIDE_SHARE = 0.4, 0.12
"""Of the template's length: the part that slides back, and how far its tip does."""
_TIP = 0.75
_LEAST_LEAD = 0.015


def with_tip_freed(target: Target, specimen: Image, affine: np.ndarray, field: Image) -> Image:
    """Return `field`, or the same with a shorter end if that clearly fits better."""
    matcher, (ramp, outwards) = target.cached(Matcher, _SCALE), target.cached(_slender_end)
    moving = target.moving(specimen, affine, _SCALE.level)
    own = matcher.match(moving, affine, field)

    def brightness(where: Tensor) -> Tensor:
        weight = where * matcher.tissue * own.imaged
        return (weight * own.brightness).sum() / (weight * matcher.brightness).sum()

    # A tip that lies in the dark is torn off, and no other part of the cord may stand in for it.
    if not brightness(ramp > _TIP) > brightness((ramp > 0) & (ramp <= _TIP)):
        return field
    slide = -_SLIDE_SHARE * target.length * ramp[..., None] * outwards
    vectors = field.at(grid_points(matcher.nodes, target.device) + slide)[0] + slide.movedim(-1, 0)
    start = Image(vectors, matcher.nodes)
    shorter = refine(target, specimen, affine, start, schedule=[Round(_SCALE, 10, 6.0)])
    other = matcher.match(moving, affine, shorter)
    both = (ramp > 0) * own.imaged * other.imaged
    lead = matcher.agreement(other, both) - matcher.agreement(own, both)
    return shorter if lead > _LEAST_LEAD else field


def _slender_end(target: Target) -> tuple[Tensor, Tensor]:
    """At each node, 0 in the body and 1 at the tip; and the direction towards the tip."""
    tissue = target.tissue_points(2)
    outwards = tissue.new_tensor(target.box.direction)[:, int(target.box.extent.argmax())]
    low, high = torch.aminmax(tissue @ outwards)
    if (tissue @ outwards).mean() > (low + high) / 2:
        outwards, low, high = -outwards, -high, -low
    nodes = grid_points(target.cached(Matcher, _SCALE).nodes, target.device)
    return (1 + (nodes @ outwards - high) / (_END_SHARE * (high - low))).clamp(0, 1.1), outwards
