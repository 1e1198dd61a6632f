from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from napari_dlbr import Grid, Transform, Volume
from napari_dlbr.backend import resample as resampling
from napari_dlbr.backend.devices import CPU, DEVICES
from napari_dlbr.backend.filters import along_axes, along_bands, bands, regrid_matrices
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants
from napari_dlbr.backend.resample import (
    resample,
    resample_stack,
    specimen_positions,
    template_positions,
)
from napari_dlbr.backend.sampling import look_up, sample
from napari_dlbr.backend.splines import look_up_cubic
from napari_dlbr.core.grid import apply_affine, make_affine
from napari_dlbr.core.shapes import smooth_noise
from napari_dlbr.core.transform import Field
from napari_dlbr.fitting.normalise import shrink
from napari_dlbr.fitting.unfold import unfold

seeds = st.integers(0, 10_000)


def random_grid(rng):
    axes = Rotation.random(random_state=rng).as_matrix() * rng.choice([-1, 1], 3)
    return Grid(rng.integers(14, 30, 3), rng.uniform(1, 3, 3), rng.uniform(-90, 90, 3), axes)


def random_transform(rng, strength=0.8):
    fixed, moving = random_grid(rng), random_grid(rng)
    linear = Rotation.random(random_state=rng).as_matrix() * rng.uniform(0.8, 1.2, 3)
    nodes = fixed.respaced(4.0, margin=1)
    vectors = strength * np.stack([smooth_noise(rng, nodes, 8) for _ in range(3)])
    affine = make_affine(linear, moving.centre - linear @ fixed.centre)
    return Transform(affine, fixed, moving, Field(vectors, nodes))


@given(seeds)
def test_a_grid_keeps_its_extent_when_it_is_resized(seed):
    grid = random_grid(np.random.default_rng(seed))
    assert np.allclose(grid.resized((3, 50, 7)).corners(), grid.corners())
    assert np.allclose(grid.to_index(grid.to_world((1, 2, 3))), (1, 2, 3))


@given(seeds)
def test_points_come_back_from_a_round_trip(seed):
    rng = np.random.default_rng(seed)
    transform = random_transform(rng)
    points = transform.template_grid.centre + rng.normal(0, 30, (200, 3))
    back, converged = transform.invert(transform.to_specimen(points))
    assert converged.all()
    assert np.abs(back - points).max() < 0.02


@given(seeds)
def test_moving_the_specimen_composes_with_the_map(seed):
    rng = np.random.default_rng(seed)
    transform, motion = random_transform(rng), random_grid(rng).matrix
    points = transform.template_grid.centre + rng.normal(0, 20, (50, 3))
    composed = replace(transform, affine=motion @ transform.affine)
    moved = apply_affine(motion, transform.to_specimen(points))
    assert np.allclose(composed.to_specimen(points), moved)
    assert np.abs(composed.to_template(moved) - points).max() < 0.02


