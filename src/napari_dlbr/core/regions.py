"""Named regions of a template: a label image, and the table that says what its numbers mean."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume

Side = Literal["left", "right", ""]


def nearest_values(volume: Volume, points: ArrayLike) -> np.ndarray:
    """The first channel's voxel at each of (..., 3) points, and 0 outside the volume."""
    points = np.asarray(points, dtype=float)
    inside = volume.grid.contains(points)
    index = np.floor(volume.grid.to_index(points[inside]) + 0.5).astype(np.intp)
    values = np.zeros(points.shape[:-1], volume.data.dtype)
    values[inside] = volume.data[0][*np.minimum(index, np.subtract(volume.grid.shape, 1)).T]
    return values


@dataclass(frozen=True)
class Region:
    """A row of the table. `side` is the animal's own, and `colour` is "#rrggbb" or "".

    `parent` is the number of the region that this one is a part of, as the calyx is of the
    mushroom body. `side_of` is the number of the region that this one is the left or right
    half of, as "AL L" is of "AL".
    """

    number: int
    abbreviation: str = ""
    name: str = ""
    parent: int | None = None
    side: Side = ""
    colour: str = ""
    side_of: int | None = None

    @property
    def key(self) -> str:
        """What the region goes by in tables: its abbreviation, or else its number."""
        return self.abbreviation or str(self.number)

    @property
    def title(self) -> str:
        """The region's longest name, for captions."""
        return self.name or self.abbreviation or f"region {self.number}"


@dataclass(frozen=True, eq=False)
class Regions:
    """`labels` holds unsigned integers on a grid of its own in template space; 0 is no region.

    Every number in `labels` has a row in `table`. A region that has parts is their union, and
    needs no voxels of its own. `credit` says whom to credit and how far to trust the regions.
    """

    labels: Volume
    table: tuple[Region, ...]
    credit: str = ""

    def __getitem__(self, number: int) -> Region:
        return self._by_number[number]

    def find(self, key: str | int) -> Region:
        """The region with this abbreviation, number or name, in any case."""
        wanted = str(key).strip()
        exact = [r for r in self.table if r.key == wanted]
        found = exact or [
            r
            for r in self.table
            if wanted.casefold() in (r.key.casefold(), str(r.number), r.title.casefold())
        ]
        if len(found) != 1:
            listed = ", ".join(r.key for r in (found or self.table)[:8])
            problem = "more than one region" if found else "no region"
            raise UsageError(f"There is {problem} '{wanted}'. Name one such as {listed}.")
        return found[0]

    @cached_property
    def painted(self) -> tuple[Region, ...]:
        """The regions that have voxels of their own. No two of them overlap."""
        numbers = set(np.unique(self.labels.data[self.labels.data > 0]).tolist())
        return tuple(region for region in self.table if region.number in numbers)

    def members(self, number: int) -> tuple[int, ...]:
        """The label values that make up a region: its own, and those of all its parts."""
        found, waiting = set(), [number]
        while waiting:
            if (each := waiting.pop()) not in found:
                found.add(each)
                waiting += self._parts[each]
        return tuple(sorted(found))

    def at(self, points: ArrayLike) -> np.ndarray:
        """The label at each of (..., 3) template points, and 0 outside the label image."""
        return nearest_values(self.labels, points)

    def on(self, grid: Grid) -> np.ndarray:
        """The labels at the voxel centres of another grid in template space, as (z, y, x)."""
        from scipy.ndimage import affine_transform  # slow to import

        if grid == self.labels.grid:
            return self.labels.data[0]
        matrix = np.linalg.inv(self.labels.grid.matrix) @ grid.matrix
        return affine_transform(
            self.labels.data[0], matrix, output_shape=grid.shape, order=0, mode="grid-constant"
        )

    def with_sides_joined(self) -> "Regions":
        """The same regions, with each left and right half labelled as the whole."""
        data = self.labels.data
        halves = {r.number: r.side_of for r in self.table if r.side_of is not None}
        if not halves:
            return self
        old = np.array(sorted({0, *self._by_number}))
        new = np.array([halves.get(number, number) for number in old.tolist()])
        joined = new.astype(np.min_scalar_type(new.max()))[np.searchsorted(old, data)]
        table = tuple(region for region in self.table if region.number not in halves)
        return replace(self, labels=replace(self.labels, data=joined), table=table)

    @cached_property
    def _by_number(self) -> dict[int, Region]:
        return {region.number: region for region in self.table}

    @cached_property
    def _parts(self) -> dict[int | None, list[int]]:
        parts = defaultdict(list)
        for region in self.table:
            parts[region.parent].append(region.number)
            parts[region.side_of].append(region.number)
        return parts
