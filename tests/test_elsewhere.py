"""The examples on the pages about regions and about other programs, as they are printed."""

import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy.interpolate import RBFInterpolator
from test_docs import blocks, commands

import napari_dlbr as dlbr
from napari_dlbr.io.templates import larvalign

PAGE = "results-elsewhere.md"


def save_traced(points):
    np.savetxt("somata.csv", points[:, ::-1], "%.3f", ",", header="x,y,z", comments="")
    nodes = (f"{i + 1} 3 {x} {y} {z} 1 {i or -1}\n" for i, (z, y, x) in enumerate(points))
    Path("neuron.swc").write_text("".join(nodes))


@pytest.fixture
def example(tmp_path, monkeypatch, run, result_folder, specimen, template, stack_file):
    """Lay out the page's files. Returns a function that runs its commands and one Python block."""
    monkeypatch.chdir(tmp_path)
    save_traced(dlbr.load_transform(result_folder.rename("RESULT")).to_specimen(specimen.points))
    shutil.copy(stack_file, "stack.tif")
    dlbr.write_volume(specimen.volume.select(0), "specimen.nrrd")
    dlbr.write_volume(template.volume, "template.nrrd")

    def follow(last_word, code=None):
        calls = [call for call in commands(PAGE) if call[-1] == last_word]
        assert all(run(*call)[0] == 0 for call in calls)
        names = {}
        if code:
            exec(next(block for block in blocks(PAGE, "python") if code in block), names)
        return names

    return follow


def likeness_to_registered(image):
    registered = dlbr.load_result("RESULT").registered.data[0]
    return np.corrcoef(np.ravel(image), registered.ravel())[0, 1]


def test_fiji_gets_a_calibrated_hyperstack(example, specimen, template):
    example("template")
    with tifffile.TiffFile("stack-in-template.tif") as file:
        header, (pixels, length) = file.imagej_metadata, file.pages[0].tags["XResolution"].value
        assert file.series[0].axes == "ZCYX"
        assert likeness_to_registered(file.asarray()[:, 0]) > 0.99
    z, _, x = template.volume.grid.spacing
    assert (header["spacing"], length / pixels) == pytest.approx((z, x), rel=1e-4)
    mapped = np.loadtxt("somata-in-template.csv", delimiter=",", skiprows=1, usecols=(2, 1, 0))
    assert np.abs(mapped - specimen.points).max() < 0.05


def test_bigwarps_pairs_follow_the_map(example, specimen):
    example(None, "bigwarp.csv")
    assert Path("bigwarp.csv").read_text().startswith('"Pt-0","true","')
    columns = (4, 3, 2, 7, 6, 5)
    pairs = np.loadtxt("bigwarp.csv", delimiter=",", quotechar='"', usecols=columns)
    moving, target = np.hsplit(pairs, 2)
    transform = dlbr.load_transform("RESULT")
    grids = transform.template_grid, transform.specimen_grid
    spline = RBFInterpolator(target, moving, kernel="thin_plate_spline")
    found = spline(grids[0].to_index(specimen.points) * grids[0].spacing)
    wanted = grids[1].to_index(transform.to_specimen(specimen.points)) * grids[1].spacing
    assert len(target) == 500 and np.linalg.norm(found - wanted, axis=1).mean() < 1.5


def test_navis_agrees(example, specimen):
    pytest.importorskip("navis", reason="the consumers extra is not installed")
    example("template")
    names = example("h5", "import navis")
    for name in ("mapped_by_dlbr", "mapped_by_navis"):
        assert np.abs(names[name].nodes[["z", "y", "x"]].to_numpy() - specimen.points).max() < 0.5


def test_simpleitk_agrees(example):
    names = example("itk", "import SimpleITK")
    wanted = dlbr.load_transform("RESULT").to_specimen([20, 40, 30])[::-1]
    assert names["in_specimen"] == pytest.approx(wanted, abs=0.01)
    assert likeness_to_registered(names["sitk"].GetArrayFromImage(names["registered"])) > 0.98


@pytest.mark.skipif(not shutil.which("antsApplyTransformsToPoints"), reason="ANTs is not on PATH")
def test_ants_agrees(example, specimen):
    example("ants")
    for line in re.findall(r"^ants.*", "".join(blocks(PAGE, "sh")), re.MULTILINE):
        subprocess.run(shlex.split(line), check=True)
    mapped = np.loadtxt("somata-by-ants.csv", delimiter=",", skiprows=1, usecols=(2, 1, 0))
    assert np.abs(mapped - specimen.points).max() < 0.5
    assert likeness_to_registered(dlbr.read_stack("registered.nrrd").data[0]) > 0.98


def test_the_python_example_on_regions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("regions.md", "python"), {})
    assert capsys.readouterr().out == "left lobe\n" and Path("drawn.csv").exists()


@pytest.mark.slow
def test_the_commands_on_regions(run, shared_data, tmp_path, monkeypatch):
    """A specimen of Larvalign is registered, and a neuron in its left mushroom body is found."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(larvalign, "fetch_larvalign", lambda _: shared_data / "larvalign-256")
    template = dlbr.load_template("larvalign")
    specimen = dlbr.make_specimen(template, "good", 3, voxel_size=(3, 2.5, 2.5))
    dlbr.write_volume(specimen.volume, "stack.tif")
    assert run("register", "stack.tif", "--out", "results")[0] == 0
    Path("results/stack").rename("RESULT")
    save_traced(specimen.truth.to_specimen([[116, 146, 293], [103, 162, 293], [84, 160, 299]]))
    grid = template.volume.grid
    dlbr.write_volume(dlbr.Volume(np.ones(grid.shape, np.uint8), grid), "clusters.tif")
    Path("clusters.csv").write_text(*blocks("regions.md", "csv"))
    for call in commands("regions.md"):
        assert run(*call)[0] == 0, call

    def column(path, name):
        return [row[name] for row in csv.DictReader(Path(path).read_text("utf-8").splitlines())]

    assert column("somata-in-template.csv", "dlbr_region") == ["CX L", "PED L", "PED L"]
    assert column("somata-by-cluster.csv", "dlbr_region") == ["DL"] * 3
    assert column("cable.csv", "region")[:2] == ["MB", "MB L"]
