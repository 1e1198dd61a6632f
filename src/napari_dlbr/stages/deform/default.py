"""The default method: one pass of a small network, and a refinement on the pair."""

from dataclasses import replace

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.options.fitting import FitOptions
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.refine import SCHEDULE, refine
from napari_dlbr.fitting.target import Target
from napari_dlbr.fitting.tip import with_tip_freed
from napari_dlbr.fitting.unfold import unfold
from napari_dlbr.networks.weights import Weights
from napari_dlbr.stages.deform.learned import predict_field

NETWORK_LEVEL = 2
"""The level of the template at which the default method runs its network."""


def default_moving(target: Target, specimen: Image, affine: np.ndarray) -> Image:
    """A reduced channel, as the default method's network takes it."""
    moving = target.moving(specimen, affine, NETWORK_LEVEL)
    return moving.pulled(target.grid(NETWORK_LEVEL), affine)


def deform(
    stack: Volume,
    start: Fit,
    target: Target,
    settings: FitOptions,
    weights: Weights | None,
    progress: Progress,
) -> Fit:
    field, affine = None, start.transform.affine
    if weights is not None:
        moving, fixed = default_moving(target, start.reduced, affine), target.fixed(NETWORK_LEVEL)
        field = unfold(predict_field(weights.network, moving, fixed, progress))
    if settings.refine:
        pair, (*coarse, fine) = (target, start.reduced, affine), SCHEDULE
        field = refine(*pair, field, part_of(progress, "refine", 0, 0.55), schedule=coarse)
        field = with_tip_freed(*pair, field)
        field = refine(*pair, field, part_of(progress, "refine", 0.6, 1), schedule=[fine])
    whole = None if field is None else target.cover(field).to_field()
    return replace(start, transform=replace(start.transform, field=whole), refined=settings.refine)
