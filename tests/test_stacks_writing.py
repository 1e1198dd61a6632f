"""What we write comes back as it was, through our reader and through others."""

import errno
import json
import os
import tempfile
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import (
    check_writable,
    describe,
    ome_tiff,
    read_stack,
    stack_files,
    write_volume,
)

IMAGEJ = ["u1", "u2", ">u2", "f4"]
OME = [*IMAGEJ, "i1", "i2", ">i4", "u4", "f8"]
TYPES = {".tif": IMAGEJ, ".ome.tif": OME} | dict.fromkeys(
    (".nrrd", ".nii", ".nii.gz", ".ome.zarr"), (*OME, "i8", "u8")
)


def triples(elements):
    return st.tuples(elements, elements, elements)


@st.composite
def volumes(draw, types):
    turn = Rotation.from_rotvec(draw(triples(st.floats(-2, 2)))).as_matrix()
    grid = Grid(
        draw(triples(st.integers(2, 6))),
        draw(triples(st.floats(0.01, 500))),
        draw(triples(st.floats(-5000, 5000))),
        turn * draw(triples(st.sampled_from([-1, 1]))),
    )
    letters = st.characters(exclude_categories=["C"])
    names = draw(st.lists(st.text(letters, min_size=1, max_size=6), min_size=1, max_size=4))
    values = np.random.default_rng(0).uniform(0, 127, (len(names), *grid.shape))
    return Volume(values.astype(draw(st.sampled_from(types))), grid, tuple(names))


def example(dtype="u2", channels=('nc82 <α> & "β"', "GFP")):  # noqa: RUF001
    grid = Grid((4, 50, 30), (3.0938, 1.2923, 1.7713), (0.547, 0.418, 0.657), np.diag([1, -1, -1]))
    values = np.random.default_rng(0).integers(1, 127, (len(channels), *grid.shape))
    return Volume(values.astype(dtype), grid, channels)


@pytest.mark.parametrize("extension", TYPES)
@settings(max_examples=15)
@given(data=st.data())
def test_round_trip(extension, data):
    volume = data.draw(volumes(TYPES[extension]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"größe 脑 v1.2{extension}"
        write_volume(volume, path)
        back, (info,) = read_stack(path), describe(path)
    np.testing.assert_array_equal(back.data, volume.data)
    assert back.data.dtype == volume.data.dtype.newbyteorder("=") == info.dtype
    assert back.data.flags.c_contiguous and back.data.flags.writeable
    assert (back.channels, back.name) == (volume.channels, path.name)
    # NIfTI's header has single precision.
    tolerance = 1e-6 if ".nii" in extension else 1e-9
    np.testing.assert_allclose(back.grid.matrix, volume.grid.matrix, tolerance, tolerance)


@pytest.mark.parametrize("extension", [*TYPES, ".OME.TIF", ".Nii.Gz", ".NRRD"])
def test_a_grid_of_few_digits_comes_back_exactly(tmp_path, extension):
    write_volume(example(), tmp_path / f"a{extension}")
    assert read_stack(tmp_path / f"a{extension}").grid == example().grid


@pytest.mark.parametrize(("extension", "unit"), [(".nrrd", 1), (".nii.gz", 1000)])
@pytest.mark.parametrize("channels", [("a",), ("a", "b")])
def test_itk_reads_the_same_voxels_in_the_same_place(tmp_path, extension, unit, channels):
    turn = Rotation.from_rotvec((0.3, -0.5, 1.1)).as_matrix() * (-1, 1, 1)
    grid = Grid((4, 50, 30), (3, 1.2, 1.7), (5, -40, 600), turn)
    volume = Volume(example(channels=channels).data, grid)
    write_volume(volume, tmp_path / f"a{extension}")
    image = sitk.ReadImage(tmp_path / f"a{extension}")
    parts = [image[..., c] for c in range(2)] if image.GetDimension() == 4 else [image]
    np.testing.assert_array_equal(np.ravel([p[7, 9, 2] for p in parts]), volume.data[:, 2, 9, 7])
    image = parts[0]
    point = np.multiply(image.TransformIndexToPhysicalPoint((7, 9, 2)), unit)
    np.testing.assert_allclose(point[::-1], grid.to_world((2, 9, 7)), atol=1e-3)


def test_channels_lie_where_bio_formats_keeps_them_apart(tmp_path):
    """It takes only a NRRD's first axis for channels, and shuffles a NIfTI file's fifth."""
    for name in ("a.nrrd", "a.nii"):
        write_volume(example(), tmp_path / name)
    header = nrrd.read_header(str(tmp_path / "a.nrrd"))
    assert (header["sizes"].tolist(), header["kinds"][0]) == ([2, 30, 50, 4], "list")
    assert nibabel.load(tmp_path / "a.nii").shape == (30, 50, 4, 2)


def test_channels_on_the_last_axis_as_version_0_1_wrote_them(tmp_path):
    data, names = example().data, '["nc82", "GFP"]'
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.eye(3), [np.nan] * 3]),
        "kinds": ["domain"] * 3 + ["list"],
        "dlbr_channels": names,
    }
    nrrd.write(str(tmp_path / "a.nrrd"), data, header, index_order="C")
    image = nibabel.Nifti1Image(data[:, None].T, np.eye(4))
    note = json.dumps({"dlbr_channels": names}).encode()
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", note))
    image.to_filename(tmp_path / "a.nii")
    for name in ("a.nrrd", "a.nii"):
        volume = read_stack(tmp_path / name, voxel_size=(1, 1, 1))
        np.testing.assert_array_equal(volume.data, data)
        assert volume.channels == ("nc82", "GFP")


