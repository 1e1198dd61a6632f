"""Files written by microscopes and their software, against the values published with them."""

import shutil
from dataclasses import replace

import liffile
import numpy as np
import pytest
import SimpleITK as sitk
from nd2 import ND2File

from napari_dlbr.core.errors import MissingVoxelSize, NotAVolume, UnreadableFile
from napari_dlbr.io.stacks import describe, find_stacks, read_stack, stack_files

TILED_LIF = "PR2729_frameOrderCombinedScanTypes.lif"
SAMPLES = {
    "0T-4C-5Z.czi": ((4, 5, 32, 32), "uint16", (1, 0.62048, 0.62048), 1359334),
    "CellDivision_T3_Z5_CH2_X240_Y170_comp1.czi": ((2, 5, 170, 240), "uint16", None, 1308355531),
    "xyz__multiple_images.czi": ((1, 2, 251, 251), "uint16", (0.3, 0.19564, 0.19564), 3256040890),
    "tiles_z.czi": ((2, 2, 512, 510), "uint8", (4, 0.83027, 0.83027), 195),
    "test_image.nd2": ((4, 18, 40, 40), "uint16", (5, 0.69444, 0.69444), 17147116),
    "test_image.tif": ((4, 18, 40, 40), "uint16", (5, 0.69444, 0.69444), 17147116),
    "c061AG-small-section.tif": ((1, 26, 236, 277), "uint8", (1.2, 0.28839, 0.28839), 30297624),
    "xz-example.lif": ((2, 128, 23, 128), "uint8", (0.14028, 0.22906, 0.14028), 4624148),
    "multi-channel-z-series.ome.tif": ((3, 5, 167, 439), "int8", None, 51894749),
    "cells3d2ch_legacy.tiff": ((2, 60, 66, 85), "uint16", (1, 1, 1), 3319768294),
    "FruMARCM-F000002_seg001_03-acrop.nrrd": (
        (1, 82, 150, 124), "uint8", (1, 0.581771, 0.581771), 131835,
    ),
    "JFRC2-444_mask.nrrd": ((1, 34, 80, 159), "uint8", (3.988682, 3.981363, 4.006403), 33414945),
}  # fmt: skip


def read_all(path):
    return [
        read_stack(path, series=number, time_point=time + 1, voxel_size=(1, 1, 1)).data
        for number, info in enumerate(describe(path), 1)
        if info.is_volume
        for time in range(info.time_points)
    ]


@pytest.mark.parametrize("name", SAMPLES)
def test_shape_type_voxel_size_and_sum(shared_data, name):
    shape, dtype, size, total = SAMPLES[name]
    path = shared_data / "formats" / name
    for info in (info for info in describe(path) if info.is_volume):
        assert (info.shape_czyx, info.dtype) == (shape, dtype)
        assert info.voxel_size_um_zyx == (size and pytest.approx(size, abs=1e-5))
    arrays = read_all(path)
    assert sum(int(array.sum(dtype=np.int64)) for array in arrays) == total
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)


@pytest.mark.parametrize("name", [*SAMPLES, TILED_LIF])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.97])
def test_a_cut_file_is_refused_or_has_lost_no_voxel(shared_data, tmp_path, capfd, name, share):
    whole, cut = shared_data / "formats" / name, tmp_path / name
    cut.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
    try:
        np.testing.assert_equal(read_all(cut), read_all(whole))
    except UnreadableFile as error:
        assert name in str(error)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["0T-4C-5Z.czi", "test_image.nd2", "xz-example.lif"])
def test_any_letters_and_case_in_a_path(shared_data, tmp_path, name):
    copy = shutil.copy(shared_data / "formats" / name, tmp_path / f"größe 脑 {name.upper()}")
    assert read_stack(copy).data.sum() == SAMPLES[name][-1]


@pytest.mark.parametrize("name", SAMPLES)
def test_reading_lazily_gives_the_same_voxels(shared_data, name):
    pytest.importorskip("dask", reason="the napari extra is not installed")
    path = shared_data / "formats" / name
    number, info = [(n, info) for n, info in enumerate(describe(path), 1) if info.is_volume][-1]
    which = {"series": number, "time_point": info.time_points, "voxel_size": (1, 1, 1)}
    lazy, whole = read_stack(path, lazily=True, **which), read_stack(path, **which)
    assert np.array_equal(np.asarray(lazy.data[:, 1:3]), whole.data[:, 1:3])


def test_channels_keep_their_order_and_names(shared_data):
    volume = read_stack(shared_data / "formats/0T-4C-5Z.czi")
    assert volume.channels == ("AF647", "AF568", "AF488", "DAPI")
    assert volume.data.sum(axis=(1, 2, 3)).tolist() == [337655, 340897, 336385, 344397]


def test_nd2_equals_its_export_from_fiji(shared_data):
    nikon, fiji = (read_stack(shared_data / f"formats/test_image.{end}") for end in ("nd2", "tif"))
    np.testing.assert_array_equal(nikon.data, fiji.data)
    assert nikon.channels[0] == "10x SD DAPI"


