"""Each toolkit's answer, converted to our transform, against a known map."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import napari_dlbr as dlbr
from napari_dlbr.core.methods import METHODS, NETWORK_NAMES
from napari_dlbr.stages.deform.baselines import run_baseline

QUICK = ("sitk-rigid", "sitk-affine", "demons", "ants-syn", "niftyreg-f3d")


@pytest.mark.parametrize(
    "method",
    [
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow)
        for name in METHODS
        if name not in (*NETWORK_NAMES, "identity")
    ],
)
def test_a_toolkit_finds_a_known_map_on_a_turned_grid(template, method):
    if problem := METHODS[method].missing():
        pytest.skip(problem)
    image = np.pad(template.volume.data[0] / np.float32(255), ((6, 6), (0, 0), (0, 0)))
    turned = [[0, 0, 1], [0, -1, 0], [1, 0, 0]]
    grid = dlbr.Grid(image.shape, (9, 21, 16), (100, -70, 5), turned)
    index = np.indices(image.shape) + np.reshape([1.0, -2, 1.5], (3, 1, 1, 1))
    index[2] += np.sin(index[1] / 12)
    fixed, moving = (dlbr.Volume(x, grid) for x in (image, map_coordinates(image, index, order=1)))

    found = grid.to_index(run_baseline(method, moving, fixed).to_specimen(grid.points()))
    # Where the map lands, the moving image shows the template's voxel `index`.
    shown = [map_coordinates(axis, np.moveaxis(found, -1, 0), order=1) for axis in index]
    start = np.indices(image.shape)
    before, after = (np.linalg.norm(x - start, axis=0)[image > 0.2].mean() for x in (index, shown))
    assert after < 0.6 * before


def test_a_baseline_registers_a_raw_stack(specimen, template):
    settings = dlbr.Settings(method="demons", prealign="pose", grid=(24, 72, 48))
    result = dlbr.register(specimen.volume, template, settings)
    affine = dlbr.register(specimen.volume, template, dlbr.Settings(affine_only=True))
    assert result.report.metrics.ncc > affine.report.metrics.ncc
    assert specimen.errors(result.transform).mean() < 10


def test_a_missing_toolkit_is_named_with_its_remedy(run, stack_file, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    options = ("--template", "stand-in", "--method", "niftyreg-f3d")
    status, _, err = run("register", stack_file, "--out", tmp_path / "out", *options)
    assert status == 2 and "conda-forge niftyreg" in err and not (tmp_path / "out").exists()
