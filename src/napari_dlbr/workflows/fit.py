"""Every method, from a stack to a transform."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from napari_dlbr.backend.image import Image
from napari_dlbr.core.methods import Method, Prealignment
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks.companions import read_mask
from napari_dlbr.io.weights import weights_for
from napari_dlbr.networks.weights import Weights
from napari_dlbr.stages.deform.baselines import require_toolkit, run_baseline
from napari_dlbr.stages.deform.learned import NETWORK_LEVEL, default_moving, predict_field
from napari_dlbr.stages.deform.refine import refine
from napari_dlbr.stages.deform.unfold import unfold
from napari_dlbr.stages.prealign.paper import paper_fixed, paper_moving
from napari_dlbr.stages.prealign.reference import Choice
from napari_dlbr.stages.target import Target
from napari_dlbr.workflows.prealign import Start, prealign
from napari_dlbr.workflows.stopwatch import Stopwatch

OnPose = Callable[[Transform, Volume], None]
"""Called with the affine alone, and the reference channel, as soon as they are found."""


@dataclass(frozen=True, eq=False)
class Fit:
    """`reduced` is the reference channel as `Target.reduce` gives it."""

    transform: Transform
    channel: int
    reduced: Image
    refined: bool
    choice: Choice | None = None
    weights_sha256: str | None = None


def fit(
    stack: Volume,
    target: Target,
    settings: Settings,
    progress: Progress = silent,
    watch: Stopwatch | None = None,
    on_pose: OnPose | None = None,
) -> Fit:
    watch, template = watch or Stopwatch(), target.template
    with watch("prealign"):
        weights = weights_for(settings, template)
        require_toolkit(settings.method)
        mask = None if settings.mask is None else read_mask(settings.mask, stack.grid)
        start = prealign(stack, target, settings, _prealignment(settings, weights), mask, progress)
    affine, grids = start.affine, (template.volume.grid, stack.grid)
    if on_pose is not None:
        on_pose(Transform(affine, *grids), stack.select(start.channel))

    field, ours = None, settings.method == "default"
    if ours and not settings.affine_only:
        with watch("deform"):
            field = default_field(start, target, weights, settings.refine, progress)
    elif not settings.affine_only:
        with watch("prealign"):
            fixed = paper_fixed(template, (settings if weights is None else weights.recipe).shape)
            report = part_of(progress, "affine", 1.0, 1.0)
            moving = paper_moving(stack.select(start.channel), affine, fixed.grid, report)
        with watch("deform"):
            rest = fit_pair(settings.method, moving, fixed, weights, target.device, progress)
            affine, field = affine @ rest.affine, rest.field
    return Fit(
        Transform(affine, *grids, field),
        start.channel,
        start.reduced,
        ours and settings.refine and not settings.affine_only,
        start.choice,
        None if weights is None else weights.checksum,
    )


def fit_pair(
    method: Method,
    moving: Volume,
    fixed: Volume,
    weights: Weights | None,
    device: torch.device,
    progress: Progress = silent,
) -> Transform:
    """What a network or a baseline adds to the pre-alignment, from two images on one grid."""
    if weights is None:
        return run_baseline(method, moving, fixed, str(device), progress)
    pair = (Image.of_volume(volume, device) for volume in (moving, fixed))
    field = predict_field(weights.network, next(pair), next(pair), progress).to_field()
    return Transform(np.eye(4), fixed.grid, fixed.grid, field)


def _prealignment(settings: Settings, weights: Weights | None) -> Prealignment:
    if settings.method == "default":
        return "pose"
    trained = weights.recipe.prealign if weights and settings.weights else None
    return settings.prealign or trained or "paper"


def default_field(
    start: Start, target: Target, weights: Weights | None, refined: bool, progress: Progress
) -> Field | None:
    """What the default method adds to its affine."""
    field, affine = None, start.affine
    if weights is not None:
        moving, fixed = default_moving(target, start.reduced, affine), target.fixed(NETWORK_LEVEL)
        field = unfold(predict_field(weights.network, moving, fixed, progress))
    if refined:
        field = refine(target, start.reduced, affine, field, progress)
    return None if field is None else target.cover(field).to_field()
