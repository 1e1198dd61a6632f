"""Gauss-Newton fits of many affine maps at once."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.fitting.normalise import compress, detail, near_signal, smoothed
from napari_dlbr.fitting.target import Target

RIGID, AFFINE = 6, 12
"""How many of the generators a fit may use."""

_DETAIL_VOX = 2.0
_MOST_POINTS = 30_000
_DISTINCT_DEGREES = 40
_STRETCH_LIMITS = (0.15, 4.0)


def _generators() -> np.ndarray:
    """Three shifts, three turns and six strains, as (12, 4, 4)."""
    generators = np.zeros((12, 4, 4))
    for i, (j, k) in enumerate([(1, 2), (0, 2), (0, 1)]):
        generators[i, i, 3] = generators[6 + i, i, i] = 1
        generators[3 + i, j, k], generators[3 + i, k, j] = 1, -1
        generators[9 + i, j, k] = generators[9 + i, k, j] = 1
    return generators


class AffineFitter:
    """Fits maps by regressing the specimen on the template and the template's derivatives.

    The derivatives are fixed, so a step costs one sampling and two matrix products for the
    whole batch. Points outside the scan have no weight: unimaged is not dark.
    """

    def __init__(self, target: Target, level: int, blur_vox: float, detailed: bool = False) -> None:
        """A `detailed` fitter compares `detail`, and must be given the specimen's."""
        fixed = target.fixed(level, blur_vox)
        if detailed:
            fixed = detail(fixed, _DETAIL_VOX * fixed.grid.spacing[0])
        self.spacing = fixed.grid.spacing[0]
        near = blur(target.tissue_at(level).float(), 1 + blur_vox) > 0.05
        stride = -(-int(near.sum()) // _MOST_POINTS) | 1
        self.volume_per_point = stride * self.spacing**3

        def pick(values: Tensor) -> Tensor:
            return values[near][::stride]

        device = target.device
        self.points = pick(grid_points(fixed.grid, device))
        self.values = pick(fixed.values[0])
        gradient = pick(torch.stack(torch.gradient(fixed.values[0]), dim=-1))
        gradient = gradient @ as_tensor(np.transpose(fixed.grid.direction) / self.spacing, device)

        # Parameters are scaled so that one unit moves a typical point by one voxel.
        centre = self.points.mean(dim=0)
        radius = float((self.points - centre).norm(dim=1).mean())
        local = (self.points - centre) / radius
        frame = np.diag([radius, radius, radius, 1.0])
        frame[:3, 3] = centre.cpu().numpy()
        self.generators = frame @ _generators() @ np.linalg.inv(frame) * self.spacing / radius
        generators = as_tensor(self.generators[:, :3], device)
        motion = generators[..., :3] @ self.points.T + generators[..., 3:]
        # Offset, gain, and a gain that varies along each axis, as it does with depth.
        light = [torch.ones_like(self.values), self.values, *(self.values * local.T)]
        self.design = torch.cat([torch.stack(light), (motion * gradient.T).sum(dim=1)]).T
        self.products = (self.design[:, :, None] * self.design[:, None, :]).flatten(1)
        self.lights = len(light)

    def fit(self, moving: Image, affines: np.ndarray, steps: int, freedom: int) -> np.ndarray:
        """Improve (n, 4, 4) maps. None of them changes its handedness."""
        size = self.design.shape[1]
        used = self.lights + freedom
        for _ in range(steps):
            values, weights = self.sample(moving, affines)
            sums = (weights @ self.products, (weights * values) @ self.design)
            normal, right = (x.cpu().numpy().astype(float) for x in sums)
            normal = normal.reshape(-1, size, size)[:, :used, :used]
            normal = normal + 1e-3 * normal * np.eye(used) + 1e-6 * np.eye(used)
            solution = np.linalg.solve(normal, right[:, :used, None])[:, self.lights :, 0]
            correlation, gain = self.compare(values, weights)
            step = solution / (gain * np.clip(correlation, 0.5, 1) + 1e-6)[:, None]
            step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1)
            half = np.tensordot(step, self.generators[:freedom], 1) / 2
            # Cayley's form of the inverse step keeps a turn an exact turn.
            trial = affines @ np.linalg.solve(np.eye(4) + half, np.eye(4) - half)
            stretch = np.linalg.svd(trial[:, :3, :3], compute_uv=False)
            sound = (stretch[:, -1] > _STRETCH_LIMITS[0]) & (stretch[:, 0] < _STRETCH_LIMITS[1])
            sound &= np.linalg.det(trial) * np.linalg.det(affines) > 0
            affines = np.where(sound[:, None, None], trial, affines)
        return affines

    def score(self, moving: Image, affines: np.ndarray) -> np.ndarray:
        """The correlation within the scan, less a little for tissue that lies outside it."""
        values, weights = self.sample(moving, affines)
        imaged = (weights @ self.values / self.values.sum()).cpu().numpy()
        return self.compare(values, weights)[0] * imaged**0.25

    def sample(self, moving: Image, affines: np.ndarray) -> tuple[Tensor, Tensor]:
        values, inside = moving.at(self.points, affines)
        return values[0], inside.float()

    def compare(self, values: Tensor, weights: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For each map: the correlation with the template, and the ratio of the contrasts."""
        weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1)
        weighted = weights * values
        mean, fixed_mean = weighted.sum(dim=1), weights @ self.values
        spread = ((weighted * values).sum(dim=1) - mean**2).clamp(min=1e-8).sqrt()
        fixed_spread = (weights @ self.values**2 - fixed_mean**2).clamp(min=1e-8).sqrt()
        correlation = (weighted @ self.values - mean * fixed_mean) / (spread * fixed_spread)
        return correlation.cpu().numpy(), (spread / fixed_spread).cpu().numpy()


def specimen_detail(target: Target, specimen: Image, size: ArrayLike, level: int) -> Image:
    """What a detailed fitter compares, of a brain that has this `size` beside the template's."""
    spacing = np.asarray(size) * level * target.spacing
    image = smoothed(specimen, 0.7 * spacing, 0.5 * spacing)
    image = replace(image, values=compress(image.values))
    return detail(image, _DETAIL_VOX * spacing).restricted(near_signal(image, 1.3 * spacing))


def polish_pose(target: Target, specimen: Image, affine: np.ndarray) -> np.ndarray:
    """Finish an affine that is nearly right, on a finer level than the search's."""
    moving = specimen_detail(target, specimen, specimen.grid.stretch(affine), 2)
    return target.cached(AffineFitter, 2, 0.5, True).fit(moving, affine[None], 10, AFFINE)[0]


def turn(angle: float, flipped: bool) -> np.ndarray:
    """A turn in the plane, after half a turn about y if the brain lies on its other face."""
    cos, sin, face = np.cos(np.radians(angle)), np.sin(np.radians(angle)), -1 if flipped else 1
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) * (face, 1, face)


def rotation_of(affine: np.ndarray) -> np.ndarray:
    """The orthogonal matrix nearest to an affine's linear part."""
    left, _, right = np.linalg.svd(affine[:3, :3])
    return left @ right


def differ(affine: np.ndarray, other: np.ndarray) -> bool:
    """Whether two maps are different poses, and not one pose fitted twice."""
    limit = 1 + 2 * np.cos(np.radians(_DISTINCT_DEGREES))
    return bool(np.trace(rotation_of(affine).T @ rotation_of(other)) < limit)
