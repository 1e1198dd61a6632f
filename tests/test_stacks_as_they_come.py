"""Vendors' formats, tiles, channels in several files, and headers that are wrong or silent."""

import json
import shutil
import zipfile

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from vendor_files import write_czi, write_ims, write_lif, write_oif, write_oir

from napari_dlbr.core.errors import NotAVolume, UnreadableFile, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import (
    describe,
    find_stacks,
    find_unreadable,
    is_stack,
    read_stack,
    renumbered_series,
    stack_files,
    stack_name,
    write_volume,
)
from napari_dlbr.io.stacks.discovery import OUTPUT_MARKER

TCZYX = np.random.default_rng(0).integers(1, 4096, (2, 2, 6, 12, 10), dtype=np.uint16)
CZYX, ZYX = TCZYX[0], TCZYX[0, 0]
SIZE = (2.0, 0.5, 0.25)
GRID = Grid(ZYX.shape, SIZE)
same = np.testing.assert_array_equal


def voxels(path, **choice):
    return read_stack(path, voxel_size=SIZE, **choice).data


@pytest.mark.parametrize("name", ["a.oif", "a.oib"])
@pytest.mark.parametrize("descending", [False, True])
def test_olympus_fluoview(tmp_path, name, descending):
    path = write_oif(tmp_path / name, CZYX, SIZE, descending=descending)
    volume = read_stack(path)
    same(volume.data, CZYX)
    assert (volume.grid.spacing, volume.grid.mirrored) == (SIZE, descending)
    assert volume.channels == ("Cy5", "channel 2")
    assert find_stacks([tmp_path]) == [path]
    assert set(stack_files(path)) == {file for file in tmp_path.rglob("*") if file.is_file()}


def test_an_oif_that_lacks_a_plane(tmp_path):
    path = write_oif(tmp_path / "a.oif", CZYX, SIZE)
    stack_files(path)[3].unlink()
    with pytest.raises(UnreadableFile, match="lacks some slices"):
        read_stack(path)


@pytest.mark.parametrize("sign", [1, -1])
def test_olympus_oir(tmp_path, sign):
    volume = read_stack(write_oir(tmp_path / "a.oir", CZYX, (2 * sign, 0.5, 0.25)))
    same(volume.data, CZYX)
    assert (volume.grid.spacing, volume.grid.mirrored) == (SIZE, sign < 0)
    assert volume.channels == ("CH1", "CH2")
    with pytest.raises(UnreadableFile, match="lacks some slices"):
        read_stack(write_oir(tmp_path / "b.oir", CZYX, SIZE, without=(1, 3)))


def test_imaris(tmp_path):
    volume = read_stack(write_ims(tmp_path / "a.ims", TCZYX, SIZE, (10, 20, 30)), time_point=2)
    same(volume.data, TCZYX[1])
    assert (volume.grid.spacing, volume.grid.origin) == (SIZE, (11, 20.25, 30.125))
    assert volume.channels == ("nc82", "channel 2")


