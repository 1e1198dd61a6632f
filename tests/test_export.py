import shutil
import subprocess

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from known_transforms import FLIPPED, SHIFTED, TEMPLATE, save_result, scattered, turned, worst_error
from scipy.ndimage import map_coordinates

from napari_dlbr.backend.itk import affine_from_itk, to_image, to_itk_transform, to_vector_image
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.grid import Grid, apply_affine
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.exports import fields
from napari_dlbr.io.stacks import write_volume
from napari_dlbr.workflows.export import export_transform

pytestmark = pytest.mark.filterwarnings("error:An exported field")
needs_ants = pytest.mark.skipif(
    not shutil.which("antsApplyTransforms"), reason="ANTs' programs are not on PATH"
)

H5_CASES = {
    "bent": turned(),
    "mirrored, far from zero": turned(SHIFTED, mirrored=True),
    "flipped axes": turned(Grid(TEMPLATE.shape, TEMPLATE.spacing, (0, 130, 90), FLIPPED.direction)),
    "affine": turned(FLIPPED, bend=0),
}
OBLIQUE = Grid(TEMPLATE.shape, TEMPLATE.spacing, (4, -50, 6), turned().affine[:3, :3] / 1.1)
CASES = {**H5_CASES, "below zero": turned(FLIPPED), "oblique": turned(OBLIQUE)}


def export(transform, folder, name, format):
    return export_transform(save_result(transform, folder), folder / name, format=format)


def through_itk(transform, points):
    return np.array([transform.TransformPoint(p[::-1].tolist())[::-1] for p in points])


def run_ants(command, transforms, folder):
    listed = [word for transform in transforms for word in ("-t", transform)]
    subprocess.run([*command.split(), "-d", "3", *listed], cwd=folder, check=True)


def through_h5(path, name, points):
    """Apply a field as the format's description says."""
    with h5py.File(path) as file:
        field = file[name]
        assert len(set(field.attrs["spacing"])) == 1 and "offset" not in field.attrs
        assert field.chunks[-1] == 3
        affine, spacing = field.attrs["affine"].reshape(3, 4), field.attrs["spacing"][0]
        vectors = np.moveaxis(field[...], -1, 0)
    xyz = points[:, ::-1] if name == "dfield" else apply_affine(affine, points[:, ::-1])
    index = xyz.T[::-1] / spacing
    xyz = xyz + np.transpose([map_coordinates(v, index, order=1, mode="nearest") for v in vectors])
    return (apply_affine(affine, xyz) if name == "dfield" else xyz)[:, ::-1]


@pytest.mark.parametrize("dtype", ["bool", ">u2", "float16", "int32"])
def test_an_image_keeps_its_place(dtype):
    turn = turned().affine[:3, :3] / 1.1
    grid, array = Grid((4, 5, 3), (3, 2, 1.5), (1, -2, 9), turn), np.zeros((4, 5, 3), dtype)
    array[3, 1, 2] = 1
    image = to_image(array, grid)
    assert image[2, 1, 3] == 1 and image.GetSize() == (3, 5, 4)
    place = image.TransformIndexToPhysicalPoint((2, 1, 3))[::-1]
    np.testing.assert_allclose(place, grid.to_world((3, 1, 2)))


def test_any_linear_itk_transform_gives_its_matrix():
    rigid = sitk.Euler3DTransform((5, 6, 7), 0.1, 0.2, 2.0, (1, -2, 3))
    both = sitk.CompositeTransform([rigid, sitk.ScaleTransform(3, (1, 2, 3))])
    points = scattered(TEMPLATE)
    for linear in (rigid, both):
        moved = apply_affine(affine_from_itk(linear), points)
        assert worst_error(moved, through_itk(linear, points)) < 1e-9
    with pytest.raises(ValueError, match="not linear"):
        affine_from_itk(to_itk_transform(turned()))


