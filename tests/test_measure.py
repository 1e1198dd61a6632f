"""Measurements, against sums taken straight from the raw voxels."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_cohorts import (
    GRID,
    LEVELS,
    OFFSET,
    RAW_GRID,
    REGIONS,
    known_batch,
    known_map,
    known_stack,
    save_known,
)

import napari_dlbr as dlbr
from napari_dlbr.analysis.blocks import sum_blocks
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Field


def reporter_rows(result, labels=REGIONS, **options):
    options = dlbr.MeasureOptions(channel="GFP", **options)
    return {row.region: row for row in dlbr.measure([result], None, options, labels=labels).rows}


@given(st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.integers(1, 4)] * 3), st.booleans())
def test_blocks_hold_every_imaged_voxel_once(shape, block, holes):
    rng = np.random.default_rng(0)
    data, imaged = rng.integers(0, 256, (2, *shape), np.uint8), rng.random(shape[1:]) < 0.8
    volume = dlbr.Volume(data, Grid(shape, (2, 1, 3), (5, 6, 7)), imaged=imaged if holes else None)
    blocks = sum_blocks(volume, [1], block, (2, 1, 3))
    seen = np.broadcast_to(imaged if holes else True, shape)
    index = np.rint(blocks.grid.to_index(volume.grid.points()[seen])).astype(int)
    sums, counts = np.zeros((2, *blocks.grid.shape))
    np.add.at(sums, tuple(index.T), data[1][seen])
    np.add.at(counts, tuple(index.T), 1)
    assert (blocks.sums[0] == sums).all() and (blocks.counts == counts).all()
    assert blocks.sizes.sum() == data[0].size


def test_the_table_holds_the_raw_voxels_of_each_region(run, tmp_path):
    batch = known_batch(tmp_path, {"=wt": {"size": 1.1}}, 1)
    out = tmp_path / "table.csv"
    assert run("measure", batch, "--out", out, "--regions", tmp_path / "regions.nrrd")[0] == 0
    with out.open(encoding="utf-8") as file:
        rows = {(row["region"], row["channel"]): row for row in csv.DictReader(file)}
    assert len(rows) == 5 * 2
    raw, labels = known_stack(0, size=1.1)[0].data, known_map(0, 1.1)[1]
    for region in REGIONS.table:
        nc82, gfp = raw[:, np.isin(labels, REGIONS.members(region.number))]
        row = rows[region.key, "GFP"]
        wanted = {
            "mean": gfp.mean(),
            "sum": gfp.sum(),
            "background": OFFSET,
            "mean_minus_background": gfp.mean() - OFFSET,
            "normalised": (gfp.mean() - OFFSET) / (nc82.mean() - OFFSET),
            "volume_um3": gfp.size * np.prod(RAW_GRID.spacing),
            "imaged_share": 1,
        }
        assert {name: float(row[name]) for name in wanted} == pytest.approx(wanted, rel=0.01)
        assert (row["group"], row["measured_in"]) == ("'=wt", "raw stack")
    by_region = reporter_rows(batch, normalise_to="back l")
    assert by_region["front R"].normalised == pytest.approx(LEVELS["front R"] / 30, rel=0.08)


@settings(max_examples=6)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_the_order_and_direction_of_a_stacks_axes_change_nothing(tmp_path_factory, order, signs):
    volume, transform = known_stack(0)
    data = volume.data[:, *(slice(None, None, sign) for sign in signs)]
    data = np.ascontiguousarray(data.transpose(0, *(axis + 1 for axis in order)))
    corner = RAW_GRID.to_world(np.where(np.less(signs, 0), np.subtract(RAW_GRID.shape, 1), 0))
    grid = Grid(data.shape[1:], np.take(RAW_GRID.spacing, order), corner, np.diag(signs)[:, order])
    turned = replace(volume, data=data, grid=grid), replace(transform, specimen_grid=grid)
    row = reporter_rows(save_known(tmp_path_factory.mktemp("axes"), "a", "one", *turned))["back L"]
    values = volume.data[1][known_map(0)[1] == 12]
    assert (row.mean, row.sum) == pytest.approx((values.mean(), values.sum()), rel=0.01)


def test_single_photons_count_where_the_registered_stack_rounds_them_away(tmp_path):
    fine = RAW_GRID.resized((78, 224, 176))
    transform = replace(known_map(0)[0], specimen_grid=fine)
    photons = (np.random.default_rng(0).random((2, *fine.shape)) < 0.05).astype(np.uint8)
    volume = dlbr.Volume(photons, fine, ("nc82", "GFP"))
    for row in reporter_rows(save_known(tmp_path, "a", "dim", volume, transform)).values():
        assert (row.mean, row.background) == pytest.approx((0.05, 0.05), rel=0.06)


def test_a_neurite_is_measured_at_the_size_of_its_labels(tmp_path):
    grid = Grid((20, 200, 200), (1, 0.1, 0.1), (40, 60, 70))
    thread = np.zeros(grid.shape, np.uint8)
    thread[9:11, 20:180, 101:103] = 1
    volume = dlbr.Volume(np.array([thread, 200 * thread]), grid, ("nc82", "GFP"))
    result = save_known(tmp_path, "a", "thread", volume, dlbr.Transform(np.eye(4), GRID, grid))
    row = reporter_rows(result, dlbr.Volume(thread, grid))["1"]
    assert (row.mean, row.sum) == (200, 200 * int(thread.sum()))


def test_what_was_not_imaged_is_missing(tmp_path):
    cut = RAW_GRID.cropped((0, 0, 0), (26, 24, 44))
    volume, transform = known_stack(0, grid=cut)
    data = volume.data.astype(np.float32)
    data[1, np.random.default_rng(0).random(cut.shape) < 0.05] = np.nan
    rows = reporter_rows(save_known(tmp_path, "a", "cut", replace(volume, data=data), transform))
    gone, partly = rows["back L"], rows["front L"]
    assert (gone.mean, gone.sum, gone.volume_um3, gone.imaged_share) == (None, None, None, 0)
    whole = (known_map(0)[1] == 11).sum()
    seen = (known_map(0, 1.0, cut)[1] == 11) & np.isfinite(data[1])
    assert partly.imaged_share == pytest.approx(seen.sum() / whole, abs=0.03)
    assert partly.mean == pytest.approx(data[1][seen].mean(), rel=0.01)
    assert partly.volume_um3 == pytest.approx(whole * np.prod(RAW_GRID.spacing), rel=0.05)


@pytest.mark.parametrize("fate", ["moved", "changed"])
def test_without_its_raw_stack_a_result_gives_the_same_by_the_jacobian(tmp_path, caplog, fate):
    """The map squeezes the dim half of the region, and stretches the bright half."""
    nodes = GRID.respaced(4, margin=1)
    vectors = np.zeros((3, *nodes.shape), np.float32)
    vectors[1] = np.interp(nodes.points()[..., 1], [0, 22, 66, 110], [0, 0, -22, 0])
    transform = dlbr.Transform(np.eye(4), GRID, GRID.resized((40, 176, 64)), Field(vectors, nodes))
    grid = transform.specimen_grid
    ramp = np.interp(grid.points()[..., 1], [22, 110], [10, 200]).astype(np.uint8)
    volume = dlbr.Volume(np.array([ramp, ramp]), grid, ("nc82", "GFP"))
    result = save_known(tmp_path, "a", "one", volume, transform)
    labels = replace(REGIONS.labels, data=(REGIONS.labels.data > 0).astype(np.uint8))
    raw = reporter_rows(result, labels)["1"]
    shutil.rmtree(tmp_path / "raw")
    if fate == "changed":
        dlbr.write_volume(replace(volume, data=volume.data // 2), tmp_path / "raw/a/one.ome.tif")
    row = reporter_rows(result, labels)["1"]
    assert row.measured_in == "registered stack" and "The raw stack of one" in caplog.text
    for name in ("mean", "sum", "volume_um3"):
        assert getattr(row, name) == pytest.approx(getattr(raw, name), rel=0.015)
    unweighted = dlbr.load_result(result).registered.data[1][labels.data[0] > 0].mean()
    assert unweighted < 0.85 * raw.mean


def test_labels_that_miss_the_template_are_refused(run, tmp_path):
    batch = known_batch(tmp_path, {"a": {}}, 1)
    far = dlbr.Volume(REGIONS.labels.data[:, 1:], Grid((19, 44, 32), GRID.spacing, (900, 0, 0)))
    dlbr.write_volume(far, tmp_path / "far.nrrd")
    out = tmp_path / "table.csv"
    status, _, error = run("measure", batch, "--out", out, "--regions", tmp_path / "far.nrrd")
    assert status == 2 and "miss the template" in error and not out.exists()
