"""Files of each kind, built with other programs' writers."""

import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from vendor_files import write_czi, write_lif

from napari_dlbr.core.errors import MissingVoxelSize, NotAVolume, UnreadableFile, UsageError
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks import describe, find_stacks, read_stack, stack_files

TCZYX = np.random.default_rng(0).integers(1, 4096, (2, 2, 5, 6, 7), dtype=np.uint16)
CZYX, ZYX = TCZYX[0], TCZYX[0, 0]
SIZE = (2.0, 0.5, 0.25)
OME_SIZE = {f"PhysicalSize{axis}": step for axis, step in zip("ZYX", SIZE, strict=True)}
same = np.testing.assert_array_equal


def voxels(path, **choice):
    return read_stack(path, voxel_size=SIZE, **choice).data


def write_imagej(path, data=ZYX, axes="ZYX", **header):
    header = {"axes": axes, "spacing": 2, "unit": "um", **header}
    tifffile.imwrite(path, data, imagej=True, resolution=(4, 2), metadata=header)
    return path


@pytest.mark.parametrize(
    ("factor", "spellings"),
    [
        (1, ["um", "µm", "μm", "Micron", "microns", "micrometres", "micrometer"]),
        (1e-3, ["nm", "nanometers"]),
        (1e3, ["mm", "Millimetre"]),
        (1e6, ["m", "meter"]),
        (25400, ["inch", "inches"]),
        (0, ["pixel", "pixels", "", None, "ms", "unknown", "reference frame"]),
    ],
)
def test_units(factor, spellings):
    assert {to_micrometres(1, spelling) for spelling in spellings} == {factor}


@given(
    order=st.permutations("TCZ"),
    byteorder=st.sampled_from("<>"),
    layout=st.sampled_from([{}, {"compression": "zlib"}, {"tile": (16, 16)}, {"bigtiff": True}]),
)
def test_ome_tiff_in_any_axis_order(order, byteorder, layout):
    axes = "".join(order) + "YX"
    stored = TCZYX.transpose(["TCZYX".index(axis) for axis in axes])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "a.ome.tif"
        header = {"axes": axes, **OME_SIZE}
        tifffile.imwrite(path, stored, byteorder=byteorder, metadata=header, **layout)
        volume = read_stack(path, time_point=2)
    same(volume.data, TCZYX[1])
    assert volume.grid.spacing == SIZE and volume.data.dtype.isnative


@given(order=st.permutations("tczyx"), version=st.sampled_from([2, 3]))
def test_ome_zarr_in_any_axis_order(order, version):
    scale, shift = dict(zip("zyx", SIZE, strict=True)), {"z": 3000, "y": -2000, "x": 1000}
    transforms = [
        {"type": "scale", "scale": [scale.get(axis, 1) * 500 for axis in order]},
        {"type": "translation", "translation": [shift.get(axis, 0) / 2 for axis in order]},
    ]
    image = {
        "axes": [{"name": a, "unit": "nanometer" if a in scale else None} for a in order],
        "datasets": [{"path": "s0", "coordinateTransformations": transforms}, {"path": "s1"}],
        "coordinateTransformations": [{"type": "scale", "scale": [2] * 5}],
    }
    header = {"multiscales": [image]} if version == 2 else {"ome": {"multiscales": [image]}}
    with tempfile.TemporaryDirectory() as folder:
        root = zarr.create_group(folder, zarr_format=version)
        group = root.create_group("0", attributes=header)
        group.create_array("s0", data=TCZYX.transpose(["tczyx".index(a) for a in order]).copy())
        root.create_group("labels").create_group("cells", attributes=header)
        volume = read_stack(folder, time_point=2)
    same(volume.data, TCZYX[1])
    assert (volume.grid.spacing, volume.grid.origin) == (SIZE, (3, -2, 1))


