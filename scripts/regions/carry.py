"""Carry Virtual Fly Brain's (VFB's) regions onto Larvalign, and write the files that ship.

    python scripts/regions/carry.py DATA OUT

DATA holds `larvalign-256` and `vfb-l3`. OUT is a new folder, which takes the place of
src/napari_dlbr/data/larvalign. This takes about a minute; benchmarks/regions.py checks the result.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from anatomy import GRID, NEUROPIL_GREY, Anatomy, midline_x
from fit import fit_bridge, least_volume_factor
from scipy import ndimage

from napari_dlbr.core.regions import Region, Regions
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.labels import write_regions
from napari_dlbr.io.templates.larvalign import BRIDGE_FILE
from napari_dlbr.io.transforms import save_transform

CREDIT = (
    "The neuropil regions were painted on Virtual Fly Brain's larval template (VFB_00049000) by "
    "David Wood, Robert Court, David Osumi-Sutherland and the Virtual Fly Brain Consortium "
    "(github.com/VirtualFlyBrain/DrosLarvalDomains; CC BY 4.0, "
    "creativecommons.org/licenses/by/4.0). For napari-dlbr, a model carried them onto the "
    "Larvalign template, split them by side, and added the optic lobes and the cortex. No "
    "anatomist has checked the transfer."
)

OPTIC_LOBE, CORTEX = 256, 257
SIDE_OFFSETS = {"left": 1000, "right": 2000}
OWN_REGIONS = (
    Region(OPTIC_LOBE, "OL", "Optic Lobe Neuropil", colour="#e6ab02"),
    Region(CORTEX, "Cortex", "Cortex", colour="#bdbdbd"),
    Region(258, "BRctx", "Brain Cortex", CORTEX, colour="#bcbddc"),
    Region(259, "OLctx", "Optic Lobe Cortex", CORTEX, colour="#f6e8c3"),
    Region(260, "SEZctx", "Subesophageal Zone Cortex", CORTEX, colour="#fde0ef"),
    Region(261, "Tctx", "Thoracic Cortex", CORTEX, colour="#c7eae5"),
    Region(262, "Actx", "Abdominal Cortex", CORTEX, colour="#fdd0a2"),
)
DIVISIONS = (
    "left brain lobe",
    "right brain lobe",
    "left optic lobe",
    "right optic lobe",
    "SEZ",
    "thorax",
    "abdomen",
)

# The zones, in the order of the cortex's parts above.
_BRAIN, _OPTIC, _SEZ, _THORAX, _ABDOMEN = range(1, 6)
_CORTEX_GREY = 4


def main(data: Path, out: Path) -> None:
    anatomy = Anatomy(data)
    bridge = fit_bridge(anatomy, [each for each in anatomy.structures if each.weight])
    if least_volume_factor(bridge) <= 0:
        raise SystemExit("The bridge folds or mirrors, so nothing was written.")
    labels = carried_labels(anatomy, bridge)
    labels[(labels == 0) & anatomy.optic_neuropil] = OPTIC_LOBE
    zones = nearest_zones(labels, anatomy.vfb)
    cortex = find_cortex(anatomy, labels)
    labels[cortex] = CORTEX + zones[cortex].astype(labels.dtype)
    table = [replace(r, name=r.name.replace("Primoridum", "Primordium")) for r in anatomy.vfb.table]
    with staged(out) as partial:
        write_regions(split_by_side(labels, [*table, *OWN_REGIONS]), partial / "regions.nrrd")
        write_regions(divisions_of(zones, anatomy), partial / "divisions.nrrd")
        save_transform(bridge, partial / BRIDGE_FILE)


def carried_labels(anatomy: Anatomy, bridge: Transform) -> np.ndarray:
    """VFB's label at each voxel of GRID."""
    near = np.nonzero(ndimage.distance_transform_edt(~anatomy.neuropil, GRID.spacing) < 15)
    labels = np.zeros(GRID.shape, np.uint16)
    labels[near] = anatomy.vfb.at(bridge.to_template(GRID.to_world(np.transpose(near))))
    return labels


def nearest_zones(labels: np.ndarray, vfb: Regions) -> np.ndarray:
    """For each voxel, the zone of the neuropil that is nearest to it."""
    zone_of = np.zeros(OPTIC_LOBE + 1, np.uint8)
    zone_of[OPTIC_LOBE] = _OPTIC
    for region in vfb.painted:
        segment = region.key[:2]
        if segment in ("TR", "MD", "MX", "LB"):
            zone_of[region.number] = _SEZ
        elif segment[1].isdigit():
            zone_of[region.number] = _THORAX if segment[0] == "T" else _ABDOMEN
        else:
            zone_of[region.number] = _BRAIN
    nearest = ndimage.distance_transform_edt(labels == 0, None, False, True)
    return zone_of[labels[*nearest]]


def find_cortex(anatomy: Anatomy, labels: np.ndarray) -> np.ndarray:
    """The dim tissue around the neuropil. Tracts, and clefts between regions, are left out."""
    tissue = anatomy.on_grid(anatomy.mask) > 0.5
    tissue &= ndimage.binary_fill_holes(ndimage.gaussian_filter(anatomy.grey, 1) > _CORTEX_GREY)
    core = ndimage.binary_closing((labels > 0) | anatomy.neuropil, iterations=2)
    return tissue & ~ndimage.binary_fill_holes(core) & (anatomy.grey <= NEUROPIL_GREY)


def split_by_side(labels: np.ndarray, table: list[Region]) -> Regions:
    """Give each region that covers both sides a left and a right half, cut at the midline."""
    rows, both = [], []
    for region in table:
        if region.key.endswith((" L", " R")):
            rows.append(replace(region, side="left" if region.key[-1] == "L" else "right"))
            continue
        rows.append(region)
        both.append(region.number)
        for side, offset in SIDE_OFFSETS.items():
            key, name = f"{region.key} {side[0].upper()}", f"{region.name} {side.capitalize()}"
            parent = region.parent and region.parent + offset
            half = region.number + offset
            rows.append(Region(half, key, name, parent, side, region.colour, region.number))
    offsets = np.where(_is_left(), *SIDE_OFFSETS.values())
    halves = (labels + np.isin(labels, both) * offsets).astype(np.uint16)
    return Regions(Volume(halves, GRID, ("regions",)), tuple(rows), CREDIT)


def divisions_of(zones: np.ndarray, anatomy: Anatomy) -> Regions:
    """The zones, with the lobes by side, on a coarse grid over the whole template."""
    left, right = np.array([0, 1, 3, 5, 6, 7]), np.array([0, 2, 4, 5, 6, 7])
    numbers = np.where(_is_left(), left[zones], right[zones]).astype(np.uint8)
    grid = anatomy.stain.grid.respaced(3, margin=1)
    matrix = np.linalg.inv(GRID.matrix) @ grid.matrix
    coarse = ndimage.affine_transform(numbers, matrix, 0, grid.shape, order=0, mode="nearest")
    sides = [name.split()[0] if " " in name else "" for name in DIVISIONS]
    table = tuple(Region(i + 1, name, name, side=sides[i]) for i, name in enumerate(DIVISIONS))
    return Regions(Volume(coarse, grid, ("divisions",)), table)


def _is_left() -> np.ndarray:
    """Which voxels of a slice of GRID lie on the animal's left."""
    _, y, x = np.moveaxis(GRID.cropped((0, 0, 0), (1, *GRID.shape[1:])).points(), -1, 0)
    return x > midline_x(y)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