@pytest.mark.parametrize("name", ["a.oib", "a.oir", "a.ims", "a.czi"])
def test_a_cut_vendor_file_is_refused_or_has_lost_no_voxel(tmp_path, capfd, name):
    path = tmp_path / name
    {
        "a.oib": lambda: write_oif(path, CZYX, SIZE),
        "a.oir": lambda: write_oir(path, CZYX, SIZE),
        "a.ims": lambda: write_ims(path, TCZYX[:1], SIZE),
        "a.czi": lambda: write_czi(path, [(CZYX[c, z], {"C": c, "Z": z}) for c, z in PLANES], SIZE),
    }[name]()
    whole, refused = path.read_bytes(), 0
    for length in range(0, len(whole), len(whole) // 19):
        path.write_bytes(whole[:length])
        try:
            same(read_stack(path).data, CZYX)
        except UnreadableFile:
            refused += 1
    assert refused >= 18 and capfd.readouterr().err == ""


PLANES = list(np.ndindex(CZYX.shape[:2]))
AWAY = "<ZAxisDirection>FromObjectiveToSpecimen</ZAxisDirection>"
TOWARDS = "<ZAxisDirection>FromSpecimenToObjective</ZAxisDirection>"
DOWN = "<Positions><Interval><Increment>-2</Increment></Interval></Positions>"


@pytest.mark.parametrize(
    ("header", "backwards", "why"),
    [
        ("", False, "does not say"),
        (DOWN, True, "negative"),
        ("<Positions><List><Offsets>4 2 0</Offsets></List></Positions>", True, "negative"),
        (AWAY, False, "away from"),
        (AWAY + DOWN, True, "towards"),
        (TOWARDS, True, "towards"),
        (TOWARDS + DOWN, False, "away from"),
        ("<XYZHandedness>LeftHanded</XYZHandedness>" + AWAY, True, "left-handed"),
        ("<XYZHandedness>RightHanded</XYZHandedness>" + DOWN, False, "right-handed"),
    ],
)
def test_which_way_zeiss_slices_run(tmp_path, header, backwards, why):
    blocks = [(plane, {"Z": z}) for z, plane in enumerate(ZYX)]
    volume = read_stack(write_czi(tmp_path / "a.czi", blocks, SIZE, z_header=header))
    same(volume.data[0], ZYX)
    assert volume.grid.mirrored == backwards == ("backwards" in volume.slice_direction)
    assert why in volume.slice_direction


def test_info_says_which_way_the_slices_run(tmp_path, run):
    nrrd.write(str(tmp_path / "a.nrrd"), ZYX.T, {"spacings": [1, 1, -2]})
    assert "backwards, because the file's z step is negative" in run("info", tmp_path / "a.nrrd")[1]
    write_volume(Volume(ZYX, GRID), tmp_path / "a.tif")
    (series,) = json.loads(run("info", tmp_path / "a.tif", "--json")[1])["series"]
    assert "forwards, because the file does not say" in series["slice_direction"]


def write_tiles(path, tiles, positions, flags=""):
    listed = "".join(
        f'<Tile PosZ="{z}e-6" PosY="{y}e-6" PosX="{x}e-6"/>' for z, y, x in positions.tolist()
    )
    attachment = f'<Attachment Name="TileScanInfo" {flags}>{listed}</Attachment>'
    return write_lif(path, np.array(tiles), "MCZYX", SIZE, attachment)


@given(
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    corners=st.permutations([(0, 0), (0, 4), (5, 0), (5, 4)]),
    count=st.integers(3, 4),
    deeper=st.integers(0, 1),
)
def test_leica_tiles_give_back_the_whole(tmp_path_factory, flags, corners, count, deeper):
    starts = np.array([(deeper * (i == 1), *corner) for i, corner in enumerate(corners[:count])])
    boxes = [tuple(map(slice, start, np.add(start, (5, 7, 6)))) for start in starts]
    swap, flip_y, flip_x = flags
    stage = starts * SIZE * (1, -1 if flip_y else 1, -1 if flip_x else 1) + 1000
    path = write_tiles(
        tmp_path_factory.mktemp("tiles") / "a.lif",
        [CZYX[:, *box] for box in boxes],
        stage[:, [0, 2, 1]] if swap else stage,
        f'SwapXY="{swap:d}" FlipY="{flip_y:d}" FlipX="{flip_x:d}"',
    )
    imaged = np.zeros((5 + deeper, 12, 10), bool)
    for box in boxes:
        imaged[box] = True
    volume = read_stack(path)
    same(volume.data, CZYX[:, : 5 + deeper] * imaged)
    same(np.broadcast_to(True if volume.imaged is None else volume.imaged, imaged.shape), imaged)


def test_positions_far_apart_are_other_brains(tmp_path):
    positions = np.array([(0, 0, 0), (0, 900, 0), (0, 0, 2.5)])
    path = write_tiles(tmp_path / "a.lif", [CZYX, TCZYX[1], CZYX], positions)
    assert [info.shape_czyx[-1] for info in describe(path)] == [20, 10]
    same(voxels(path, series=2), TCZYX[1])
    assert renumbered_series(path) == {1: 1, 2: 2, 3: 1}
    assert len(describe(write_tiles(path, TCZYX, np.zeros((2, 3))))) == 2
    assert renumbered_series(path) == {}


@pytest.mark.parametrize(
    "pattern", ["C{n}-brain.tif", "brain_ch{c:02}.ome.tif", "brain_{n:02}.nrrd", "brain ch{n}.nii"]
)
def test_one_file_for_each_channel(tmp_path, pattern):
    files = [tmp_path / pattern.format(c=c, n=c + 1) for c in range(2)]
    for file, channel in zip(files, CZYX, strict=True):
        write_volume(Volume(channel, GRID), file)
    assert find_stacks([tmp_path]) == find_stacks(files[::-1]) == files[:1]
    assert (stack_files(files[0]), stack_name(files[0])) == (files, "brain")
    volume = read_stack(files[0])
    same(volume.data, CZYX)
    assert volume.channels == ("channel 1", "channel 2")
    same(read_stack(files[0], join_channels=False).data, CZYX[:1])
    same(read_stack(files[1]).data, CZYX[1:])


@pytest.mark.parametrize(
    ("names", "last"),
    [
        (["a_ch0.tif", "a_ch1.tif"], Volume(ZYX[1:], Grid((5, 12, 10), SIZE))),
        (["a_ch0.tif", "a_ch1.tif"], Volume(ZYX, Grid(ZYX.shape, (1, 1, 1)))),
        (["a_ch0.tif", "a_ch1.tif"], Volume(CZYX, GRID)),
        (["a_ch0.tif", "b_ch1.tif"], Volume(ZYX, GRID)),
        (["a_01.tif", "a_02.tif"], Volume(ZYX, GRID)),
        (["a_02.nrrd", "a_03.nrrd"], Volume(ZYX, GRID)),
        ([f"a_0{n}.nrrd" for n in range(1, 6)], Volume(ZYX, GRID)),
    ],
)
def test_other_brains_are_not_channels(tmp_path, names, last):
    for name in names:
        write_volume(last if name == names[-1] else Volume(ZYX, GRID), tmp_path / name)
    assert [path.name for path in find_stacks([tmp_path])] == names
    assert len(read_stack(tmp_path / names[0]).data) == 1


@pytest.mark.parametrize(
    ("pattern", "marks", "names"),
    [
        ("UAS-GFP_{m}_z{z:02}.tif", ("DAPI", "nc82"), ("DAPI", "nc82")),
        ("brain_z{z}_{m}.tif", ("488nm", "561nm"), ("488", "561")),
        ("brain_{m}_{z:03}.tif", ("405", "640"), ("405", "640")),
        ("a_{m}_{z}.tif", ("w1Red", "w2Alexa488"), ("Red", "Alexa488")),
    ],
)
def test_slices_whose_channels_have_names(tmp_path, pattern, marks, names):
    for c, z in PLANES:
        tifffile.imwrite(tmp_path / pattern.format(m=marks[c], z=z + 8), CZYX[c, z])
    volume = read_stack(tmp_path, voxel_size=SIZE)
    same(volume.data, CZYX)
    assert volume.channels == names


def test_slices_of_two_genotypes_are_not_channels(tmp_path):
    for c, z in PLANES:
        tifffile.imwrite(tmp_path / f"{('control', 'mutant')[c]}_z{z}.tif", CZYX[c, z])
    with pytest.raises(UnreadableFile, match="not one stack"):
        voxels(tmp_path)


@pytest.mark.parametrize("channels", [2, 3, 5])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_channels_saved_last(tmp_path, channels, compression):
    data = np.resize(TCZYX, (channels, *ZYX.shape))
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(data, 0, -1), compression=compression)
    same(voxels(tmp_path / "a.tif"), data)
    same(voxels(tmp_path / "a.tif", axes="ZYXC"), data)


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}])
def test_channels_saved_last_under_a_header_that_says_otherwise(tmp_path, kind):
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(CZYX, 0, -1), metadata={"axes": "ZCYX"}, **kind
    )
    with pytest.raises(UnreadableFile, match="`axes=ZYXC`"):
        voxels(tmp_path / "a.tif")
    same(voxels(tmp_path / "a.tif", axes="zyxc"), CZYX)


