"""Find how a brain lies: any angle in the plane, either face, never a mirror."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from napari_dlbr.backend.image import Image
from napari_dlbr.core.grid import make_affine
from napari_dlbr.stages.prealign.affine import AFFINE, RIGID, AffineFitter
from napari_dlbr.stages.prealign.normalise import compress, smoothed
from napari_dlbr.stages.target import Target

_ANGLES = np.arange(0, 360, 20)
_FINALISTS = 4
_DISTINCT_DEGREES = 40


@dataclass(frozen=True, eq=False)
class Pose:
    """An affine from template to specimen, and how well the two correlate under it."""

    affine: np.ndarray
    score: float


def turn(angle: float, flipped: bool) -> np.ndarray:
    """A turn in the plane, after half a turn about y if the brain lies on its other face."""
    return Rotation.from_euler("yx", [180 * flipped, angle], degrees=True).as_matrix()


def rotation_of(affine: np.ndarray) -> np.ndarray:
    """The orthogonal matrix nearest to an affine's linear part."""
    left, _, right = np.linalg.svd(affine[:3, :3])
    return left @ right


def search_poses(target: Target, specimen: Image, *, mirror: bool = False) -> list[Pose]:
    """A few clearly different poses, best first. They mirror if and only if `mirror` is set."""
    rough, coarse, _ = _fitters(target)
    starts, typical = _starts(target, specimen, mirror)
    moving = target.moving(specimen, typical, 4, 1.2)
    affines = rough.fit(moving, starts, 6, RIGID)
    affines = affines[np.argsort(-rough.score(moving, affines))[: len(affines) // 2]]
    affines = rough.fit(moving, affines, 4, AFFINE)
    moving = target.moving(specimen, typical, 4)
    affines = coarse.fit(moving, affines, 6, AFFINE)
    return _distinct(affines, coarse.score(moving, affines))


def polish_pose(target: Target, specimen: Image, affine: np.ndarray) -> Pose:
    """Finish the affine on a finer level."""
    fine = _fitters(target)[2]
    moving = target.moving(specimen, affine, 2)
    affines = fine.fit(moving, affine[None], 10, AFFINE)
    return Pose(affines[0], float(fine.score(moving, affines)[0]))


def settle_pose(target: Target, specimen: Image, affine: np.ndarray) -> Pose:
    """Where the search and the polish would end, from one start."""
    moving = target.moving(specimen, affine, 4)
    coarse = _fitters(target)[1].fit(moving, affine[None], 16, AFFINE)
    return polish_pose(target, specimen, coarse[0])


def relative_size(target: Target, specimen: Image) -> np.ndarray:
    """How widely the specimen's signal spreads, over the template's: across and within slices."""
    return _moments(specimen, 2 * target.spacing)[1] / _template_moments(target)[1]


def pose_from_pairs(points: np.ndarray, partners: np.ndarray, *, mirror: bool) -> np.ndarray:
    """The turn, uniform scale and shift that best take three or more points to their partners."""
    source, goal = points - points.mean(axis=0), partners - partners.mean(axis=0)
    left, _, right = np.linalg.svd(goal.T @ source)
    left[:, -1] *= np.linalg.det(left @ right) * (-1 if mirror else 1)
    linear = left @ right * np.linalg.norm(goal) / np.linalg.norm(source)
    return make_affine(linear, partners.mean(axis=0) - linear @ points.mean(axis=0))


def differ(affine: np.ndarray, other: np.ndarray) -> bool:
    """Whether two maps are different poses, and not one pose fitted twice."""
    limit = 1 + 2 * np.cos(np.radians(_DISTINCT_DEGREES))
    return bool(np.trace(rotation_of(affine).T @ rotation_of(other)) < limit)


@lru_cache(maxsize=2)
def _fitters(target: Target) -> tuple[AffineFitter, AffineFitter, AffineFitter]:
    return AffineFitter(target, 4, 1.2), AffineFitter(target, 4, 0.5), AffineFitter(target, 2, 0.5)


def _starts(target: Target, specimen: Image, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    """Starting maps that join the centres of mass, and one that has their typical scale."""
    fixed_centre, fixed_size = _template_moments(target)
    centre, size = _moments(specimen, 2 * target.spacing)
    axes, fixed_axes = np.array(specimen.grid.direction), np.array(target.box.direction)
    # The turns are about the array's axes, so each file's own handedness is undone as well.
    flip = np.diag([-1 if mirror ^ specimen.grid.mirrored ^ target.box.mirrored else 1, 1, 1])
    turns = [flip @ turn(a, flipped) @ fixed_axes.T for flipped in (False, True) for a in _ANGLES]
    if not mirror:
        turns.append(axes.T)  # the pose that the two files' headers state
    # Debris and missing parts bias the moments, and squashed brains belie the voxel size,
    # so the search starts from both.
    scales = [np.eye(3), np.diag(np.clip(size / fixed_size, 0.3, 3.3))]
    linear = [axes @ scale @ each for scale in scales for each in turns]
    starts = np.stack([make_affine(m, centre - m @ fixed_centre) for m in linear])
    return starts, make_affine(axes @ np.sqrt(scales[1]), np.zeros(3))


@lru_cache(maxsize=2)
def _template_moments(target: Target) -> tuple[np.ndarray, np.ndarray]:
    return _moments(target.image, 2 * target.spacing)


def _moments(image: Image, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The centre of mass, and the spread across the slices and (twice) within them."""
    small = smoothed(image, spacing, spacing / 2)
    weights = compress(small.values[0] - 0.02).cpu().numpy().astype(float) + 1e-12
    profiles = [weights.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
    middle = [np.average(np.arange(len(each)), weights=each) for each in profiles]
    spreads = [np.cov(np.arange(len(each)), aweights=each, bias=True) for each in profiles]
    centre, variance = small.grid.to_world(middle), np.square(small.grid.spacing) * spreads
    return centre, np.sqrt([variance[0], variance[1:].mean(), variance[1:].mean()]) + 1e-6


def _distinct(affines: np.ndarray, scores: np.ndarray) -> list[Pose]:
    kept: list[Pose] = []
    for index in np.argsort(-scores):
        if all(differ(affines[index], pose.affine) for pose in kept):
            kept.append(Pose(affines[index], float(scores[index])))
        if len(kept) == _FINALISTS:
            break
    return kept