@pytest.mark.parametrize("case", CASES)
def test_simpleitk_agrees_up_to_and_beyond_the_edge(tmp_path, case):
    transform = CASES[case]
    assert export(transform, tmp_path, "t.h5", "itk") == [tmp_path / "t.h5"]
    grid = transform.template_grid
    points = scattered(grid.around(grid.centre, grid.extent + 12, 1))
    moved = through_itk(sitk.ReadTransform(tmp_path / "t.h5"), points)
    assert worst_error(moved, transform.to_specimen(points)) < 1e-6


@pytest.mark.parametrize(
    ("name", "bend"),
    [("t.hdf5", 1), ("t.hdf", 1), ("t.tfm", 1), ("é 脳/t.txt", 1), ("t.tfm", 0), ("t.mat", 0)],
)
def test_every_itk_extension_reads_back(tmp_path, name, bend):
    (path,) = export(turned(bend=bend), tmp_path, name, "itk")
    points = scattered(TEMPLATE)
    plain = path.rename(tmp_path / f"plain{path.suffix}")
    moved = through_itk(sitk.ReadTransform(plain), points)
    assert worst_error(moved, turned(bend=bend).to_specimen(points)) < 1e-6


@pytest.mark.parametrize(
    ("transform", "name", "format", "message"),
    [
        (turned(), "t.mat", "itk", r"End the name in one of \.h5"),
        (turned(), "t.nii.gz", "itk", r"End the name in one of \.h5"),
        (turned(), "result", "ants", "already exists"),
        (turned(), "t.h5", "elastix", "itk, ants or h5"),
        (turned(FLIPPED), "t.h5", "h5", "y = -83 µm.*negative"),
    ],
)
def test_wrong_calls_write_nothing(tmp_path, transform, name, format, message):
    with pytest.raises(UsageError, match=message):
        export(transform, tmp_path, name, format)
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


@pytest.mark.parametrize(
    ("name", "format", "bend"),
    [
        *((name, "itk", 1) for name in ("t.h5", "t.tfm")),
        *((name, "itk", 0) for name in ("t.h5", "t.txt", "t.mat")),
        *((name, format, bend) for name, format in (("a", "ants"), ("t", "h5")) for bend in (0, 1)),
    ],
)
def test_a_full_disk_gives_an_error_and_leaves_nothing(tmp_path, name, format, bend):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")
    transform, usual = turned(bend=bend), resource.getrlimit(resource.RLIMIT_FSIZE)
    whole = export_transform(transform, tmp_path / "whole" / name, format=format)
    size = max(path.stat().st_size for path in whole)
    (tmp_path / "full").mkdir()
    for room in (size // 2, size - 1):
        with pytest.raises(DlbrError, match="disk has room"):
            try:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
                export_transform(transform, tmp_path / "full" / name, format=format)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert not list((tmp_path / "full").iterdir())


def test_the_ants_warp_is_the_image_that_itk_would_write(tmp_path):
    transform = CASES["oblique"]
    found = sitk.ReadImage(
        export(transform, tmp_path, "é", "ants")[1].rename(tmp_path / "w.nii.gz")
    )
    wanted = to_vector_image(fields.with_margin(transform.field, transform.template_grid))
    for fact in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(found, fact)() == pytest.approx(getattr(wanted, fact)(), abs=1e-4)
    assert (sitk.GetArrayFromImage(found) == sitk.GetArrayFromImage(wanted)).all()


@needs_ants
@pytest.mark.parametrize("case", CASES)
def test_ants_maps_points_both_ways(tmp_path, case):
    def through_ants(points, *transforms):
        np.savetxt(tmp_path / "in.csv", points[:, ::-1], "%f", ",", header="x,y,z", comments="")
        run_ants("antsApplyTransformsToPoints -i in.csv -o out.csv", transforms, tmp_path)
        return np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)[:, ::-1]

    transform = CASES[case]
    affine, *warps = export(transform, tmp_path, "ants", "ants")
    assert sorted((tmp_path / "ants").iterdir()) == sorted([affine, *warps])
    points = scattered(transform.template_grid)
    moved = transform.to_specimen(points)
    assert worst_error(through_ants(points, *warps[:1], affine), moved) < 0.01
    assert worst_error(through_ants(moved, f"[{affine},1]", *warps[1:]), points) < 0.5


