"""Which of the template's tissue a scan shows, and whether the fit has left any of it aside."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import axis_positions, blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.resample import resample, specimen_positions
from napari_dlbr.backend.sampling import map_points
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import Match
from napari_dlbr.fitting.normalise import SIGNAL
from napari_dlbr.fitting.target import Target

_DARK = 0.3
"""Tissue below this share of the brightness that the rest predicts may be absent."""
_DIM_BUT_THERE = 0.65
_CUT_AWAY = 0.85


@dataclass(frozen=True, eq=False)
class Presence:
    """Masks at level 2. Tissue that is neither `there` nor `absent` was not imaged."""

    grid: Grid
    there: Tensor
    absent: Tensor
    dissected: bool
    """Whether a whole division was imaged and is not there."""
    left_over: float
    """The scan's tissue that lies beside the template, as a multiple of that under it."""


def find_presence(
    target: Target,
    moved: Image,
    match: Match,
    moving: Image,
    points: Tensor,
    affine: np.ndarray,
    divisions: dict[str, Tensor],
) -> Presence:
    """`moved` is `moving` at `points`, the deformed voxels of level 2, where `match` was taken.

    Tissue is absent only if it is dark and also shows none of the template's structure: a cord
    can have a tenth of the lobes' brightness.
    """
    assert moved.imaged is not None
    fixed, tissue, imaged = target.fixed(2).values, target.tissue_at(2), moved.imaged[0] > 0
    both = Image(torch.cat([moved.values, fixed]), moved.grid, moved.imaged * tissue)
    scan, template = both.regridded(moved.grid, moved.grid.spacing).values
    ratio, seen = scan / template.clamp(min=0.05), tissue & imaged
    usual = ratio[seen].quantile(0.9) if seen.any() else 1.0
    local = (
        Image(match.correlation[None], target.grid(4), match.imaged[None])
        .regridded(moved.grid)
        .values[0]
    )
    absent = seen & (ratio < _DARK * usual) & ((local < _DIM_BUT_THERE) | (ratio < 0.1 * usual))
    # Specks of either kind are noise.
    absent = seen & (blur(absent.float(), 1.5) > 0.5 * blur(seen.float(), 1.5))
    there = seen & ~absent
    dissected = any(
        (whole & absent).any() and (whole & there).sum() < (1 - _CUT_AWAY) * whole.sum()
        for whole in divisions.values()
    )
    return Presence(
        moved.grid, there, absent, dissected, _left_over(moving, points[tissue], affine)
    )


def counted(coverage: Volume, fit: Fit, presence: Presence) -> Volume:
    """A coverage in template space, less what was masked, padded or dissected away.

    Those voxels hold numbers, but would darken every score and average that took them in.
    """
    data, reduced = coverage.data, fit.reduced
    if reduced.imaged is not None:
        kept = Volume((reduced.imaged > 0.5).byte().mul(255).cpu().numpy(), reduced.grid)
        positions = specimen_positions(fit.transform, reduced.device)
        # Only where all the voxels that were interpolated between are kept.
        data = data * (resample(kept, positions, coverage.grid, compiled=True).data == 255)
    if presence.dissected:
        # The dark surround goes with the tissue that it is nearer to.
        nearer = blur(presence.there.float(), 4.0) >= blur(presence.absent.float(), 4.0)
        left = ((nearer | presence.there) & ~presence.absent).cpu().numpy()
        for axis, index in enumerate(axis_positions(presence.grid, coverage.grid)):
            left = left.take(index.round().astype(int), axis, mode="clip")
        data = data * left
    return replace(coverage, data=data)


def _left_over(moving: Image, points: Tensor, affine: np.ndarray) -> float:
    small = moving.regridded(moving.grid.respaced(np.multiply(moving.grid.spacing, 3)))
    grid, values = small.grid, small.values[0]
    index = map_points(np.linalg.inv(grid.matrix) @ affine, points).round().long()
    index = index[((index >= 0) & (index < index.new_tensor(grid.shape))).all(dim=1)]
    hit = torch.zeros_like(small.values[0])
    hit[*index.T] = 1
    under = blur(hit, 1.0) > 0.1
    # The second level keeps the noise of a dim stack from counting as tissue.
    lit = values > max(SIGNAL, 0.6 * float((values * hit).sum() / hit.sum().clamp(min=1)))
    return float((lit & ~under).sum() / (lit & under).sum().clamp(min=1))
