"""Where a second image, or a user's points, lie in a stack."""

from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.frames import from_file_frame, to_file_frame
from napari_dlbr.io.points import read_points, write_points
from napari_dlbr.io.stacks import write_volume
from napari_dlbr.io.stacks.companions import read_companion

GRID = Grid((20, 30, 40), (2, 0.5, 0.25))
BACKWARDS = replace(GRID, direction=np.diag([-1, 1, 1]))
MOVED = replace(BACKWARDS, origin=(-100, 200, 300))
X_REVERSED = Grid(GRID.shape, GRID.spacing, (0, 0, 9.75), np.diag([1, 1, -1]))


def saved(path, grid):
    write_volume(Volume(np.ones(grid.shape, np.uint8), grid), path)
    return path


def in_mm(path, grid):
    """As Slicer saves a NRRD: millimetres, and no unit."""
    matrix = grid.matrix[2::-1] / 1000
    header = {"space": "LPS", "space directions": matrix[:, 2::-1].T, "space origin": matrix[:, 3]}
    nrrd.write(str(path), np.ones(grid.shape[::-1], np.uint8), header)
    return path


@pytest.mark.parametrize("name", ["a.nrrd", "a.nii"])
@pytest.mark.parametrize(
    ("stack", "image"),
    [(GRID, X_REVERSED), (X_REVERSED, GRID), (GRID, replace(GRID, origin=(4, 1, 0)))],
)
def test_a_header_that_differs_is_honoured(tmp_path, name, stack, image):
    assert read_companion(saved(tmp_path / name, image), stack).grid == image


@pytest.mark.parametrize("stack", [GRID, BACKWARDS, MOVED])
def test_what_a_header_has_lost_comes_from_the_stack(tmp_path, stack):
    ones = np.ones(GRID.shape, np.uint8)
    tifffile.imwrite(tmp_path / "plain.tif", ones)
    nibabel.Nifti1Image(ones.T, np.eye(4)).to_filename(tmp_path / "bare.nii")
    saved(tmp_path / "fiji.tif", GRID)
    saved(tmp_path / "fiji.nrrd", GRID)
    saved(tmp_path / "no depth.tif", replace(GRID, spacing=(1, 0.5, 0.25)))
    saved(tmp_path / "rounded.nii", replace(stack, origin=np.add(stack.origin, 1e-3)))
    in_mm(tmp_path / "slicer.nrrd", stack)
    for path in tmp_path.iterdir():
        assert read_companion(path, stack, own_voxel_size=True).grid == stack, path.name


def test_another_voxel_size_counts_unless_the_user_corrected_it(tmp_path):
    coarser = replace(GRID, spacing=(3, 1, 0.5))
    path = saved(tmp_path / "a.tif", coarser)
    assert read_companion(path, GRID, own_voxel_size=True).grid == coarser
    assert read_companion(path, GRID).grid == GRID


def test_a_smaller_copy_from_fiji_runs_as_its_stack_does(tmp_path):
    half = Grid((20, 15, 20), (2, 1, 0.5))
    assert read_companion(saved(tmp_path / "a.tif", half), BACKWARDS).grid.mirrored


def test_a_header_that_puts_the_image_elsewhere(tmp_path):
    with pytest.raises(UnreadableFile, match="outside"):
        read_companion(saved(tmp_path / "a.nrrd", MOVED), GRID)


def test_a_crop_in_millimetres_is_refused_with_a_remedy_that_works(tmp_path):
    crop = MOVED.cropped((5, 6, 7), (8, 9, 10))
    path = in_mm(tmp_path / "a.nrrd", crop)
    with pytest.raises(UnreadableFile, match=r"in mm .* `voxel_size=2 0\.5 0\.25`"):
        read_companion(path, MOVED)
    placed = read_companion(path, MOVED, voxel_size=(2, 0.5, 0.25)).grid
    np.testing.assert_allclose(placed.matrix, crop.matrix)


@given(
    grid=st.sampled_from([GRID, BACKWARDS, MOVED]),
    seed=st.integers(0, 4999),
    count=st.integers(1, 20),
    with_origin=st.booleans(),
)
def test_points_from_fiji_and_from_the_header_land_alike(grid, seed, count, with_origin):
    index = np.random.default_rng(seed).uniform(1, np.subtract(grid.shape, 1), (count, 3))
    truth, fiji = grid.to_world(index), index * grid.spacing
    placed, note = to_file_frame(fiji + np.multiply((0, *grid.origin[1:]), with_origin), grid)
    np.testing.assert_allclose(placed, truth)
    assert ("Fiji" in note) == grid.mirrored
    assert to_file_frame(truth, grid)[0] is truth
    np.testing.assert_allclose(from_file_frame(truth, grid, "fiji"), fiji)


def test_points_that_fit_either_way_follow_the_header_and_say_so():
    grid, points = replace(BACKWARDS, origin=(38, 0, 0)), np.array([[4.0, 5, 6]])
    placed, note = to_file_frame(points, grid)
    assert placed is points and "`coordinates=fiji`" in note
    assert to_file_frame(points, grid, "fiji")[0].tolist() == [[34, 5, 6]]


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ([30.5, 5, 6], [30.5, 5, 6]),
        ([3.5, 5, 6], [3.5, 5, 6]),
        ([3, 20, 36], [6, 10, 9]),
        ([3, 5.5, 6.5], [6, 2.75, 1.625]),
    ],
)
def test_napari_points_are_micrometres_or_voxels(point, expected):
    placed, _ = to_file_frame(np.array([point], float), GRID, from_napari=True)
    assert placed.tolist() == [expected]


@pytest.mark.parametrize("before", ["", "axis-0,"])
def test_napari_table_keeps_its_order(tmp_path, before):
    first = bool(before)
    header = f"index,{before}" + ",".join(f"axis-{first + n}" for n in range(3)) + ",label"
    (tmp_path / "a.csv").write_text(f"{header}\n0,{'9,' * first}1,2,3,soma\n")
    table = read_points(tmp_path / "a.csv")
    assert table.points.tolist() == [[1, 2, 3]] and table.from_napari
    write_points(table, table.points * 2, np.zeros(1, bool), tmp_path / "b.csv")
    assert read_points(tmp_path / "b.csv").points.tolist() == [[2, 4, 6]]
    (tmp_path / "a.csv").write_text("index,axis-0,axis-1\n0,1,2\n")
    with pytest.raises(UnreadableFile, match="in a plane"):
        read_points(tmp_path / "a.csv")