@given(order=st.permutations("TCZYX"), name=st.sampled_from(["a.ome.tif", "a.nii"]))
def test_axes_in_any_order(tmp_path_factory, order, name):
    stored = TCZYX.transpose(["TCZYX".index(axis) for axis in order])
    path = tmp_path_factory.mktemp("axes") / name
    if name == "a.nii":
        nibabel.Nifti1Image(stored.T, np.eye(4)).to_filename(path)
    else:
        tifffile.imwrite(path, stored, photometric="minisblack", metadata={"axes": "TZCYX"})
    same(voxels(path, axes="".join(order), time_point=2), TCZYX[1])


def test_channels_in_alternating_pages(tmp_path, run):
    path = tmp_path / "a.tif"
    write_volume(Volume(CZYX.swapaxes(0, 1).reshape(-1, 12, 10), Grid((12, 12, 10), SIZE)), path)
    volume = read_stack(path, axes="ZC2YX")
    same(volume.data, CZYX)
    assert volume.grid == GRID
    assert "6 × 12 × 10" in run("info", path, "--axes", "ZC2YX")[1]
    for axes in ("ZC5YX", "ZCYX", "Z3C3YX", "ZY3X"):
        with pytest.raises(UnreadableFile, match="stored as 12 × 12 × 10"):
            read_stack(path, axes=axes)
    for axes in ("", "ZZYX", "YX", "ZQYX", "ZC0YX"):
        with pytest.raises(UsageError, match="`axes` cannot be"):
            read_stack(path, axes=axes)


