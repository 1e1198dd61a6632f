"""Find how a brain lies: any part, any angle in the plane, either face, never a mirror."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.grid import apply_affine
from napari_dlbr.fitting.affine import AFFINE, RIGID, AffineFitter, specimen_detail
from napari_dlbr.fitting.divisions import divisions_at, divisions_named
from napari_dlbr.fitting.fit import Doubts
from napari_dlbr.fitting.matching import COVERED_POWER
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.centres import as_in_headers, from_centres
from napari_dlbr.stages.prealign.sweep import sweep

DISTINCT_VOX = 5
"""Maps that lie further apart than this, on average, are different poses."""

_LEVEL = 4
_SWEPT, _CENTRED = 32, 8
_FINALISTS = 4
_SIZE_STEP = 1.44
_EXPLAINED_POWER = 0.35
_USUAL_SIZE, _USUAL_ELONGATION = 1.25, 1.25


@dataclass(frozen=True, eq=False)
class Pose:
    """An affine from template to specimen, and what speaks for it."""

    affine: np.ndarray
    correlation: float
    """Of the two images' detail, where both are there."""
    explained: float
    """The share of the specimen's detail that the template lies on."""
    covered: float
    """The share of the template's detail that lies on the specimen's tissue."""
    in_part: float
    """The share of that which belongs to the part that the user named."""
    points: np.ndarray
    """Some template points on the specimen's tissue."""

    @property
    def weight(self) -> float:
        """Any scrap resembles something, so a likeness counts by how much it accounts for."""
        shares = self.explained**_EXPLAINED_POWER * self.covered**COVERED_POWER * self.in_part
        # A poor likeness is most easily bettered by blowing a part up, or by distorting it.
        longest, middle, _ = np.linalg.svd(self.affine[:3, :3], compute_uv=False)
        excess = max(middle / _USUAL_SIZE, 1) * max(longest / middle / _USUAL_ELONGATION, 1)
        return float(shares / np.sqrt(excess))

    @property
    def score(self) -> float:
        return self.correlation * self.weight


@dataclass(frozen=True, eq=False)
class Search:
    """Looks for a template, or a `part` of it. Its poses mirror if and only if `mirror` is set."""

    target: Target
    mirror: bool = False
    part: str | None = None

    def everywhere(self, specimen: Image) -> list[Pose]:
        """A few clearly different poses, best first."""
        starts = [*sweep(self.target, specimen, _SWEPT, self.part, mirror=self.mirror)]
        if not self.mirror:
            starts.append(as_in_headers(self.target, specimen))
        return self.distinct(self._fitted(specimen, np.reshape(starts, (-1, 4, 4))))

    def around(self, specimen: Image, poses: list[Pose]) -> list[Pose]:
        """The same, from the poses that were found in another channel of the stack."""
        return self.distinct(self._fitted(specimen, np.array([pose.affine for pose in poses])))

    def from_centres(self, specimen: Image) -> list[Pose]:
        """The same, for a whole brain of unusual size or shape."""
        starts = from_centres(self.target, specimen, _CENTRED, mirror=self.mirror)
        return self.distinct(self._fitted(specimen, starts))

    def doubts_about(self, specimen: Image, affine: np.ndarray) -> Doubts:
        """Whether the search finds a better pose than one that was reached in another way."""
        own, found = self._fitted(specimen, affine[None])[0], self.everywhere(specimen)
        if not found or found[0].score <= own.score or not self._differ(found[0], own):
            return Doubts()
        lead = found[0].score / max(own.score, 1e-3)
        return Doubts(other_pose=lead, other_pose_um=self._gap(found[0], own))

    def distinct(self, poses: list[Pose]) -> list[Pose]:
        kept: list[Pose] = []
        for pose in sorted(poses, key=lambda each: -each.score):
            if len(kept) < _FINALISTS and all(self._differ(best, pose) for best in kept):
                kept.append(pose)
        return kept

    def _differ(self, pose: Pose, other: Pose) -> bool:
        return self._gap(pose, other) > DISTINCT_VOX * self.target.spacing

    def _gap(self, pose: Pose, other: Pose) -> float:
        back = np.linalg.inv(pose.affine) @ other.affine
        return float(np.linalg.norm(apply_affine(back, pose.points) - pose.points, axis=1).mean())

    def _fitted(self, specimen: Image, starts: np.ndarray) -> list[Pose]:
        """Fit each start to the specimen's detail. Starts of a like size share one image."""
        fitter = self.target.cached(AffineFitter, _LEVEL, 0.5, True)
        points, energy = fitter.points.cpu().numpy(), fitter.values.square().cpu().numpy()
        wanted = np.full(len(points), True)
        if self.part is not None:
            template = self.target.template
            wanted = np.isin(divisions_at(template, points), divisions_named(template, self.part))
        sizes = np.array([specimen.grid.stretch(start)[1:].mean() for start in starts])
        # Shifted by a quarter step, so that the sweep's sizes fall into clear pairs.
        groups = np.round(np.log(sizes) / np.log(_SIZE_STEP) - 0.25)

        def fit_group(group: float) -> list[Pose]:
            moving = specimen_detail(self.target, specimen, _SIZE_STEP ** (group + 0.25), _LEVEL)
            affines = fitter.fit(moving, starts[groups == group], 5, RIGID)
            affines = fitter.fit(moving, affines, 8, AFFINE)
            values, weights = fitter.sample(moving, affines)
            correlations = fitter.compare(values, weights)[0]
            assert moving.imaged is not None
            total = float((moving.values**2 * moving.imaged).sum()) * np.prod(moving.grid.spacing)
            volumes = np.abs(np.linalg.det(affines)) * fitter.volume_per_point
            explained = (values**2 * weights).sum(dim=1).cpu().numpy() * volumes / (total + 1e-9)
            poses = []
            for index, there in enumerate(weights.cpu().numpy() > 0):
                seen = float(energy[there].sum()) + 1e-9
                pose = Pose(
                    affines[index],
                    correlation=float(correlations[index]),
                    explained=min(float(explained[index]), 1),
                    covered=seen / float(energy.sum()),
                    in_part=float(energy[there & wanted].sum()) / seen,
                    points=points[there if there.any() else wanted][::7],
                )
                poses.append(pose)
            return poses

        return list(chain(*in_parallel(fit_group, np.unique(groups).tolist())))