@given(seeds, st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_the_order_and_direction_of_stored_axes_change_nothing(seed, order, flipped):
    rng = np.random.default_rng(seed)
    transform = random_transform(rng)
    grid, positions = transform.specimen_grid, specimen_positions(transform)
    data = rng.random(grid.shape, np.float32)
    flips = np.isin(range(3), list(flipped))
    old_index = make_affine(np.diag(1 - 2 * flips)[:, order], flips * np.subtract(grid.shape, 1))
    stored = np.flip(data, tuple(flipped)).transpose(order)
    other = Volume(stored, Grid.of_matrix(stored.shape, grid.matrix @ old_index))
    one, two = (
        resample(v, positions, transform.template_grid) for v in (Volume(data, grid), other)
    )
    assert one.data.any() and (np.abs(one.data - two.data) > 1e-3).mean() < 1e-3


@given(seeds, st.tuples(*[st.integers(1, 9)] * 3))
def test_both_samplers_agree_inside_and_outside(seed, shape):
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(2, *shape, generator=generator)
    index = 12 * torch.rand(5, 40, 3, generator=generator) - 2
    assert torch.allclose(look_up(values, index.movedim(-1, 0)), sample(values, index), atol=1e-4)


@given(seeds, st.sampled_from(["?", "u1", ">u2", "i4", "f8"]), st.floats(1, 25))
def test_shrinking_takes_the_mean_of_each_bin(seed, dtype, spacing):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng)
    data = rng.integers(200, 256, grid.shape).astype(dtype)
    small = shrink(Volume(data, grid), spacing, CPU)
    size = np.round(np.divide(small.grid.spacing, grid.spacing)).astype(int)
    last = np.subtract(small.grid.shape, 1)
    block = tuple(map(slice, last * size, (last + 1) * size))
    assert float(small.values[0, -1, -1, -1]) == pytest.approx(data[block].mean(), rel=1e-5)
    assert np.allclose(small.grid.to_world(last), grid.points()[block].mean(axis=(0, 1, 2)))


def test_a_threefold_stretch_is_inverted():
    grid = Grid((5, 5, 40), (2, 2, 2))
    vectors = np.zeros((3, *grid.shape), np.float32)
    vectors[2] = 2 * np.clip(grid.points()[..., 2] - 30, 0, 20)
    transform = Transform(np.eye(4), grid, grid, Field(vectors, grid))
    points = np.linspace((4, 4, 0), (4, 4, 78), 100)
    assert np.allclose(transform.to_template(transform.to_specimen(points)), points, atol=0.01)


@given(seeds, st.sampled_from([("nearest", 0), ("linear", 1), ("cubic", 3)]), st.booleans())
def test_resampling_agrees_with_scipy_at_the_mapped_points(seed, how, compiled):
    rng = np.random.default_rng(seed)
    transform = random_transform(rng)
    source, grid = transform.specimen_grid, transform.template_grid
    volume = Volume(rng.random((2, *source.shape), np.float32), source)
    imaged = np.zeros(grid.shape, np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DEVICES, "cpu", replace(DEVICES["cpu"], tile=(9, 16, 11)))
        patch.setattr(resampling, "_COMPILED_TILE", (9, 16, 11))
        positions = specimen_positions(transform)
        moved = resample(volume, positions, grid, how[0], coverage=imaged, compiled=compiled)
    landed = transform.to_specimen(grid.points())
    assert (imaged != source.contains(landed)).mean() < 1e-3
    assert not moved.data[:, imaged == 0].any()
    index = source.to_index(landed)
    inner = ((index > 1) & (index < np.subtract(source.shape, 2))).all(axis=-1)
    expected = map_coordinates(volume.data[1], index[inner].T, order=how[1], mode="reflect")
    assert (np.abs(moved.data[1][inner] - expected) > 1e-3).mean() < 2e-3


@given(seeds)
def test_cubic_samples_agree_with_scipy_up_to_the_border_of_any_shape(seed):
    rng = np.random.default_rng(seed)
    values = rng.random((rng.integers(1, 5), *rng.choice([1, 2, 3, 9, 45], 3)), np.float32)
    last = np.subtract(values.shape[1:], 1)[:, None]
    index = (rng.uniform(-0.2, 1.2, (3, 200)) * last).astype(np.float32)
    found = look_up_cubic(torch.from_numpy(values), torch.from_numpy(index))
    expected = [map_coordinates(v, index.clip(0, last), order=3, mode="reflect") for v in values]
    assert np.abs(found.numpy() - expected).max() < 1e-3


@given(seeds)
def test_bands_give_what_the_whole_matrices_give(seed):
    rng = np.random.default_rng(seed)
    source = Grid(rng.integers(1, 80, 3), rng.uniform(1, 3, 3))
    matrices = regrid_matrices(source, source.resized(rng.integers(1, 80, 3)), CPU, 2.5)
    values = torch.from_numpy(rng.random((2, *source.shape), np.float32))
    found = along_bands(values, list(map(bands, matrices)))
    assert torch.allclose(found, along_axes(values, matrices), atol=1e-5)