def test_names_stay_text_in_ome_xml(tmp_path):
    write_volume(example(channels=('"/><Channel Name="x', "a\x07b&amp;")), tmp_path / "a.ome.tif")
    pixels = ElementTree.fromstring(tifffile.tiffcomment(tmp_path / "a.ome.tif")).find(
        ".//{*}Pixels"
    )
    names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    assert names == ['"/><Channel Name="x', "a b&amp;"]
    assert (pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit")) == ("3.0938", "µm")


def test_a_large_ome_tiff_is_a_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_tiff, "_CLASSIC_TIFF_BYTES", 1000)
    write_volume(example(), tmp_path / "a.ome.tif")
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        assert file.is_bigtiff
    np.testing.assert_array_equal(read_stack(tmp_path / "a.ome.tif").data, example().data)


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("a.tif", "i4", r"int32.*\.ome\.tif"),
        ("a.ome.tif", "u8", r"uint64.*\.nrrd"),
        ("a.nrrd", "f2", "float16"),
        ("a.nii", "c8", "integers or floats"),
        ("a.png", "u1", "no format"),
    ],
)
def test_what_cannot_be_written_is_refused_before_and_at_writing(tmp_path, name, dtype, message):
    with pytest.raises(UsageError, match=message):
        check_writable(tmp_path / name, dtype)
    with pytest.raises(UsageError, match=message):
        write_volume(example(dtype), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "a.nrrd").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        write_volume(example(), tmp_path / "a.nrrd")
    assert (tmp_path / "a.nrrd").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_refused_up_front(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="may write"):
        check_writable(tmp_path / "file/new/a.nrrd", "u1")


@pytest.mark.parametrize("extension", TYPES)
def test_a_file_cut_anywhere_is_refused_in_silence(tmp_path, capfd, extension):
    path = tmp_path / f"a{extension}"
    write_volume(example(), path)
    victim = max(stack_files(path), key=lambda file: file.stat().st_size)
    whole = victim.read_bytes()
    for length in (0, 7, *range(100, len(whole) - 40, len(whole) // 23), len(whole) - 40):
        victim.write_bytes(whole[:length])
        try:
            back = read_stack(path, voxel_size=(1, 1, 1))
        except UnreadableFile:
            continue
        # ImageJ lists its later pages after the voxels, and needs none of that list.
        assert extension == ".tif" and length > example().data.nbytes
        np.testing.assert_array_equal(back.data, example().data)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("extension", [".nrrd", ".nii.gz"])
def test_a_changed_byte_in_compressed_data_is_noticed(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    write_volume(example("u1"), path)
    content = bytearray(path.read_bytes())
    content[-2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(UnreadableFile, match="damaged"):
        read_stack(path)


def test_ome_zarr_on_a_share_that_refuses_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.ENOTSUP, "not supported")))
    write_volume(example(), tmp_path / "a.ome.zarr")
    np.testing.assert_array_equal(read_stack(tmp_path / "a.ome.zarr").data, example().data)
