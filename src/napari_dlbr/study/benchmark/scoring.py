"""Score a map: the paper's intensity scores, and beside them whatever is known to be true."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.resample import resample, specimen_positions
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.common_grid import paper_fixed
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.assess.metrics import Scorer
from napari_dlbr.stages.assess.regions import folded_share

_RADII_VOX = (20, 40, 40)


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """A case's normalised reference channel, its true map, and its and the template's labels."""

    channel: Volume
    truth: Transform | None
    labels: tuple[Volume, Volume] | None


def grid_scorer(target: Target, shape: tuple[int, ...]) -> Scorer:
    """As in the paper, the ellipsoids have their radii in voxels of the scored grid."""
    fixed = target.cached(paper_fixed, shape)
    radii = tuple(np.multiply(_RADII_VOX, fixed.grid.spacing))
    return Scorer.of(fixed, replace(target.template.landmarks, radii=radii), target.device)


def moved_image(known: GroundTruth, transform: Transform, scorer: Scorer) -> Volume:
    """Interpolated once, from the raw stack, whatever grid the method ran on."""
    positions = specimen_positions(transform, scorer.fixed.device)
    return resample(known.channel, positions, scorer.volume.grid)


def score(
    known: GroundTruth, transform: Transform, target: Target, scorer: Scorer
) -> dict[str, Any]:
    device, field = target.device, transform.field
    folded = 0.0 if field is None else folded_share(target, Image.of_field(field, device))
    moved = as_tensor(moved_image(known, transform, scorer).data[0], device)
    metrics, marks = scorer.score(moved, folded)
    scores = metrics.model_dump()
    scores["landmarks"] = {mark.name: (mark.local_nmi, mark.local_mse) for mark in marks}
    if known.truth is not None:
        scores["error_um"] = true_error(transform, known.truth, target)
    if known.labels is not None:
        own, wanted = known.labels
        found = resample(own, specimen_positions(transform, device), wanted.grid, "nearest")
        scores["dice"] = mean_dice(found.data, wanted.data)
    return scores


def true_error(transform: Transform, truth: Transform, target: Target) -> float:
    """Return the mean distance from the true map over the template's tissue, in µm."""
    points = target.tissue_points(2).cpu().numpy()
    misses = transform.to_specimen(points) - truth.to_specimen(points)
    return float(np.linalg.norm(misses, axis=1).mean())


def mean_dice(found: np.ndarray, wanted: np.ndarray) -> float:
    """Over the labels of `wanted`, without 0."""
    ids, sizes = np.unique(wanted[wanted != 0], return_counts=True)

    def counts(values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(ids, values[np.isin(values, ids)]), minlength=len(ids))

    return float(np.mean(2 * counts(found[found == wanted]) / (sizes + counts(found))))
