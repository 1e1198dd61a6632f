"""The mean of a group of registered brains: its shape, and its intensities."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid, apply_affine, make_affine
from napari_dlbr.core.transform import Field, Transform

_EDGE_BLUR_NODES = 3
_LEAST_WEIGHT = 0.02
_ROBUST_STEPS = 6
# Differences well below this floor, plus this share of the brightness, are plainly averaged.
_TOLERATED = 0.04, 0.15
_LEAST_COVERAGE = 1 / 3


def mean_shape(maps: Sequence[Transform], tissue: np.ndarray, nodes: Grid) -> Transform:
    """Return the map from a template to the mean of the specimens' shapes and sizes.

    Each specimen is first turned and shifted to lie on the template's `tissue`, (n, 3) points.
    It counts only where it was imaged, since elsewhere its map is a guess.
    """
    points = nodes.points()
    total, weights, affine = np.zeros_like(points), np.zeros((*nodes.shape, 1)), np.zeros((4, 4))
    for each in maps:
        landed = each.to_specimen(tissue)
        seen = each.specimen_grid.contains(landed)
        rigid = rigid_fit(landed[seen], tissue[seen])
        landed = each.to_specimen(points)
        inside = as_tensor(each.specimen_grid.contains(landed), CPU)
        weight = blur(inside, _EDGE_BLUR_NODES).numpy()[..., None] + _LEAST_WEIGHT
        total += weight * apply_affine(rigid, landed)
        weights += weight
        affine += rigid @ each.affine / len(maps)
    vectors = apply_affine(np.linalg.inv(affine), total / weights) - points
    field = Field(np.ascontiguousarray(np.moveaxis(vectors, -1, 0), np.float32), nodes)
    return Transform(affine, nodes, nodes, field)


def rigid_fit(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the turn and shift that bring points nearest to their targets, as a 4 × 4 matrix.

    It includes a reflection if they are mirror images.
    """
    start, end = points.mean(axis=0), targets.mean(axis=0)
    turn = orthogonal_procrustes(points - start, targets - end)[0].T
    return make_affine(turn, end - turn @ start)


def robust_mean(samples: np.ndarray) -> np.ndarray:
    """Average (stacks, ...) intensities whose bright tissue is 1, and which are NaN if unimaged.

    Small differences are averaged as by a mean, and large ones outvoted as by a median, so that
    debris and torn tissue drop out. What fewer than a third of the stacks imaged is dark.
    """
    values = torch.from_numpy(samples).float()
    imaged = values.isnan().logical_not_().float()
    values, count = values.nan_to_num(0.0), imaged.sum(dim=0)
    mean = values.sum(dim=0) / count.clamp(min=1)
    floor, share = _TOLERATED
    for _ in range(_ROBUST_STEPS):
        tolerated = floor + share * mean.abs()
        weights = (values - mean).square_().add_(tolerated.square_()).rsqrt_().mul_(imaged)
        mean = (weights * values).sum(dim=0) / weights.sum(dim=0).clamp_(min=1e-9)
    return (mean * (count >= _LEAST_COVERAGE * len(samples) - 1e-6)).numpy()
