"""The paper's four scores, globally and around each landmark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.resample import resample, specimen_positions
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.report import LandmarkScore, Metrics
from napari_dlbr.core.spool import release
from napari_dlbr.core.template import Landmarks
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.percentiles import percentile_range, rescale
from napari_dlbr.fitting.target import Target

BINS = 64
SCORED_VOXELS = 10_000_000
_PIECE_VOXELS = 2**18

Ellipsoids = list[tuple[tuple[slice, ...], Tensor]]


@dataclass(frozen=True, eq=False)
class Scorer:
    """A normalised template and its ellipsoids, each as a box and a mask within the box."""

    volume: Volume
    fixed: Tensor
    landmarks: Landmarks
    ellipsoids: Ellipsoids

    @classmethod
    def of(cls, volume: Volume, landmarks: Landmarks, device: torch.device) -> "Scorer":
        fixed = as_tensor(rescale(volume.data[0], *percentile_range(volume)), device)
        return cls(volume, fixed, landmarks, ellipsoids_of(landmarks, volume.grid, device))

    def score(
        self, moved: Tensor, folded_share: float, imaged: Tensor | None = None
    ) -> tuple[Metrics, list[LandmarkScore]]:
        """Score a (z, y, x) image in [0, 1] on the template's grid, where it was `imaged`."""
        rows, valid = [], []
        marks, grid = self.landmarks, self.volume.grid
        for name, region, (z, y, x), (box, inside) in zip(
            marks.names, marks.regions, marks.points, self.ellipsoids, strict=True
        ):
            nmi = mse = None
            if imaged is not None:
                nearest = np.clip(grid.to_index((z, y, x)).round(), 0, np.subtract(grid.shape, 1))
                inside = inside & imaged[box] & imaged[*nearest.astype(int).tolist()]
            if count := int(inside.sum()):
                pair = self.fixed[box], moved[box]
                nmi = _nmi(_histogram(*pair, inside))
                mse = float(torch.sub(*pair).square_().mul_(inside).sum()) / count
                valid.append((nmi, mse, count))
            rows.append(
                LandmarkScore(name=name, region=region, x=x, y=y, z=z, local_nmi=nmi, local_mse=mse)
            )
        nmis, mses, counts = np.transpose(valid or [(0.0, 1.0, 1)])
        global_nmi, ncc = _global_scores(self.fixed, moved, imaged)
        metrics = Metrics(
            local_nmi=nmis.mean(),
            local_nmi_weighted=float(np.average(nmis, weights=counts)),
            local_mse=mses.mean(),
            local_mse_weighted=float(np.average(mses, weights=counts)),
            global_nmi=global_nmi,
            ncc=ncc,
            folded_share=folded_share,
        )
        return metrics, rows


def template_scorer(target: Target) -> Scorer:
    """Score on the template's own grid, or on every n-th voxel of a large one's finest axes."""
    template, device = target.template, target.device
    volume, grid = template.volume, template.volume.grid
    steps = np.ones(3, int)
    while np.prod(np.divide(grid.shape, steps)) > SCORED_VOXELS:
        steps[np.argmin(steps * grid.spacing)] += 1
    data = np.ascontiguousarray(volume.data[:, :: steps[0], :: steps[1], :: steps[2]])
    release(volume.data)
    thinned = Grid(data.shape[1:], steps * grid.spacing, grid.origin, grid.direction)
    return Scorer.of(Volume(data, thinned, ("template",), volume.name), template.landmarks, device)


def score_fit(
    target: Target,
    channel: Volume,
    transform: Transform,
    folded_share: float,
    narrow: Callable[[Volume], Volume] = lambda coverage: coverage,
) -> tuple[Metrics, list[LandmarkScore]]:
    """Score the reference channel under a map, within its coverage, which `narrow` may lessen.

    It is sampled afresh, so that the scores do not depend on the output's grid or interpolation.
    """
    scorer, device = target.cached(template_scorer), target.device
    positions, grid = specimen_positions(transform, device), scorer.volume.grid
    imaged = np.zeros(grid.shape, np.uint8)
    moved = resample(channel, positions, grid, coverage=imaged, compiled=True).data[0]
    seen = narrow(Volume(imaged, grid)).data[0] > 0
    if np.count_nonzero(seen) < np.count_nonzero(imaged) and (moved[seen] > 0).any():
        channel = Volume(np.where(seen, moved, 0), grid)  # what is masked must not set the scale
    moved = rescale(moved, *percentile_range(channel, SCORED_VOXELS // 2))
    values, where = (torch.from_numpy(each).to(device) for each in (moved, seen))
    return scorer.score(values, folded_share, where)


def ellipsoids_of(landmarks: Landmarks, grid: Grid, device: torch.device) -> Ellipsoids:
    found = (grid.ellipsoid(point, landmarks.radii) for point in landmarks.points)
    return [(box, torch.from_numpy(distance <= 1).to(device)) for box, distance in found]


def local_nmi(moved: Tensor, fixed: Tensor, ellipsoids: Ellipsoids) -> float:
    """Return the mean over the ellipsoids that hold any voxel, or NaN if none does."""
    scores = [
        _nmi(_histogram(fixed[b], moved[b], inside)) for b, inside in ellipsoids if inside.any()
    ]
    return float(np.mean(scores)) if scores else np.nan


def _global_scores(fixed: Tensor, moved: Tensor, imaged: Tensor | None) -> tuple[float, float]:
    """NMI and Pearson's correlation, gathered in pieces that stay in a core's cache."""
    imaged = torch.ones_like(fixed, dtype=torch.bool) if imaged is None else imaged
    if not (count := int(imaged.count_nonzero())):
        return 0.0, 0.0
    split = (x.flatten().split(_PIECE_VOXELS) for x in (fixed, moved, imaged))
    pieces = list(zip(*split, strict=True))

    def totals(piece: tuple[Tensor, ...]) -> list[float]:
        *pair, inside = piece
        return [float(x.where(inside, 0).sum()) for x in pair]

    means = np.sum(in_parallel(totals, pieces), axis=0) / count

    def sums(piece: tuple[Tensor, ...]) -> tuple[np.ndarray, list[float]]:
        a, b = ((x - mean).mul_(piece[2]) for x, mean in zip(piece, means.tolist(), strict=False))
        return _histogram(*piece), [float(a @ b), float(a @ a), float(b @ b)]

    counts, products = zip(*in_parallel(sums, pieces), strict=True)
    shared, *own = np.sum(products, axis=0)
    return _nmi(np.sum(counts, axis=0)), float(shared / np.sqrt(np.prod(own))) if all(own) else 0.0


def _histogram(fixed: Tensor, moved: Tensor, inside: Tensor | None = None) -> np.ndarray:
    """The joint counts, flat."""
    row, column = ((x * BINS).to(torch.int16).clamp_(0, BINS - 1) for x in (fixed, moved))
    cells = column.add_(row, alpha=BINS)
    if inside is not None:
        cells.masked_fill_(~inside, BINS**2)
    return torch.bincount(cells.flatten(), minlength=BINS**2)[: BINS**2].cpu().numpy()


def _nmi(counts: np.ndarray) -> float:
    """2·I / (H(X) + H(Y)). Where both images are flat there is no evidence, which scores 0."""
    joint = counts.reshape(BINS, BINS) / counts.sum()

    def entropy(shares: np.ndarray) -> float:
        shares = shares[shares > 0]
        return float(-(shares * np.log(shares)).sum())

    marginals = entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1))
    return max(0.0, 2 * (marginals - entropy(joint)) / marginals) if marginals > 0 else 0.0
