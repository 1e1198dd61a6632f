"""Refit a map so that it honours pairs of points that a user has placed."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import linear_weights
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import apply_affine, make_affine
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Pairs
from napari_dlbr.fitting.affine import differ, polish_pose
from napari_dlbr.fitting.elastic import Elastic
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import overall_agreement
from napari_dlbr.fitting.refine import SCHEDULE, no_field, refine
from napari_dlbr.fitting.target import Target

_SPRING = 300.0
_ANCHOR = 30.0
_SLACK_VOX = 0.5
"""A click is only so exact. Within this, the images decide."""


@dataclass(frozen=True, eq=False)
class _Springs:
    """Pulls the field to `wanted` at `points`, and to `earlier` beyond `reach` of them all."""

    points: np.ndarray
    wanted: Tensor
    slack: float
    earlier: Image | None
    reach: Tensor

    def __call__(self, field: Image) -> tuple[Tensor, Tensor]:
        nodes, device = field.grid, field.device
        index = nodes.to_index(self.points)
        z, y, x = (as_tensor(linear_weights(index[:, i], nodes.shape[i]), device) for i in range(3))
        points = as_tensor(self.points, device)
        miss = self.wanted - field.at(points)[0].T
        miss = miss * (1 - self.slack / miss.norm(dim=1, keepdim=True).clamp(min=self.slack))
        firmness = _SPRING * torch.einsum("nz,ny,nx->zyx", z, y, x)
        force = _SPRING * torch.einsum("nc,nz,ny,nx->czyx", miss, z, y, x)
        if self.earlier is not None:
            distance = torch.cdist(grid_points(nodes, device).view(-1, 3), points) / self.reach
            held = _ANCHOR * (4 * (distance.amin(dim=1) - 1)).clamp(0, 1).view(nodes.shape) ** 2
            firmness = firmness + held
            force = force + held * (self.earlier.regridded(nodes).values - field.values)
        identity = torch.eye(3, device=device).view(3, 3, 1, 1, 1)
        return identity * firmness, force / nodes.spacing[0]


def repair_map(target: Target, fit: Fit, pairs: Pairs, progress: Progress = silent) -> Fit:
    """Refit a map so that it passes through the pairs.

    Three pairs or more also imply a pose. Where it is not the present one, both are fitted and
    the better is kept: the pairs may all lie on one bent part.
    """
    specimen, affine, earlier = fit.reduced, fit.transform.affine, fit.transform.field
    starts = [(affine, None if earlier is None else Image.of_field(earlier, target.device))]
    if all(np.linalg.matrix_rank(side - side[0], tol=2 * target.spacing) > 1 for side in pairs):
        implied = pose_from_pairs(*pairs, mirror=np.linalg.det(affine) < 0)
        if differ(implied, affine):
            starts.append((polish_pose(target, specimen, implied), None))
    fits = [
        (start, _refit(target, specimen, start, field, pairs, progress)) for start, field in starts
    ]
    affine, field = max(fits, key=lambda each: overall_agreement(target, specimen, *each))
    transform = replace(fit.transform, affine=affine, field=target.cover(field).to_field())
    return replace(fit, transform=transform, refined=True)


def pose_from_pairs(points: np.ndarray, partners: np.ndarray, *, mirror: bool) -> np.ndarray:
    """The turn, uniform scale and shift that best take three or more points to their partners."""
    source, goal = points - points.mean(axis=0), partners - partners.mean(axis=0)
    left, _, right = np.linalg.svd(goal.T @ source)
    left[:, -1] *= np.linalg.det(left @ right) * (-1 if mirror else 1)
    linear = left @ right * np.linalg.norm(goal) / np.linalg.norm(source)
    return make_affine(linear, partners.mean(axis=0) - linear @ points.mean(axis=0))


def _refit(
    target: Target,
    specimen: Image,
    affine: np.ndarray,
    earlier: Image | None,
    pairs: Pairs,
    progress: Progress = silent,
) -> Image:
    """A field through the (template, specimen) pairs that stays `earlier` far away from them.

    Near a pair the earlier field is forgotten, the further the more it was wrong: whatever
    misled the first fit would mislead a second one that started there.
    """
    points, partners = pairs
    wanted = as_tensor(apply_affine(np.linalg.inv(affine), partners) - points, target.device)
    before = (earlier or no_field(target)).at(as_tensor(points, target.device))[0].T
    reach = 0.2 * target.length + 1.5 * (wanted - before).norm(dim=1)
    reach = reach.clamp(max=0.55 * target.length)
    springs = _Springs(points, wanted, _SLACK_VOX * target.spacing, earlier, reach)

    field = no_field(target)
    spacing = field.grid.spacing[0]
    elastic = Elastic(field.grid.shape, SCHEDULE[0].bend, target.device)
    for _ in range(5):
        change = elastic.step(field.values / spacing, *springs(field), iterations=150)
        field = Image(field.values + spacing * change, field.grid)
    return refine(target, specimen, affine, field, progress, guide=springs)
