"""What happens to a user's voxels: puncta, gaps, labels and folds, on either sampler."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_transforms import TEMPLATE, save_result, turned
from scipy.ndimage import maximum_filter
from scipy.spatial.transform import Rotation

import napari_dlbr as dlbr
from napari_dlbr import ApplyOptions, Grid, Transform, Volume
from napari_dlbr.backend import compiled
from napari_dlbr.backend.resample import resample, resample_stack, specimen_positions
from napari_dlbr.backend.sampling import look_up, within
from napari_dlbr.backend.splines import look_up_cubic
from napari_dlbr.core.grid import make_affine
from napari_dlbr.core.transform import Field

seeds = st.integers(0, 10_000)
both_interpolations = pytest.mark.parametrize("interpolation", ["linear", "cubic"])
FINE = Grid((80, 120, 120), (0.75, 0.5, 0.5), (3, -8, 20))


def centred(template, specimen, degrees=(0, 0, 0)):
    """The map that turns one grid's centre onto another's."""
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return Transform(
        make_affine(turn, specimen.centre - turn @ template.centre), template, specimen
    )


def puncta(grid, dtype=np.uint16):
    """One-voxel puncta in a ball at the centre of a grid, and where they lie."""
    lattice = np.stack(np.meshgrid(*[np.arange(-18, 19, 6)] * 3), axis=-1).reshape(-1, 3)
    places = lattice + np.random.default_rng(1).uniform(-1, 1, lattice.shape)
    index = np.rint(grid.to_index(grid.centre + places[np.linalg.norm(places, axis=1) < 22]))
    data = np.zeros(grid.shape, dtype)
    data[*index.astype(int).T] = 40_000
    return Volume(data, grid), grid.to_world(index)


def assert_all_count(source, moved, places):
    signal = [v.data.sum(dtype=float) * np.prod(v.grid.spacing) for v in (source, moved)]
    assert signal[1] / signal[0] == pytest.approx(1, abs=0.02)
    peaks = maximum_filter(moved.data[0], 3)[*np.rint(moved.grid.to_index(places)).astype(int).T]
    share = np.prod(source.grid.spacing) / np.prod(moved.grid.spacing)
    assert peaks.min() > 0.07 * share * source.data.max()


@both_interpolations
@pytest.mark.parametrize("degrees", [(0, 0, 0), (40, 0, 0), (0, 90, 0), (20, -35, 50)])
@pytest.mark.parametrize("voxel_size", [None, (3, 2, 2)])
def test_every_punctum_counts(interpolation, degrees, voxel_size):
    transform = centred(Grid((28, 112, 112), (2, 0.5, 0.5)), FINE, degrees)
    # Unsigned integers would cut off a cubic spline's negative lobes around so sharp a point.
    stack, places = puncta(FINE, np.uint16 if interpolation == "linear" else np.float32)
    how = ApplyOptions(to="template", interpolation=interpolation, output_voxel_size=voxel_size)
    assert_all_count(stack, dlbr.warp_volume(transform, stack, how), transform.to_template(places))


def test_every_punctum_counts_on_the_way_to_a_coarser_specimen():
    transform = centred(FINE, Grid((30, 40, 40), (2, 1.5, 1.5)), (10, 30, 0))
    image, places = puncta(FINE)
    moved = dlbr.warp_volume(transform, image, ApplyOptions(to="specimen"))
    assert_all_count(image, moved, transform.to_specimen(places))


def test_averaging_follows_a_local_stretch():
    grid, nodes = Grid((4, 4, 400), (1, 1, 1)), Grid((2, 2, 101), (4, 4, 4))
    vectors = np.zeros((3, *nodes.shape), np.float32)
    vectors[2] = 2 * np.clip(nodes.points()[..., 2] - 200, 0, 12)
    transform = Transform(np.eye(4), grid, grid, Field(vectors, nodes))
    data = np.zeros((3, *grid.shape), np.float32)
    for phase in range(3):
        data[phase, ..., 215 + phase] = 3
    moved = resample_stack(Volume(data, grid), specimen_positions(transform), grid)
    assert moved.data[:, 1, 1].sum(axis=-1) == pytest.approx(1, abs=0.3)


@both_interpolations
@pytest.mark.parametrize("degrees", [(0, 0, 0), (45, 0, 0), (0, 12, 0)])
def test_voxels_of_the_same_size_are_not_blurred(interpolation, degrees):
    grid = Grid((12, 50, 50), (2, 0.5, 0.5))
    noise = Volume(np.random.default_rng(0).random(grid.shape, np.float32), grid)
    call = noise, specimen_positions(centred(grid, grid, degrees)), grid, interpolation
    assert (resample_stack(*call).data == resample(*call, compiled=True).data).all()


def test_only_the_coarser_axis_is_averaged():
    grid = Grid((9, 6, 7), (1, 1, 1))
    data = np.random.default_rng(0).random(grid.shape, np.float32)
    coarse = Grid((3, 6, 7), (3, 1, 1), (1, 0, 0))
    moved = resample_stack(Volume(data, grid), specimen_positions(centred(coarse, grid)), coarse)
    np.testing.assert_allclose(moved.data[0], data.reshape(3, 3, 6, 7).mean(axis=1), atol=1e-4)


@pytest.mark.parametrize("step", [0.3, 0.75, 0.8, 1, 1.5])
def test_every_slice_counts_the_same(step):
    grid = Grid((40, 3, 3), (step, 1, 1))
    slices = Volume(np.eye(40, dtype=np.float32)[10:30, :, None, None] * np.ones((3, 3)), grid)
    how = ApplyOptions(to="template", output_voxel_size=(2, 1, 1))
    moved = dlbr.warp_volume(centred(grid, grid), slices, how)
    assert moved.data[:, :, 1, 1].sum(axis=1) * 2 / step == pytest.approx(1, abs=0.005)


def test_labels_are_never_averaged():
    ids = np.random.default_rng(0).choice([3, 70_000, 2**40], FINE.shape)
    transform = centred(Grid((10, 10, 10), (3, 3, 3)), FINE, (10, 20, 30))
    moved = dlbr.warp_volume(transform, Volume(ids, FINE), ApplyOptions(to="template", labels=True))
    index = np.rint(FINE.to_index(transform.to_specimen(moved.grid.points()))).astype(int)
    assert (moved.data[0] == ids[*np.moveaxis(index, -1, 0)]).mean() > 0.995
    assert set(np.unique(moved.data)) == {3, 70_000, 2**40}


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("spacing", [1.0, 2.7])
@pytest.mark.parametrize("gap", ["mosaic", "nan"])
def test_gaps_are_not_covered_and_do_not_bleed(interpolation, spacing, gap):
    grid, scanned = Grid((16, 40, 40), (1, 1, 1)), np.ones((1, 40, 40), bool)
    scanned[:, 20:, :18] = False
    if gap == "mosaic":
        stack = Volume(np.full(grid.shape, 100, np.uint8) * scanned, grid, imaged=scanned)
    else:
        stack = Volume(np.where(scanned, np.full(grid.shape, 100, np.float32), np.nan), grid)
    transform = centred(grid.respaced(spacing), grid, (25, 4, 0))
    out = transform.template_grid
    moved = resample_stack(stack, specimen_positions(transform), out, interpolation)
    assert np.abs(moved.data[0][moved.imaged] - 100.0).max() < 0.5
    assert not moved.data[0][~moved.imaged].any()
    places = transform.to_specimen(out.points())
    wanted = grid.contains(places) & ~((places[..., 1] > 19.5) & (places[..., 2] < 17.5))
    assert (moved.imaged != wanted).mean() < (0.002 if spacing == 1 else 0.04)


def test_nan_in_one_channel_stays_small_and_spares_the_others():
    grid = Grid((20, 40, 40), (1, 1, 1))
    data = np.ones((2, *grid.shape), np.float32)
    data[1, np.random.default_rng(0).random(grid.shape) < 0.01] = np.nan
    inner = grid.around(grid.centre, (10, 20, 20), 1)
    positions = specimen_positions(centred(inner, grid, (9, 8, 7)))
    moved = resample_stack(Volume(data, grid), positions, inner)
    assert 1 - moved.imaged.mean() == pytest.approx(0.01, abs=0.004)
    np.testing.assert_allclose(moved.data, [np.ones(inner.shape), moved.imaged], atol=1e-5)


@given(seeds, st.sampled_from(["u1", "u2", ">u2", "i2", "f4", "f8", "?"]), st.booleans())
def test_the_compiled_sampler_agrees_with_torch(seed, dtype, cubic):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 9, 30], 3)
    part = rng.integers(0, 200, (rng.choice([1, 2, 3, 5]), *shape)).astype(dtype)
    part = part[..., ::-1] if seed % 2 else part
    low = rng.uniform(-0.3, 0.9, (3, 1))
    index = np.float32(rng.uniform(low, low + 0.4, (3, rng.integers(1, 70))) * shape[:, None])
    found, inside = compiled.sample(part, index, cubic=cubic)
    values, points = torch.from_numpy(part.astype(np.float32)), torch.from_numpy(index)
    wanted = (look_up_cubic if cubic else look_up)(values, points).numpy()
    assert (inside == within(points, shape).numpy()).all()
    assert np.abs(found - wanted * inside).max() < (0.3 if cubic and dtype == "u1" else 0.02)


@pytest.mark.parametrize("cubic", [False, True])
def test_the_compiled_sampler_survives_wild_indices(cubic):
    index = np.float32([[np.nan, np.inf, -np.inf, 1e30, 1, 1], [1, 1, 1, 1, -1e30, 1], [1] * 6])
    found, inside = compiled.sample(np.full((3, 4, 4, 4), 9, np.uint8), index, cubic=cubic)
    assert inside.tolist() == [False] * 5 + [True]
    assert np.abs(found - 9 * inside).max() < 1e-4


@given(seeds, st.sampled_from(["linear", "cubic"]))
def test_both_samplers_average_alike(seed, interpolation):
    rng = np.random.default_rng(seed)
    source = Grid(rng.integers(8, 24, 3), rng.uniform(0.5, 2, 3))
    grid = source.respaced(rng.uniform(1, 5, 3))
    stack = Volume(rng.integers(0, 256, (2, *source.shape), np.uint8), source)
    positions = specimen_positions(centred(grid, source, rng.uniform(-90, 90, 3)))
    one, two = (
        resample(stack, positions, grid, interpolation, average=True, compiled=compiled).data
        for compiled in (False, True)
    )
    assert (np.abs(one.astype(int) - two) > 1).mean() < 0.01


def test_an_image_in_the_wrong_unit_takes_no_hours():
    grid = Grid((40, 600, 400), (2, 0.5, 0.5))
    tiny = Volume(np.ones((20, 30, 30), np.uint8), Grid((20, 30, 30), [5e-4] * 3, (31, 99, 77)))
    start = time.process_time()
    with pytest.raises(dlbr.DlbrError, match="No part of"):
        dlbr.warp_volume(Transform(np.eye(4), grid, grid), tiny, ApplyOptions(to="template"))
    assert time.process_time() - start < 3


def folded():
    grid, nodes = Grid((8, 20, 100), (1, 1, 1)), Grid((3, 6, 26), (4, 4, 4))
    vectors = np.zeros((3, *nodes.shape), np.float32)
    vectors[2] = -3 * np.clip(nodes.points()[..., 2] - 48, 0, 8)
    return Transform(np.eye(4), grid, grid, Field(vectors, nodes))


def test_what_the_inverse_does_not_reach_is_empty_and_counted(tmp_path, caplog):
    transform = folded()
    grid, how = transform.template_grid, ApplyOptions(to="specimen")
    ramp = Volume(np.float32(grid.points()[..., 2] + 1), grid)
    dlbr.write_volume(ramp, tmp_path / "ramp.nrrd")
    result = save_result(transform, tmp_path)
    count = dlbr.apply_result(result, tmp_path / "ramp.nrrd", tmp_path / "back.nrrd", how)
    back, places = (
        dlbr.read_stack(tmp_path / "back.nrrd").data[0, ..., :70],
        grid.points()[..., :70, :],
    )
    assert 0 < count == (back == 0).sum() < 0.3 * back.size
    sources = places.copy()
    sources[..., 2] = back - 1
    assert np.abs(transform.to_specimen(sources) - places)[back > 0].max() < 1
    assert (~dlbr.warp_volume(transform, ramp, how).imaged[..., :70]).sum() == count
    assert f"{count:,} voxels were left empty" in caplog.text


def test_a_map_without_folds_is_inverted_everywhere(tmp_path):
    dlbr.write_volume(Volume(np.ones(TEMPLATE.shape, np.uint8), TEMPLATE), tmp_path / "ones.nrrd")
    transform = replace(turned(), specimen_grid=turned().specimen_grid.resized((20, 30, 40)))
    paths = save_result(transform, tmp_path), tmp_path / "ones.nrrd", tmp_path / "back.nrrd"
    assert dlbr.apply_result(*paths, ApplyOptions(to="specimen")) == 0
