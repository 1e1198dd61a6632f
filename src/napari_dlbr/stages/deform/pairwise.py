"""The paper's networks and the baselines, which take both images on one grid."""

from dataclasses import replace

import numpy as np
import torch

from napari_dlbr.backend.image import Image
from napari_dlbr.core.options.fitting import FitOptions
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.common_grid import paper_fixed, paper_moving
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.target import Target
from napari_dlbr.fitting.unfold import unfold
from napari_dlbr.networks.weights import Weights
from napari_dlbr.stages.deform.baselines import run_baseline
from napari_dlbr.stages.deform.learned import predict_field


def deform(
    stack: Volume,
    start: Fit,
    target: Target,
    settings: FitOptions,
    weights: Weights | None,
    progress: Progress,
) -> Fit:
    fixed = target.cached(paper_fixed, (settings if weights is None else weights.recipe).shape)
    channel, report = stack.select(start.channel), part_of(progress, "affine", 1.0, 1.0)
    moving = paper_moving(channel, start.transform.affine, fixed.grid, report, target.device)
    rest = fit_pair(settings.method, moving, fixed, weights, target.device, progress)
    return replace(start, transform=start.transform.corrected_by(rest))


def fit_pair(
    method: str,
    moving: Volume,
    fixed: Volume,
    weights: Weights | None,
    device: torch.device,
    progress: Progress,
) -> Transform:
    """Return the map from `fixed` to `moving`, which is pre-aligned to it."""
    if weights is None:
        return run_baseline(method, moving, fixed, str(device), progress)
    pair = (Image.of_volume(volume, device) for volume in (moving, fixed))
    field = predict_field(weights.network, next(pair), next(pair), progress)
    if weights.network.integrates:
        # A velocity's flow never folds, but on a grid it can.
        field = unfold(field)
    return Transform(np.eye(4), fixed.grid, fixed.grid, field.to_field())