@given(seeds)
def test_the_inverse_lattice_undoes_the_map(seed):
    transform = random_transform(np.random.default_rng(seed))
    grid = transform.specimen_grid
    found = template_positions(transform)[0].regridded(grid).values.movedim(0, -1).numpy()
    assert np.abs(transform.to_specimen(found) - grid.points()).max() < 0.2


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", ">u2", "u4", "i4", "f8"])
@pytest.mark.parametrize("resample", [resample, resample_stack])
def test_an_overshoot_never_wraps_around(dtype, resample):
    grid, top = Grid((6, 6, 12), (1, 1, 1)), np.iinfo(dtype).max if dtype != "f8" else 1
    data = np.zeros(grid.shape, dtype)
    data[..., 6:] = top
    shift = Transform(make_affine(np.eye(3), (0, 0, 0.4)), grid, grid)
    moved = resample(Volume(data, grid), specimen_positions(shift), grid, "cubic").data[0]
    assert moved.dtype == np.dtype(dtype).newbyteorder("=")
    assert (moved[..., 6:] > 0.9 * top).all() and (moved[..., :5] < 0.1 * top).all()


@pytest.mark.parametrize("resample", [resample, resample_stack])
def test_integers_are_rounded_and_not_cut_off(resample):
    grid = Grid((2, 2, 4), (1, 1, 1))
    ramp = Volume(np.broadcast_to(np.arange(4, dtype=np.uint8), grid.shape), grid)
    shift = Transform(make_affine(np.eye(3), (0, 0, 0.7)), grid, grid)
    assert resample(ramp, specimen_positions(shift), grid).data[0, 0, 0].tolist() == [1, 2, 3, 0]


def test_a_tile_takes_only_its_part_of_the_stack_under_an_affine(monkeypatch):
    grid, sizes = Grid((48, 320, 320), (1, 1, 1)), []
    spy = lambda part, index: sizes.append(part.numel()) or look_up(part, index)  # noqa: E731
    monkeypatch.setattr(resampling, "look_up", spy)
    ones = Volume(np.ones(grid.shape, np.uint8), grid)
    assert resample(ones, specimen_positions(Transform(np.eye(4), grid, grid)), grid).data.all()
    assert sum(sizes) < 2 * ones.data.size


def test_wide_ids_stay_exact():
    grid = Grid((4, 5, 6), (1, 2, 3))
    ids = 2**60 + np.arange(120, dtype=np.uint64).reshape(grid.shape)
    same = specimen_positions(Transform(np.eye(4), grid, grid))
    assert (resample(Volume(ids, grid), same, grid, "nearest").data[0] == ids).all()


@given(seeds)
def test_the_determinant_of_a_linear_field(seed):
    rng = np.random.default_rng(seed)
    grid, strain = random_grid(rng), rng.normal(0, 0.4, (3, 3))
    vectors = np.moveaxis((grid.points() - grid.centre) @ strain.T, -1, 0)
    for values in cell_determinants(Image.of_field(Field(vectors, grid), CPU)):
        assert np.allclose(values, np.linalg.det(np.eye(3) + strain), atol=1e-3)


def test_a_fold_is_removed_and_the_rest_left_alone():
    grid = Grid((10, 40, 12), (2, 2, 2))
    values = 0.1 * torch.rand((3, *grid.shape), generator=torch.Generator().manual_seed(0))
    values[1, 5, 5, 5] = 9
    assert cell_determinants(Image(values, grid))[0].min() < 0
    mended = unfold(Image(values, grid))
    assert cell_determinants(mended)[0].min() > 0
    assert torch.equal(mended.values[:, :, 20:], values[:, :, 20:])
