"""Refine a map on the pair itself, from coarse to fine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cofactors
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.fitting.elastic import Elastic
from napari_dlbr.fitting.matching import Matcher, Scale
from napari_dlbr.fitting.target import Target
from napari_dlbr.fitting.unfold import unfold

Guide = Callable[[Image], tuple[Tensor, Tensor]]
"""Given a field in µm: a stiffness and a force to add to those of the images."""


@dataclass(frozen=True)
class Round:
    """At most so many Gauss-Newton steps at one scale, with this weight on bending."""

    scale: Scale
    steps: int
    bend: float
    solver_iterations: int = 12
    momentum: float = 0.8
    settled_nodes: float = 0.03
    """The round ends when a step moves no tissue further than this."""


SCHEDULE = (
    Round(Scale(4), 60, 3.0, solver_iterations=24),
    Round(Scale(2), 16, 6.0, solver_iterations=24),
    # Synthetic specimens gain from less blur and a stiffer field here, but real brains lose.
    Round(Scale(1, blur_vox=0.6, window_nodes=0.55), 6, 3.5),
)
QUICK_SCHEDULE = (Round(Scale(4), 12, 3.0, momentum=0.7), Round(Scale(2), 10, 6.0, momentum=0.7))
"""A short refinement, which is enough to judge a map by."""
_DAMPING = 1.3
"""Blocks make the images seem softer than they are, and full steps would swing to and fro."""
_TRUSTED_BLUR_VOX = 12
_LEAST_DETERMINANT = 0.3
_LONGEST_STEP_NODES = 0.5


def refine(
    target: Target,
    specimen: Image,
    affine: np.ndarray,
    start: Image | None = None,
    progress: Progress = silent,
    *,
    schedule: Sequence[Round] = SCHEDULE,
    guide: Guide | None = None,
    trust: Image | None = None,
) -> Image:
    """A field without folds such that affine · (p + field(p)) lands on the same structure.

    The broad shape that a round starts from costs nothing. Otherwise the regulariser would
    straighten a bent cord by sliding its sides along it, which the images hardly show.
    `trust` weighs what the images say, from place to place in the template.
    """
    field = start or no_field(target)
    work = sum(each.steps / each.scale.level**2 for each in schedule)
    done = 0.0
    for each in schedule:
        matcher = target.cached(Matcher, each.scale)
        nodes, spacing = matcher.nodes, matcher.nodes.spacing[0]
        elastic = Elastic(nodes.shape, each.bend, target.device)
        moving = target.moving(specimen, affine, each.scale.level, each.scale.blur_vox)
        values = field.regridded(nodes).values / spacing
        rest = field.regridded(nodes, _TRUSTED_BLUR_VOX * target.spacing).values / spacing
        velocity = torch.zeros_like(values)
        weight = 1.0 if trust is None else trust.regridded(nodes).values[0]
        for step in range(each.steps):
            progress("refine", (done + step / each.scale.level**2) / work)
            values = values + each.momentum * velocity
            field = Image(values * spacing, nodes)
            stiffness, force = _turned(*matcher.forces(matcher.match(moving, affine, field)), field)
            stiffness, force = stiffness.mul_(_DAMPING * weight), force.mul_(weight)
            if guide is not None:
                firmness, pull = guide(field)
                stiffness, force = stiffness + firmness, force + pull
            change = elastic.step(values - rest, stiffness, force, each.solver_iterations)
            change *= (_LONGEST_STEP_NODES / change.square().sum(dim=0).sqrt()).clamp(max=1)
            values, velocity = values + change, each.momentum * velocity + change
            moved = (velocity.square().sum(dim=0) * matcher.tissue).max()
            if step > 1 and moved < each.settled_nodes**2:
                break
        done += each.steps / each.scale.level**2
        field = unfold(Image(values * spacing, nodes))
    progress("refine", 1.0)
    return field


def _turned(stiffness: Tensor, force: Tensor, field: Image) -> tuple[Tensor, Tensor]:
    """From the template's axes, in which edges are measured, to those that the field moves in."""
    minors, determinant = cofactors(Image(blur(field.values, 1.0), field.grid))
    turn = minors / determinant.clamp(min=_LEAST_DETERMINANT)

    def times(vectors: Tensor) -> Tensor:
        """`turn` applied to (..., 3, z, y, x)."""
        z, y, x = vectors.split(1, dim=-4)
        return (turn[:, 0] * z).addcmul_(turn[:, 1], y).addcmul_(turn[:, 2], x)

    return times(times(stiffness).transpose(0, 1)), times(force)


def no_field(target: Target) -> Image:
    nodes = target.grid(8)
    return Image(torch.zeros((3, *nodes.shape), device=target.device), nodes)
