"""Batches whose maps and intensities are known exactly, made without a registration.

The template is a slab with four cubes in it. Each brain is that slab under a map of its own.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

import napari_dlbr as dlbr
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.regions import Region, Regions, nearest_values
from napari_dlbr.core.transform import Field
from napari_dlbr.io.labels import write_regions
from napari_dlbr.io.reports import save_report
from napari_dlbr.io.results import COVERAGE_FILE, TEMPLATE_FILE
from napari_dlbr.io.transforms import TRANSFORM_FILE, save_transform
from napari_dlbr.workflows.inputs import hash_stack

GRID = Grid((20, 44, 32), (5, 4, 4.5), (3, -20, 10))
RAW_GRID = Grid((26, 56, 44), (4.2, 3.5, 3.6), (-5, 7, 100))
OFFSET = 10
LEVELS = {"front L": 40, "front R": 60, "back L": 30, "back R": 50}
TABLE = (
    Region(1, "front", "front cubes"),
    Region(11, "front L", "left front cube", side="left", side_of=1),
    Region(21, "front R", "right front cube", side="right", side_of=1),
    Region(12, "back L"),
    Region(22, "back R"),
)

_labels, _slab = np.zeros((2, *GRID.shape), np.uint8)
_slab[5:15, 9:35, 7:25] = 100
_labels[6:14, 11:22, 8:16], _labels[6:14, 11:22, 16:24] = 21, 11
_labels[6:14, 22:33, 8:16], _labels[6:14, 22:33, 16:24] = 22, 12
TEMPLATE = dlbr.Volume(_slab, GRID, ("template",), "slab")
REGIONS = Regions(dlbr.Volume(_labels, GRID, name="cubes"), TABLE)


@cache
def known_map(seed, size=1.0, grid=RAW_GRID):
    """A map that turns a little and stretches unevenly, and the label and tissue at each voxel."""
    rng = np.random.default_rng(seed)
    linear = size * Rotation.from_rotvec(rng.normal(0, 0.05, 3)).as_matrix()
    nodes = GRID.respaced(12, margin=1)
    vectors = gaussian_filter(rng.normal(size=(3, *nodes.shape)), (0, 2, 2, 2))
    field = Field((vectors * 1.5 / vectors.std()).astype(np.float32), nodes)
    affine = make_affine(linear, RAW_GRID.centre - linear @ GRID.centre)
    transform = dlbr.Transform(affine, GRID, grid, field)
    places = transform.to_template(grid.points())
    return transform, REGIONS.at(places), nearest_values(TEMPLATE, places) > 0


def known_stack(seed, *, factors=None, gain=1.0, size=1.0, grid=RAW_GRID, blur=0.4):
    """A raw stack of nc82 and GFP with its map. `factors` multiplies the GFP of some regions."""
    transform, labels, tissue = known_map(seed, size, grid)
    rng = np.random.default_rng([seed, 1])
    reporter = 20.0 * tissue
    for key, level in LEVELS.items():
        own = level * (factors or {}).get(key, 1) * rng.lognormal(0, 0.02)
        reporter[labels == REGIONS.find(key).number] = own
    scene = gain * gaussian_filter(np.array([100.0 * tissue, reporter]), (0, blur, blur, blur))
    data = (scene + rng.normal(OFFSET, 1, scene.shape)).round().clip(0, 255).astype(np.uint8)
    return dlbr.Volume(data, grid, ("nc82", "GFP")), transform


def save_known(home, group, name, volume, transform, *, status="ok", reference=1, batch="batch"):
    """Write a raw stack in `home/raw/group`, and its result in `home/batch`."""
    raw, folder = home / "raw" / group / f"{name}.ome.tif", home / batch / name
    dlbr.write_volume(volume, raw)
    places = transform.to_specimen(GRID.points())
    inside, index = volume.grid.contains(places), np.moveaxis(volume.grid.to_index(places), -1, 0)
    moved = [map_coordinates(each, index, order=1, mode="nearest") for each in volume.data]
    moved = np.where(inside, moved, 0).astype(volume.data.dtype)
    dlbr.write_volume(replace(volume, data=moved, grid=GRID), folder / "registered.ome.tif")
    dlbr.write_volume(dlbr.Volume(inside.astype(np.uint8), GRID), folder / COVERAGE_FILE)
    dlbr.write_volume(TEMPLATE, folder / TEMPLATE_FILE)
    save_transform(transform, folder / TRANSFORM_FILE)
    # A report of the released version, which records no group.
    content = dlbr.load_report(Path(__file__).parent / "stored" / "result-1").model_dump()
    content |= {"status": status, "channel": reference, "channels": volume.channels}
    content |= {"flags": [], "review": None}
    content["provenance"] |= {"edits": [], "template": "slab"}
    content["provenance"]["input"] = {"name": name, "path": str(raw), "sha256": hash_stack(raw)}
    save_report(dlbr.Report.model_validate(content), folder)
    return folder


def known_batch(home, groups, count):
    """A batch with `count` brains in each group, which holds its `known_stack` arguments."""
    for number, (group, how) in enumerate(groups.items()):
        for own in range(count):
            stack = known_stack(number * count + own, **how)
            save_known(home, group, f"brain-{number * count + own + 1:02d}", *stack)
    write_regions(REGIONS, home / "regions.nrrd")
    return home / "batch"