def test_nd2_positions_are_series(shared_data, monkeypatch):
    # Nothing writes ND2, so the 18 frames of a real file are given other loops.
    path = shared_data / "formats/test_image.nd2"
    frames = read_stack(path).data
    monkeypatch.setattr(ND2File, "sizes", {"T": 2, "P": 3, "Z": 3, "C": 4, "Y": 40, "X": 40})
    assert [info.name for info in describe(path)] == ["position 1", "position 2", "position 3"]
    np.testing.assert_array_equal(read_stack(path, series=2, time_point=2).data, frames[:, 12:15])


def test_nd2_frames_that_were_never_saved_are_not_zeros(shared_data, monkeypatch):
    monkeypatch.setattr(ND2File, "sizes", {"Z": 19, "C": 4, "Y": 40, "X": 40})
    with pytest.raises(UnreadableFile, match="lacks some slices"):
        read_stack(shared_data / "formats/test_image.nd2")


def test_a_negative_z_step_is_a_mirrored_grid(shared_data):
    path = shared_data / "formats" / TILED_LIF
    for size in (None, (3, 2, 1)):
        grid = read_stack(path, time_point=1, voxel_size=size).grid
        np.testing.assert_array_equal(grid.direction, np.diag([-1, 1, 1]))
        assert min(grid.spacing) > 0


def test_leica_tiles_are_joined(shared_data):
    path = shared_data / "formats" / TILED_LIF
    tiles = liffile.imread(path)
    assert tiles.sum() == 12632064
    volume = read_stack(path, time_point=2)
    assert volume.grid.spacing == pytest.approx((6.22761, 3.96825, 3.96825), abs=1e-5)
    # The tiles lie 132.8 µm apart, which is 33 voxels, and the second is below the first.
    assert volume.data.shape == (2, 3, 97, 97) and volume.imaged is None
    np.testing.assert_array_equal(volume.data[..., :64, :64], tiles[1, 0].swapaxes(0, 1))
    np.testing.assert_array_equal(
        volume.data[..., 64:, :64], tiles[1, 1, ..., 31:, :].swapaxes(0, 1)
    )


def test_tiles_that_were_never_scanned_are_not_imaged(shared_data):
    volume = read_stack(shared_data / "formats/mosaic-with-gaps.czi")
    assert volume.imaged.shape == (1, 221, 151) and not volume.imaged.all()
    np.testing.assert_array_equal(volume.data[1] == 100, volume.imaged.repeat(50, axis=0))
    assert volume.select(0).imaged is volume.imaged


def test_the_instruments_own_word_on_direction(shared_data, monkeypatch):
    (zeiss,) = describe(shared_data / "formats/0T-4C-5Z.czi")
    assert "forwards" in zeiss.slice_direction and "right-handed" in zeiss.slice_direction
    path = shared_data / "formats/test_image.nd2"
    upwards = read_stack(path)
    assert not upwards.grid.mirrored and "bottom to top" in upwards.slice_direction
    with ND2File(path) as file:
        (loop,) = file.experiment
    loop = replace(loop, parameters=replace(loop.parameters, bottomToTop=False))
    monkeypatch.setattr(ND2File, "experiment", [loop])
    downwards = read_stack(path)
    assert downwards.grid.mirrored and "top to bottom" in downwards.slice_direction
    np.testing.assert_array_equal(downwards.data, upwards.data)


def test_planes_are_no_volumes(shared_data):
    assert len(describe(shared_data / "formats/test.lsm")) == 1
    with pytest.raises(NotAVolume):
        read_stack(shared_data / "formats/test.lsm")
    with pytest.raises(NotAVolume, match="Series 1"):
        read_stack(shared_data / "formats/xz-example.lif", series=1)


def test_pixels_are_no_unit(shared_data):
    with pytest.raises(MissingVoxelSize, match="`voxel_size`"):
        read_stack(shared_data / "adult-fly/CantonF41c-reduced.tif")
    volume = read_stack(shared_data / "adult-fly/tidied-mhl-62yxUAS-lacZ0-reduced.tif")
    assert volume.grid.spacing == pytest.approx((1.79954, 1.80335, 1.79954), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("larvalign/AtlasImgMedian25.mhd", 1),
        ("larvalign-256/template.nrrd", 1),
        ("formats/FruMARCM-F000002_seg001_03-acrop.nrrd", 1),
        ("mouse-mri/brain1_image.nii.gz", 1000),
    ],
)
def test_agrees_with_itk(shared_data, name, unit):
    volume, image = read_stack(shared_data / name), sitk.ReadImage(shared_data / name)
    np.testing.assert_array_equal(volume.data[0], sitk.GetArrayViewFromImage(image))
    expected = np.multiply(image.TransformIndexToPhysicalPoint((30, 20, 10)), unit)
    np.testing.assert_allclose(volume.grid.to_world((10, 20, 30))[::-1], expected, rtol=1e-6)


def test_a_header_and_its_data_are_one_stack(shared_data):
    first, second = find_stacks([shared_data / "larvalign"])
    assert (first.name, second.name) == ("AtlasImgMedian25.mhd", "AtlasImgMedian_Mask.mhd")
    assert stack_files(first) == [first, first.with_suffix(".zraw")]
