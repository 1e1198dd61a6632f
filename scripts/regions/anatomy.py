"""What Larvalign's stain and Virtual Fly Brain's (VFB's) painted regions both show."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.region_tables import read_region_table
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.tables import read_table

NEUROPIL_GREY = 36
"""Halfway between Larvalign's cortex and its neuropil."""

GRID = Grid((104, 344, 248), (1.5, 1.5, 1.5), (18.0, 78.0, 45.0))
"""The part of Larvalign that holds tissue."""

# Each optic lobe hangs on the brain by a stalk of neuropil, which these spheres cut (z, y, x).
_OPTIC_CENTRES = np.array([(115, 185, 112), (113, 190, 350)])
_OPTIC_RADIUS = 33
# Larvalign's midline is a dark line that bends a little: its x at these y.
_MIDLINE = (150, 215, 280, 400, 500, 550), (232, 229, 226.5, 228, 230.5, 231.5)
_SLAB_UM = 8


@dataclass(frozen=True)
class Structure:
    """`course` is a centre or a line in Larvalign, on which `vfb_points` belong."""

    name: str
    side: str
    weight: float
    course: np.ndarray
    vfb_points: np.ndarray


def midline_x(y: np.ndarray) -> np.ndarray:
    """Larvalign's midline. The animal's left is at larger x."""
    return np.interp(y, *_MIDLINE)


def signed_distance(inside: np.ndarray, grid: Grid) -> np.ndarray:
    """The distance to the outline in µm, negative inside."""
    outer, inner = (ndimage.distance_transform_edt(m, grid.spacing) for m in (~inside, inside))
    half = min(grid.spacing) / 2
    return ndimage.gaussian_filter(np.where(inside, half - inner, outer - half), 0.7).astype("f4")


class Anatomy:
    """Both templates, from a folder that holds `larvalign-256` and `vfb-l3`."""

    def __init__(self, data: Path) -> None:
        self.stain = read_stack(data / "larvalign-256" / "template.nrrd")
        self.mask = read_stack(data / "larvalign-256" / "mask.nrrd")
        table = read_region_table(data / "vfb-l3" / "domains.csv")
        self.vfb = Regions(read_stack(data / "vfb-l3" / "domains.nrrd"), table)

    def on_grid(self, volume: Volume) -> np.ndarray:
        matrix = np.linalg.inv(volume.grid.matrix) @ GRID.matrix
        return ndimage.affine_transform(volume.data[0], matrix, 0, GRID.shape, "f4", order=1)

    @cached_property
    def grey(self) -> np.ndarray:
        return self.on_grid(self.stain)

    @cached_property
    def neuropil(self) -> np.ndarray:
        """Larvalign's neuropil without the optic lobes, which VFB has not painted."""
        # Blur spreads a very bright structure past its edge, so the threshold rises beside one.
        bright = self.grey > np.maximum(NEUROPIL_GREY, ndimage.maximum_filter(self.grey, 5) / 4)
        points = GRID.to_world(np.argwhere(bright))
        apart = np.linalg.norm(points[:, None] - _OPTIC_CENTRES, axis=-1).min(axis=1)
        bright[np.nonzero(bright)] = apart > _OPTIC_RADIUS
        # The opening takes off nerves and tracts, which are bright but no neuropil.
        parts, _ = ndimage.label(ndimage.binary_opening(bright, iterations=2))
        largest = parts == np.bincount(parts[parts > 0]).argmax()
        return ndimage.binary_fill_holes(ndimage.binary_dilation(largest, mask=bright))

    @cached_property
    def optic_neuropil(self) -> np.ndarray:
        parts, _ = ndimage.label((self.grey > NEUROPIL_GREY) & ~self.neuropil)
        return np.isin(parts, np.argsort(np.bincount(parts[parts > 0]))[-2:])

    @cached_property
    def _painted(self) -> tuple[np.ndarray, np.ndarray]:
        labels = self.vfb.labels
        index = np.nonzero(labels.data[0])
        return labels.grid.to_world(np.transpose(index)), labels.data[0][index]

    def vfb_voxels(self, *keys: str) -> np.ndarray:
        """The centres of the voxels of some regions, in VFB's space."""
        points, numbers = self._painted
        return points[np.isin(numbers, [self.vfb.find(key).number for key in keys])]

    @cached_property
    def vfb_partners(self) -> np.ndarray:
        """The centres of the cord's left regions and of their partners on the right, (2, n, 3)."""
        keys = [r.key[:-2] for r in self.vfb.painted if r.key.endswith(" L")]
        return np.array(
            [[self.vfb_voxels(f"{key} {s}").mean(axis=0) for key in keys] for s in "LR"]
        )

    @cached_property
    def structures(self) -> list[Structure]:
        table = read_table(Path(__file__).with_name("structures.csv"), ("structure", "x"))
        points = table.lengths(("z", "y", "x"))
        rows = list(zip(*map(table.text, ("structure", "side", "weight")), strict=True))
        found = []
        for name, side, weight in dict.fromkeys(rows):
            course = points[[row == (name, side, weight) for row in rows]]
            own = self._centres(name, side, len(course) > 1) if side else self._commissures(name)
            found.append(Structure(name, side, float(weight), course, own))
        return found

    def _centres(self, name: str, side: str, tube: bool) -> np.ndarray:
        """The centre of one side of a region, or centres along it if it is a tube."""
        if name.endswith("Leg"):
            return self.vfb_voxels(f"{name} {side[0]}").mean(axis=0, keepdims=True)
        voxels = self.vfb_voxels(name)
        middle = (voxels[:, 2].min() + voxels[:, 2].max()) / 2
        voxels = voxels[(voxels[:, 2] < middle) == (side == "left")]
        if not tube:
            return voxels.mean(axis=0, keepdims=True)
        along = voxels @ np.linalg.eigh(np.cov(voxels.T))[1][:, -1]
        slabs = np.array_split(voxels[np.argsort(along)], round(np.ptp(along) / _SLAB_UM))
        return np.array([slab.mean(axis=0) for slab in slabs])

    def _commissures(self, segment: str) -> np.ndarray:
        """Where a segment's central and dorsal neuropil come nearest to the midline."""
        centres = []
        for column in ("cm", "dm"):
            left, right = (self.vfb_voxels(f"{segment}{column} {side}") for side in "LR")
            middle = (np.percentile(left[:, 2], 98) + np.percentile(right[:, 2], 2)) / 2
            both = np.concatenate([left, right])
            z, y, _ = both[np.abs(both[:, 2] - middle) < 6].mean(axis=0)
            centres.append((z, y, middle))
        return np.array(centres)