def test_slices_saved_as_time_points(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ZYX, imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(NotAVolume, match="`axes=ZYX`"):
        voxels(tmp_path / "a.tif")
    same(voxels(tmp_path / "a.tif", axes="ZYX")[0], ZYX)


def write_with_header(path, header, resolution=(4, 2), **options):
    description = f"ImageJ=1.54\n{header}".replace(" ", "\n")
    tifffile.imwrite(
        path, ZYX, description=description, metadata=None, resolution=resolution, **options
    )
    return path


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    "header", ["images=4 slices=4", "images=4 channels=2 slices=2", "images=9 slices=9"]
)
def test_pages_that_disagree_with_the_imagej_header(tmp_path, header, compression):
    with pytest.raises(UnreadableFile, match="pages"):
        voxels(write_with_header(tmp_path / "a.tif", header, compression=compression))


@pytest.mark.parametrize(
    ("unit", "resolution", "size"),
    [
        ("unit=micron", (4, 2), (1, 0.5, 0.25)),
        ("unit=mm", (2, 2), (1000, 500, 500)),
        ("unit=inch", (72, 72), None),
        ("unit=cm", (20000, 20000), None),
        ("", (4, 2), None),
    ],
)
def test_imagej_leaves_out_a_z_step_of_one(tmp_path, unit, resolution, size):
    path = write_with_header(tmp_path / "a.tif", f"images=6 slices=6 {unit}", resolution)
    assert describe(path)[0].voxel_size_um_zyx == size


def test_single_slices_from_imagej_have_no_z_step(tmp_path):
    for z, plane in enumerate(ZYX):
        tifffile.imwrite(tmp_path / f"{z}.tif", plane, imagej=True, metadata={"unit": "um"})
    assert describe(tmp_path)[0].voxel_size_um_zyx is None


@pytest.mark.parametrize("listed", ["LIST\n{names}", "LIST 2\n{names}\n", "s%02d.raw 0 5 1\n"])
def test_nrrd_with_a_file_for_each_slice(tmp_path, listed):
    names = [f"s{z:02}.raw" for z in range(6)]
    for name, plane in zip(names, ZYX, strict=True):
        plane.astype("<u2").tofile(tmp_path / name)
    path = tmp_path / "a.nhdr"
    path.write_text(
        "NRRD0004\ntype: uint16\ndimension: 3\nsizes: 10 12 6\nendian: little\nencoding: raw\n"
        "data file: " + listed.format(names="\n".join(names))
    )
    same(voxels(path)[0], ZYX)
    assert [file.name for file in stack_files(path)] == ["a.nhdr", *names]
    assert find_unreadable([tmp_path]) == []
    (tmp_path / names[2]).unlink()
    with pytest.raises(UnreadableFile, match=r"needs .*s02\.raw"):
        voxels(path)


def test_other_images_are_named_and_our_output_is_passed_over(tmp_path):
    ours = ["mean/mean.ome.tif", "old/mean.ome.tif", "old/count.ome.tif"]
    for name in ["brain.tif", *ours]:
        write_volume(Volume(ZYX, GRID), tmp_path / name)
    others = ["b.VSI", "c.raw", "scans.zip", "snap.png"]
    for name in [*others, f"mean/{OUTPUT_MARKER}", "mean/a.png", "old/cohort.csv", "notes.txt"]:
        (tmp_path / name).touch()
    with zipfile.ZipFile(tmp_path / "scans.zip", "w") as archive:
        archive.writestr("a.czi", "")
    assert find_stacks([tmp_path]) == [tmp_path / "brain.tif"]
    unreadable = find_unreadable([tmp_path])
    assert [path.name for path, _ in unreadable] == others
    assert all(path.name in message for path, message in unreadable)
    # What is named is never passed over.
    assert find_stacks([tmp_path / "mean"]) == [tmp_path / ours[0]]
    assert find_unreadable([tmp_path / "snap.png"]) == []


def test_what_counts_as_a_stack(tmp_path):
    write_volume(Volume(ZYX, GRID), tmp_path / "brain.tif")
    tifffile.imwrite(tmp_path / "picture.tif", ZYX[0])
    (tmp_path / "damaged.czi").touch()
    found = [is_stack(tmp_path / n) for n in ("brain.tif", "picture.tif", "damaged.czi", "no", "")]
    assert found == [True, False, False, False, False]


def test_a_zip_is_unpacked_once(tmp_path, monkeypatch):
    unpacked, extract = [], zipfile.ZipFile.extract
    monkeypatch.setattr(zipfile.ZipFile, "extract", lambda *a: unpacked.append(1) or extract(*a))
    for count, data in enumerate((ZYX, CZYX)):
        write_volume(Volume(data, GRID), tmp_path / f"{count}/a.tif")
        path = shutil.make_archive(tmp_path / "a", "zip", tmp_path / str(count))
        assert is_stack(path) and len(unpacked) == count
        assert describe(path)[0].is_volume
        same(read_stack(path).data.squeeze(), data)
        assert len(unpacked) == count + 1
