"""Regions made ready for measuring: numbered in turn, and each split into its core and its rim."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import find_objects

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.regions import Region, Regions, nearest_values
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.labels import make_regions
from napari_dlbr.io.regions import regions_of_result

_POINTS_PER_REGION = 200
_LEAST_CORE = 0.1
"""A region that is too thin for the margin keeps at least this share of itself, the innermost."""


@dataclass(frozen=True, eq=False)
class Zones:
    """The core of painted region i has the code 2 i + 2, and its rim 2 i + 3.

    `codes` lies on `grid`, and has a border of zeros. `points` are spread over the regions, and
    `owners` says which one each lies in. `sizes` counts each region's voxels, and `finest` is
    the size in µm of the detail to keep.
    """

    regions: Regions
    codes: np.ndarray
    grid: Grid
    points: np.ndarray
    owners: np.ndarray
    sizes: np.ndarray
    finest: float

    def parts(self, region: Region) -> list[int]:
        """The indices of the painted regions that make up any region of the table."""
        return [self._index[n] for n in self.regions.members(region.number) if n in self._index]

    def owners_at(self, points: np.ndarray) -> np.ndarray:
        """The index of the painted region at each template point, or -1."""
        return nearest_values(Volume(self.codes, self.grid), points).astype(np.intp) // 2 - 1

    @cached_property
    def _index(self) -> dict[int, int]:
        return {region.number: i for i, region in enumerate(self.regions.painted)}


def load_regions(
    result: Path, anatomy: Anatomy, file: Path | None, labels: Volume | Regions | None
) -> Regions:
    """The regions of a label image in memory, or of a file, or else the template's own."""
    if isinstance(labels, Volume):
        return make_regions(labels, anatomy.template)
    return labels or regions_of_result(result, file)


def prepare_zones(regions: Regions, anatomy: Anatomy, margin: float = 0) -> tuple[Zones, Anatomy]:
    """Zones whose rims are `margin` µm thick, and the anatomy with the regions as tissue."""
    labels = regions.labels.data[0]
    (box,) = find_objects((labels > 0).view(np.uint8))
    labels = np.pad(labels[box], 1)
    grid = regions.labels.grid.cropped([part.start - 1 for part in box], labels.shape)

    numbers = np.array([region.number for region in regions.painted])
    order = np.argsort(numbers)
    where = np.flatnonzero(labels).astype(np.min_scalar_type(labels.size))
    owners = order.astype(np.uint16)[np.searchsorted(numbers[order], labels.flat[where])]
    sizes = np.bincount(owners)
    codes = np.zeros(labels.shape, np.uint16)
    codes.flat[where] = 2 * owners + 2
    if margin:
        directions = [way for way in product((-1, 0, 1), repeat=3) if any(way)]
        depths = _alike_around(labels, grid, margin, directions).flat[where]
        codes.flat[where] += depths < _core_depths(owners, depths, sizes)[owners]

    finest = anatomy.step
    if min(grid.spacing) < anatomy.step / 2:
        across = [(0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]
        inner = _alike_around(labels, grid, anatomy.step / 2, across).flat[where] == len(across)
        if not np.bincount(owners[inner], minlength=len(sizes)).all():
            finest = min(grid.spacing)  # a region is as thin as a neurite

    # Each region's share of the points is even, and all the voxels of a small one are taken.
    chance = (_POINTS_PER_REGION * max(1, 100 // len(sizes)) / sizes).astype(np.float32)
    taken = np.random.default_rng(0).random(len(where), np.float32) < chance[owners]
    points = grid.to_world(np.transpose(np.unravel_index(where[taken], grid.shape)))
    spread = where[:: max(1, int(np.prod(anatomy.rough.spacing) / np.prod(grid.spacing) / 8)) | 1]
    filling = grid.to_world(np.transpose(np.unravel_index(spread, grid.shape)))
    zones = Zones(regions, codes, grid, points, owners[taken], sizes, finest)
    return zones, replace(anatomy, region_points=np.vstack([points, filling]))


def _alike_around(
    labels: np.ndarray, grid: Grid, distance: float, directions: Iterable[tuple[int, ...]]
) -> np.ndarray:
    """For each voxel, in how many directions the label at that distance is its own."""
    alike = np.zeros(labels.shape, np.uint8)
    for direction in directions:
        shift = np.rint(
            distance * np.array(direction) / np.linalg.norm(direction) / grid.spacing
        ).astype(int)
        if (np.abs(shift) < labels.shape).all():
            here, there = (
                tuple(
                    slice(max(s, 0), n + min(s, 0)) for s, n in zip(way, labels.shape, strict=True)
                )
                for way in (shift, -shift)
            )
            alike[here] += labels[here] == labels[there]
    return alike


def _core_depths(owners: np.ndarray, depths: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each region, the greatest depth that enough of its voxels reach."""
    levels = int(depths.max()) + 1
    counts = np.bincount(owners.astype(np.intp) * levels + depths, minlength=len(sizes) * levels)
    at_least = counts.reshape(-1, levels)[:, ::-1].cumsum(axis=1)
    return np.asarray((at_least >= _LEAST_CORE * sizes[:, None]).sum(axis=1) - 1)