@needs_ants
@pytest.mark.parametrize("case", ["bent", "below zero"])
def test_ants_warps_images_both_ways(tmp_path, case):
    def through_ants(source, target, *transforms):
        """Warp an image whose values tell where each came from, saved as the manual says."""
        for name, grid in (("in.nrrd", source), ("reference.nrrd", target)):
            write_volume(Volume(np.float32(grid.points() @ slope), grid), tmp_path / name)
        run_ants(
            "antsApplyTransforms -i in.nrrd -r reference.nrrd -o out.mha", transforms, tmp_path
        )
        for name in ("in.nrrd", "reference.nrrd"):
            (tmp_path / name).unlink()
        return sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out.mha"))

    transform, slope = CASES[case], np.array([2, -3, 6]) / 7
    template, specimen = transform.template_grid, transform.specimen_grid.resized((30, 40, 50))
    affine, warp, inverse = export(transform, tmp_path, "ants", "ants")
    assert (warp.name, inverse.name) == ("1Warp.nii.gz", "1InverseWarp.nii.gz")

    moved = through_ants(specimen, template, warp, affine)
    np.testing.assert_allclose(moved, transform.to_specimen(template.points()) @ slope, atol=0.01)

    back = through_ants(template, specimen, f"[{affine},1]", inverse)
    sources = transform.to_template(specimen.points())
    inside = template.cropped((1, 1, 1), np.subtract(template.shape, 2)).contains(sources)
    np.testing.assert_allclose(back[inside], sources[inside] @ slope, atol=0.5)
    beyond = ~template.cropped((-1, -1, -1), np.add(template.shape, 2)).contains(sources)
    assert not back[beyond].any()


@pytest.mark.parametrize("case", H5_CASES)
def test_h5_follows_its_format(tmp_path, case):
    transform = CASES[case]
    (path,) = export(transform, tmp_path, "t.h5", "h5")
    points = scattered(transform.template_grid)
    moved = transform.to_specimen(points)
    assert worst_error(through_h5(path, "dfield", points), moved) < 0.5
    assert worst_error(through_h5(path, "invdfield", moved), points) < 0.5
    assert path.stat().st_size < 10e6


@pytest.mark.slow
@pytest.mark.parametrize("case", H5_CASES)
def test_navis_maps_points_both_ways(tmp_path, case):
    navis = pytest.importorskip("navis")
    transform = CASES[case]
    (path,) = export(transform, tmp_path, "t.h5", "h5")
    points = scattered(transform.template_grid, 5000)
    moved = transform.to_specimen(points)
    to_specimen = navis.transforms.H5transform(str(path), direction="forward")
    to_template = navis.transforms.H5transform(str(path), direction="inverse")
    assert worst_error(to_specimen.xform(points[:, ::-1]), moved[:, ::-1]) < 0.5
    assert worst_error(to_template.xform(moved[:, ::-1]), points[:, ::-1]) < 0.5


def test_a_strong_bend_gets_a_finer_inverse_or_a_warning(monkeypatch):
    field, points = turned(bend=1.2).field, scattered(TEMPLATE, 5000)
    inverse = fields.inverted(field, TEMPLATE, field.grid)
    moved = points + field.at(points)
    assert inverse.grid.spacing < field.grid.spacing
    assert worst_error(moved + inverse.at(moved), points) < 0.5
    monkeypatch.setattr(fields, "MAX_VOXELS", 500)
    with pytest.warns(UserWarning, match="off by more than 0.5 µm"):
        assert fields.inverted(field, TEMPLATE, field.grid).vectors[0].size < 1500