def test_series_and_time_points_must_be_chosen(tmp_path):
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(ZYX[0], metadata={"Name": "label image"})
        file.write(ZYX[0], metadata={"Name": "snap"})
        file.write(TCZYX, metadata={"axes": "TCZYX", "Name": "first", **OME_SIZE})
        header = {"axes": "ZYX", "Name": "second", **OME_SIZE, "PhysicalSizeZUnit": "mm"}
        file.write(ZYX, subifds=1, metadata=header)
        file.write(ZYX[:, ::2, ::2], subfiletype=1)
    assert [info.name for info in describe(path)] == ["snap", "first", "second"]
    assert read_stack(path, series=3).grid.spacing == (2000, 0.5, 0.25)
    for choice, message in [
        ({}, r"`series`: 2 \(first\), 3 \(second\)"),
        ({"series": 0}, "no series 0"),
        ({"series": 4}, "no series 4"),
        ({"series": 2}, "2 time points.*`time_point`"),
        ({"series": 2, "time_point": 3}, "no time point 3"),
    ]:
        with pytest.raises(UnreadableFile, match=message):
            read_stack(path, **choice)


def test_ome_tiff_in_several_files(tmp_path):
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="5"><UUID FileName="c{c}.ome.tif">{c}</UUID>'
        "</TiffData>"
        for c in range(2)
    )
    for c in range(2):
        header = (
            f'<OME UUID="{c}"><Image><Pixels DimensionOrder="XYZCT" SizeX="7" SizeY="6" SizeZ="5" '
            f'SizeC="2" SizeT="1">{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"c{c}.ome.tif", CZYX[c], description=header, metadata=None)
    (path,) = find_stacks([tmp_path])
    same(voxels(path), CZYX)
    assert [file.name for file in stack_files(path)] == ["c0.ome.tif", "c1.ome.tif"]
    (tmp_path / "c1.ome.tif").unlink()
    with pytest.raises(UnreadableFile, match=r"c1\.ome\.tif"):
        voxels(path)


def test_ome_zarr_0_6(tmp_path):
    steps = [{"type": "scale", "scale": SIZE}, {"type": "translation", "translation": [1, 2, 3]}]
    level = {"type": "sequence", "output": {"name": "own"}, "transformations": steps}
    image = {
        "coordinateSystems": [
            {"name": name, "axes": [{"name": a, "type": "space", "unit": unit} for a in "zyx"]}
            for name, unit in (("stage", "millimeter"), ("own", "micrometer"))
        ],
        "datasets": [{"path": "0", "coordinateTransformations": [level]}],
    }
    header = {"ome": {"version": "0.6", "multiscales": [image]}}
    zarr.create_group(tmp_path, attributes=header).create_array("0", data=ZYX)
    volume = read_stack(tmp_path)
    same(volume.data[0], ZYX)
    assert (volume.grid.spacing, volume.grid.origin) == (SIZE, (1, 2, 3))


def test_imagej_escapes_the_micro_sign(tmp_path):
    header = "ImageJ=1.54\nimages=5\nslices=5\nunit=\\u00B5m\nspacing=2\n"
    tifffile.imwrite(tmp_path / "a.tif", ZYX, description=header, metadata=None, resolution=(4, 2))
    assert read_stack(tmp_path / "a.tif").grid.spacing == SIZE


def test_imagej_calibration(tmp_path):
    path = write_imagej(tmp_path / "a.tif", spacing=-2000, zunit="nm", xorigin=-8)
    volume = read_stack(path)
    same(volume.data[0], ZYX)
    same(volume.grid.direction, np.diag([-1, 1, 1]))
    assert (volume.grid.spacing, volume.grid.origin) == (SIZE, (0, 0, 2))


@pytest.mark.parametrize("header", [{"unit": "pixel"}, {"spacing": 0}, {"spacing": 1e-13}])
def test_a_voxel_size_is_never_guessed(tmp_path, header):
    path = write_imagej(tmp_path / "a.tif", **header)
    assert describe(path)[0].voxel_size_um_zyx is None
    with pytest.raises(MissingVoxelSize):
        read_stack(path)
    assert read_stack(path, voxel_size=(3, 2, 1)).grid.spacing == (3, 2, 1)


@pytest.mark.parametrize("size", [(1, 1), (0, 1, 1), (1, -1, 1), (1, 1, np.nan)])
def test_a_wrong_voxel_size_is_a_wrong_call(tmp_path, size):
    with pytest.raises(UsageError):
        read_stack(write_imagej(tmp_path / "a.tif"), voxel_size=size)


def test_imagej_hyperstack_that_lists_only_its_first_page(tmp_path):
    stored, header = TCZYX.swapaxes(1, 2), {"axes": "TZCYX"}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stored, imagej=True, truncate=True, byteorder=">", metadata=header)
    same(voxels(path, time_point=2), TCZYX[1])


def test_colour_samples_are_channels(tmp_path):
    colour = np.random.default_rng(1).integers(0, 255, (5, 6, 7, 3), dtype=np.uint8)
    volume = read_stack(write_imagej(tmp_path / "a.tif", colour, "ZYXS"))
    same(volume.data, np.moveaxis(colour, -1, 0))


@pytest.mark.parametrize("header", [None, {}])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_plain_tiff_saved_page_by_page(tmp_path, header, compression):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as file:
        for plane in ZYX:
            file.write(plane, metadata=header, compression=compression, resolution=(72, 72))
    assert describe(path)[0].voxel_size_um_zyx is None
    same(voxels(path)[0], ZYX)
    whole = path.read_bytes()
    for length in (len(whole) // 2, len(whole) - 10):
        path.write_bytes(whole[:length])
        with pytest.raises(UnreadableFile):
            voxels(path)


@pytest.mark.parametrize("stored", [CZYX, CZYX.swapaxes(0, 1)])
def test_of_two_unnamed_axes_the_longer_is_z(tmp_path, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored)
    same(voxels(tmp_path / "a.tif"), CZYX)


def write_lsm(path, compressed, positions_xyz=()):
    """Each slice is a page with one strip to a channel, followed by its thumbnail."""
    header = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    header["MagicNumber"], header["StructureSize"] = 67127628, header.nbytes
    for axis, size in zip(["Channels", *"ZYX", "Time"], [*CZYX.shape, 1], strict=True):
        header[f"Dimension{axis}"] = size
    for axis, step in zip("ZYX", SIZE, strict=True):
        header[f"VoxelSize{axis}"] = step * 1e-6
    header["DimensionM"] = len(positions_xyz)
    blank = header.tobytes()
    with tifffile.TiffWriter(path) as file:
        for tile, z in np.ndindex(len(positions_xyz) or 1, 5):
            planes = TCZYX[tile, :, z]
            file.write(
                iter([imagecodecs.lzw_encode(p.tobytes()) for p in planes])
                if compressed
                else planes,
                shape=planes.shape,
                dtype=planes.dtype,
                photometric="minisblack",
                planarconfig="separate",
                compression="lzw" if compressed else None,
                metadata=None,
                extratags=[(34412, "B", len(blank), blank, True)] if z == tile == 0 else [],
            )
            thumbnail = np.zeros((3, 4, 4), np.uint8)
            file.write(thumbnail, photometric="rgb", planarconfig=2, subfiletype=1, metadata=None)
    content = path.read_bytes()
    # Zeiss puts the two channels' bit depths apart from their tag, although they would fit in it.
    tag, depths = struct.pack("<HHI", 258, 3, 2), struct.pack("<HH", 16, 16)
    content = content.replace(tag + depths, tag + struct.pack("<I", len(content))) + depths
    header["OffsetChannelColors"] = len(content)
    names = b"".join(struct.pack("<I", 7) + name for name in (b"Ch1-T1\0", b"Ch2-T2\0"))
    colours = struct.pack("<6I8x", 32 + len(names), 2, 2, 24, 32, 0) + names
    header["OffsetTilePositions"] = len(content + colours)
    tiles = struct.pack("<I", len(positions_xyz)) + np.multiply(positions_xyz, 1e-6).tobytes()
    path.write_bytes(content.replace(blank, header.tobytes()) + colours + tiles)


def test_lsm_tiles_are_joined(tmp_path):
    write_lsm(tmp_path / "a.lsm", False, [(0, 0, 0), (1.75, 0, 0)])
    same(read_stack(tmp_path / "a.lsm").data, np.concatenate(TCZYX, axis=-1))


@pytest.mark.parametrize("compressed", [False, True])
def test_lsm_stack(tmp_path, compressed):
    write_lsm(tmp_path / "a.lsm", compressed)
    volume = read_stack(tmp_path / "a.lsm")
    same(volume.data, CZYX)
    assert (volume.grid.spacing, volume.channels) == (SIZE, ("Ch1-T1", "Ch2-T2"))


def test_czi_scenes_of_unequal_depth_with_tiles(tmp_path):
    blocks = []
    for c, z in np.ndindex(2, 5):
        at = {"C": c, "Z": z, "S": 0}
        blocks += [(CZYX[c, z, :, :4], at | {"M": 0}), (CZYX[c, z, :, 4:], at | {"M": 1, "X": 4})]
        if z < 3:
            blocks.append((TCZYX[1, c, z], at | {"S": 1, "X": 100, "Y": 50}))
        if (c, z) != (1, 4):
            blocks.append((CZYX[c, z], at | {"S": 2, "X": 200}))
    path = write_czi(tmp_path / "a.czi", blocks, SIZE, ("nc82", "GFP"), compress=True)
    assert [info.name for info in describe(path)] == ["scene 1", "scene 2", "scene 3"]
    first = read_stack(path, series=1)
    same(first.data, CZYX)
    assert (first.grid.spacing, first.channels) == (SIZE, ("nc82", "GFP"))
    same(voxels(path, series=2), TCZYX[1, :, :3])
    with pytest.raises(UnreadableFile, match="lacks some slices"):
        voxels(path, series=3)


def test_czi_in_colour_whose_slices_do_not_start_at_zero(tmp_path):
    blue_first = np.random.default_rng(1).integers(0, 255, (5, 6, 7, 3), dtype=np.uint8)
    write_czi(tmp_path / "a.czi", [(plane, {"Z": z + 10}) for z, plane in enumerate(blue_first)])
    same(voxels(tmp_path / "a.czi"), np.moveaxis(blue_first, -1, 0)[::-1])


@pytest.mark.parametrize("order", ["TCZYX", "TZCYX", "ZTCYX", "TYCZX"])
def test_lif_in_any_axis_order(tmp_path, order):
    stored = TCZYX.transpose(["TCZYX".index(axis) for axis in order]).copy()
    write_lif(tmp_path / "a.lif", stored, order, SIZE)
    volume = read_stack(tmp_path / "a.lif", time_point=2)
    same(volume.data, TCZYX[1])
    assert (volume.grid.spacing, volume.channels) == (SIZE, ("Green", "Red"))


def assert_placed_as_in_itk(path, unit=1):
    image, grid = sitk.ReadImage(path), read_stack(path).grid
    for index in [(0, 0, 0), (2, 3, 5)]:
        expected = np.multiply(image.TransformIndexToPhysicalPoint(index[::-1]), unit)
        np.testing.assert_allclose(grid.to_world(index)[::-1], expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("extension", [".mhd", ".mha", ".nrrd", ".nhdr", ".nii", ".nii.gz"])
@pytest.mark.parametrize("compressed", [False, True])
def test_turned_channels_written_by_itk(tmp_path, capfd, extension, compressed):
    image = sitk.GetImageFromArray(np.moveaxis(CZYX, 0, -1), isVector=True)
    image.SetSpacing(SIZE[::-1])
    image.SetOrigin((10, -20, 30))
    image.SetDirection(Rotation.from_rotvec((0.3, -0.5, 1.1)).as_matrix().ravel())
    path = tmp_path / f"a b{extension}"
    sitk.WriteImage(image, path, compressed)
    same(read_stack(path).data, CZYX)
    assert_placed_as_in_itk(path, 1000 if ".nii" in extension else 1)
    assert find_stacks([tmp_path]) == [path]
    assert set(stack_files(path)) == set(tmp_path.iterdir())
    data = stack_files(path)[-1]
    data.write_bytes(data.read_bytes()[:-30])
    with pytest.raises(UnreadableFile):
        read_stack(path)
    assert capfd.readouterr().err == ""


def test_mhd_without_its_spacing_or_its_data(tmp_path):
    path = tmp_path / "a.mhd"
    path.write_text(
        "NDims = 3\nDimSize = 7 6 5\nElementByteOrderMSB = True\nElementType = MET_USHORT\n"
        "ElementDataFile = größe.raw\n",
        encoding="utf-8",
    )
    assert describe(path)[0].voxel_size_um_zyx is None
    with pytest.raises(UnreadableFile, match=r"needs .*größe\.raw"):
        voxels(path)
    ZYX.astype(">u2").tofile(tmp_path / "größe.raw")
    same(voxels(path)[0], ZYX)


@pytest.mark.parametrize(
    "header",
    [
        {"space": "RAS", "space directions": np.diag([1, 2, -3]), "space origin": [4, 5, 6]},
        {"space": "left-anterior-superior", "space directions": [[0, 1, 0], [2, 0, 0], [0, 0, 3]]},
        {"spacings": [1, 2, 3]},
        {"spacings": [1, 2, 3], "axis mins": [4, 5, 6], "centerings": ["cell", "node", "cell"]},
    ],
)
def test_nrrd_spaces(tmp_path, header):
    nrrd.write(str(tmp_path / "a.nrrd"), ZYX.T, dict(header))
    assert_placed_as_in_itk(tmp_path / "a.nrrd")


@pytest.mark.parametrize(("unit", "size"), [("µm", SIZE), ("mm", (2e3, 500, 250)), ("pixel", None)])
def test_nrrd_units(tmp_path, unit, size):
    header = (
        "NRRD0004\ntype: uint16\ndimension: 3\nsizes: 7 6 5\nendian: big\nencoding: raw\n"
        f'spacings: 0.25 0.5 2\nunits: "{unit}" "{unit}" "{unit}"\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + ZYX.astype(">u2").tobytes())
    assert describe(tmp_path / "a.nrrd")[0].voxel_size_um_zyx == size
    same(voxels(tmp_path / "a.nrrd")[0], ZYX)


@pytest.mark.parametrize(("qform", "sform"), [(0, 0), (1, 0), (0, 2), (1, 1), (1, 2), (2, 2)])
def test_nifti_with_two_placements(tmp_path, qform, sform):
    image = nibabel.Nifti1Image(ZYX.T, None)
    image.set_qform(nibabel.affines.from_matvec(np.diag([1, 2, 3]), (4, 5, 6)), qform)
    image.set_sform(nibabel.affines.from_matvec(np.diag([-1, 2, 3]), (7, 8, 9)), sform)
    image.header.set_xyzt_units("mm")
    image.to_filename(tmp_path / "a.nii")
    assert_placed_as_in_itk(tmp_path / "a.nii", 1000)


def test_nifti_with_time_points_scaled_values_and_no_unit(tmp_path):
    image = nibabel.Nifti1Image(TCZYX[:, 0].T, np.eye(4))
    image.header.set_slope_inter(0.5, 10)
    image.to_filename(tmp_path / "a.nii.gz")
    (info,) = describe(tmp_path / "a.nii.gz")
    assert (info.time_points, info.dtype, info.voxel_size_um_zyx) == (2, "float32", None)
    same(voxels(tmp_path / "a.nii.gz", time_point=2)[0], TCZYX[1, 0] * 0.5 + 10)


def test_nifti_2_in_colour(tmp_path):
    colour = np.random.default_rng(1).integers(0, 255, (3, 5, 6, 7), dtype=np.uint8)
    stored = np.rec.fromarrays(list(colour), names="R,G,B").T
    nibabel.Nifti2Image(np.asarray(stored), np.eye(4)).to_filename(tmp_path / "a.nii")
    same(voxels(tmp_path / "a.nii"), colour)


def test_imagej_resolution_in_centimetres(tmp_path):
    header = "ImageJ=1.51\nimages=5\nslices=5\nunit=um\nspacing=2\n"
    resolution = {"resolution": (40000, 20000), "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "a.tif", ZYX, description=header, metadata=None, **resolution)
    assert read_stack(tmp_path / "a.tif").grid.spacing == SIZE


def test_nifti_with_a_voxel_size_of_zero(tmp_path, capfd):
    image = nibabel.Nifti1Image(ZYX.T, None)
    image.header.set_xyzt_units("mm")
    image.header["pixdim"][3] = 0
    image.to_filename(tmp_path / "a.nii")
    assert describe(tmp_path / "a.nii")[0].voxel_size_um_zyx is None
    assert capfd.readouterr().err == ""


def test_zipped_tiff(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.tif.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_imagej(tmp_path / "a.tif"), "scans/a.tif")
        archive.writestr("__MACOSX/scans/._a.tif", "")
    volume = read_stack(tmp_path / "a.tif.zip")
    same(volume.data[0], ZYX)
    assert (volume.grid.spacing, volume.name) == (SIZE, "a.tif.zip")


@pytest.mark.parametrize("extension", [".tif", ".nrrd", ".mha", ".nii"])
@pytest.mark.parametrize("plane", [ZYX[0], ZYX[:1]])
def test_a_plane_is_no_volume(tmp_path, extension, plane):
    sitk.WriteImage(sitk.GetImageFromArray(plane), tmp_path / f"a{extension}")
    assert not describe(tmp_path / f"a{extension}")[0].is_volume
    with pytest.raises(NotAVolume):
        read_stack(tmp_path / f"a{extension}")


@pytest.mark.parametrize(
    "extension", [".tif", ".lsm", ".czi", ".lif", ".nd2", ".nrrd", ".mhd", ".nii", ".zip", ".doc"]
)
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 8])
def test_rubbish_gets_one_message(tmp_path, capfd, extension, content):
    (tmp_path / f"a{extension}").write_bytes(content)
    with pytest.raises(UnreadableFile, match=f"a{extension}"):
        read_stack(tmp_path / f"a{extension}")
    assert capfd.readouterr().err == ""


def claim(path, sizes):
    count = len(sizes.split())
    path.write_text(f"NRRD0004\ntype: uint16\ndimension: {count}\nsizes: {sizes}\nendian: big\n")
    with path.open("a") as file:
        file.write(f"kinds: domain domain domain{' list' * (count - 3)}\nencoding: raw\n\n")
    return path


def test_limits(tmp_path):
    assert describe(claim(tmp_path / "a.nrrd", "1000 1450 1000 3"))[0].shape_czyx[0] == 3
    for sizes in ("100000 100000 100000", "2 2 2 1000000000"):
        with pytest.raises(UnreadableFile, match="the limit is"):
            describe(claim(tmp_path / "a.nrrd", sizes))
    tifffile.imwrite(tmp_path / "a.ome.tif", ZYX, metadata={"axes": "ZYX"})
    header = tifffile.tiffcomment(tmp_path / "a.ome.tif").replace('Z="5"', 'Z="2000000000"')
    tifffile.tiffcomment(tmp_path / "a.ome.tif", header)
    with pytest.raises(UnreadableFile, match="the limit is"):
        describe(tmp_path / "a.ome.tif")


def test_a_library_is_imported_only_when_its_format_is_met(tmp_path):
    script = """
import sys
from napari_dlbr.io.stacks import describe
heavy = set("torch SimpleITK scipy tifffile nrrd nibabel nd2 liffile czifile zarr".split())
print(*heavy & set(sys.modules), end=";")
describe(sys.argv[1])
print(*heavy & set(sys.modules), end="")
"""
    command = [sys.executable, "-c", script, write_imagej(tmp_path / "a.tif")]
    assert subprocess.check_output(command, text=True) == ";tifffile"
