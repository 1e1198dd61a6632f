"""What the docks decide, tested without Qt or a display."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr.io.summary import Outcome

pytest.importorskip("napari", reason="the napari extra is not installed")

from napari.components import ViewerModel
from napari.layers import Image

from napari_dlbr.core.methods import METHODS
from napari_dlbr.core.progress import silent
from napari_dlbr.gui.layers.images import matched_limits
from napari_dlbr.gui.layers.result import Brain, result_layers, template_layer
from napari_dlbr.gui.models import scores
from napari_dlbr.gui.models.commands import StudyCommand
from napari_dlbr.gui.models.forms import changed_values
from napari_dlbr.gui.models.methods import method_entries
from napari_dlbr.gui.models.registration import KeptRegistrar, Registration
from napari_dlbr.gui.models.review import Review
from napari_dlbr.gui.models.scene import Scene


@pytest.mark.parametrize("text", ["2 0.5 0.5", "2,0.5,0.5", "2, 0.5, 0.5", "2 × 0,5 × 0,5"])
def test_a_voxel_size_may_be_typed_in_any_usual_way(text):
    values = changed_values(dlbr.Settings, {"voxel_size": text, "method": "default", "series": ""})
    assert list(values) == ["voxel_size"]
    assert dlbr.Settings.checked(values).voxel_size == (2, 0.5, 0.5)


def test_a_layer_in_pixels_needs_a_voxel_size_and_a_rounded_one_is_not_passed_on():
    layers = [Image(np.zeros((8, 9, 10)))]
    model = Registration(layers)
    with pytest.raises(dlbr.UsageError, match="Enter the voxel size"):
        model.prepare({})
    layers[0].scale, layers[0].units = (2, 1 / 3, 1 / 3), ("um",) * 3
    source, settings = model.prepare({"voxel_size": ["2", "0.333333", "0.333333"]})
    assert settings.voxel_size is None and source.voxel_size[1] == pytest.approx(1 / 3, abs=1e-9)


def test_review_stays_on_its_brain_when_a_worse_one_arrives():
    first, worse = Outcome("a.tif", "ok", "", "a"), Outcome("b.tif", "failed", "It is empty.")
    review = Review()
    review.update([first])
    review.update([worse, first])
    assert review.current == first and review.tally() == "1 failed, 1 ok"
    assert [name for name, possible in review.possible().items() if possible] == ["mean"]


def show(scene, brain):
    for step in scene.replace(result_layers(brain)):
        step()


@pytest.fixture
def brain(result_folder):
    return Brain.load(result_folder)


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.fixture
def scene(viewer, brain):
    scene = Scene(viewer)
    show(scene, brain)
    return scene


@pytest.mark.parametrize(
    ("shape", "spatial", "channels"),
    [
        ((1, 12, 13, 14), (1, 2, 3), 1),
        ((2, 12, 13, 14), (1, 2, 3), 2),
        ((12, 3, 13, 14), (0, 2, 3), 3),
        ((12, 13, 14, 2), (0, 1, 2), 2),
        ((1, 2, 12, 13, 14), (2, 3, 4), 2),
    ],
)
def test_a_layer_may_have_single_axes_and_one_of_channels(shape, spatial, channels):
    data, scale = np.random.default_rng(0).random(shape), np.ones(len(shape))
    scale[list(spatial)] = 3, 2, 0.5
    units = ["um" if axis in spatial else "pixel" for axis in range(len(shape))]
    volume = (
        Registration([Image(data, scale=scale, units=units)])
        .prepare({"voxel_size": ["3", "2", "0.5"]})[0]
        .read()
    )
    assert volume.grid == dlbr.Grid((12, 13, 14), (3, 2, 0.5))
    expected = np.moveaxis(data, spatial, (-3, -2, -1)).reshape(channels, 12, 13, 14)
    assert (volume.data == expected).all()


def test_channels_that_napari_split_are_one_stack_and_two_brains_are_not(viewer):
    both = np.zeros((2, 12, 13, 14))
    viewer.add_image(both, channel_axis=0)
    assert len(Registration(viewer.layers).source.channels) == 2
    assert len(Registration([Image(both[0]), Image(both[1])]).choices) == 2


@pytest.mark.parametrize(
    "layer",
    [
        {"data": np.zeros((20, 12, 13, 14))},
        {"data": np.zeros((3, 12, 13, 14)), "axis_labels": "tzyx"},
        {"data": np.zeros((1, 13, 14))},
    ],
)
def test_a_layer_whose_axes_are_unclear_is_refused(layer):
    with pytest.raises(dlbr.UsageError, match="its shape is"):
        Registration([Image(**layer)]).prepare({"voxel_size": ["1", "1", "1"]})


def test_methods_that_cannot_run_say_why(monkeypatch):
    monkeypatch.setenv("PATH", "")
    entries = {entry.name: entry for entry in method_entries(["rdp"]) if entry.name}
    assert list(entries) == list(METHODS)
    assert all(entries[name].usable for name in ("default", "dlbr", "rdp", "identity"))
    for name, lacking in (("voxelmorph", "weights"), ("niftyreg-f3d", "reg_f3d")):
        assert not entries[name].usable and f"needs {lacking}" in entries[name].label


def test_a_registrar_is_kept_until_a_setting_or_a_file_changes(template_folder, tmp_path):
    folder, kept = shutil.copytree(template_folder, tmp_path / "template"), KeptRegistrar()
    first = kept.get(dlbr.Settings(template=str(folder)), silent)
    assert kept.get(dlbr.Settings(template=str(folder)), silent) is first
    other = kept.get(dlbr.Settings(template=str(folder), refine=False), silent)
    assert other is not first and other.template is first.template
    (folder / "landmarks.csv").write_text("name,x,y,z\nonly,200,200,60\n")
    assert kept.get(other.settings, silent).template.landmarks.names == ("only",)


def test_the_slider_has_one_step_for_each_slice_and_each_shows_the_field(viewer, scene, template):
    grid = template.volume.grid
    assert viewer.dims.nsteps[0] == grid.shape[0]
    assert viewer.dims.range[0].start == pytest.approx(grid.origin[0])
    for role in ("deformation", "warped grid"):
        assert set(scene.layer(role).data[:, 0, 0].round()) == set(range(grid.shape[0]))
    marks = scene.layer("landmarks")
    for z in (0, grid.shape[0] - 1):
        viewer.dims.set_current_step(0, z)
        assert len(marks._view_data) == len(marks.text.values) == 30
        assert (
            marks.get_value((viewer.dims.point[0], *template.landmarks.points[14, 1:]), world=True)
            == 14
        )


def test_arrows_are_the_field_in_micrometres(scene, brain):
    layer = scene.layer("deformation")
    middle = layer.data[layer.data[:, 0, 0] == 14]
    starts = middle[:, 0] * layer.scale + layer.translate
    assert np.allclose(middle[:, 1] * layer.scale, brain.transform.field.at(starts), atol=1e-3)


def test_the_estimated_error_lies_where_the_result_has_it(scene, brain):
    grid = brain.error.grid
    ramp = dlbr.Volume((grid.points() @ [0.01, 0.02, 0.03]).astype(np.float32), grid)
    show(scene, replace(brain, error=ramp))
    layer = scene.layer("estimated error (µm)")
    inside = np.argwhere(layer.data > 0)
    expected = (inside * layer.scale + layer.translate) @ [0.01, 0.02, 0.03]
    assert len(inside) > 1000 and np.allclose(layer.data[*inside.T], expected, atol=0.05)
    assert f"{brain.report.error_um:.1f} µm" in scores.facts(brain.report)


def test_ellipsoids_are_outlines_in_2d_and_surfaces_in_3d(viewer, scene, brain, template):
    layer, marks = scene.layer("ellipsoids"), scene.layer("landmarks")
    viewer.dims.set_current_step(0, 9)

    def distances_from_first():
        vertices, _, values = layer.data
        own = vertices[values == brain.report.landmarks[0].local_nmi] * layer.scale
        offsets = own + layer.translate - template.landmarks.points[0]
        return np.linalg.norm(offsets / brain.report.landmark_radii_um_zyx, axis=1)

    assert np.allclose(distances_from_first(), 1, atol=0.04)
    assert (np.ptp(layer.vertices[layer.faces, 0], axis=1) == 0).all()
    viewer.dims.ndisplay = 3
    assert np.allclose(distances_from_first(), 1)
    assert np.median(layer.vertex_colors[:, 3]) < 0.1 and layer.vertex_colors[:, 3].max() > 0.6
    assert np.allclose(marks.data * marks.scale, template.landmarks.points, atol=0.01)
    viewer.dims.ndisplay = 2
    assert viewer.dims.current_step[0] == 9


def test_a_good_fit_is_white_whatever_the_detectors_offset_and_gain(template):
    fixed = template.volume
    data = fixed.data[0].astype(np.uint16) * 7 + 1000
    data[:, :10] = 0  # not scanned
    ((low, high),) = matched_limits(dlbr.Volume(data, fixed.grid), 0, fixed)
    limits = template_layer(fixed, "", "")[1]["contrast_limits"]
    assert np.allclose((low, high), np.multiply(limits, 7) + 1000, rtol=0.01)


@pytest.mark.parametrize("dtype", [None, np.float32], ids=["same layers", "new layers"])
def test_the_next_brain_keeps_the_users_view(viewer, scene, brain, dtype):
    reporter = next(layer for layer in viewer.layers if "reporter" in layer.name)
    reporter.contrast_limits, scene.layer("ellipsoids").visible = (3, 77), False
    viewer.dims.set_current_step(0, 5)
    viewer.scene.camera.zoom = 9
    moved = replace(
        brain.moved, data=(brain.moved.data // 2).astype(dtype or brain.moved.data.dtype)
    )
    show(scene, replace(brain, name="next", moved=moved))
    reporter = viewer.layers["moved: reporter · next"]
    assert (reporter.data == moved.data[1]).all() and reporter.contrast_limits == [3, 77]
    assert not scene.layer("ellipsoids").visible
    assert viewer.dims.current_step[0] == 5 and viewer.scene.camera.zoom == 9


@pytest.mark.parametrize("unseen", [4, 30])
def test_landmarks_that_were_not_imaged_have_no_score_and_no_ellipsoid(scene, brain, unseen):
    marks, blank = list(brain.report.landmarks), {"local_nmi": None, "local_mse": None}
    marks[:unseen] = [mark.model_copy(update=blank) for mark in marks[:unseen]]
    report = brain.report.model_copy(update={"landmarks": marks})
    show(scene, replace(brain, report=report))
    assert len(set(scene.layer("ellipsoids").vertex_values)) == 30 - unseen
    assert f"{unseen} of the 30 landmarks were not imaged" in scores.facts(report)
    assert [row[3] for row in scores.table_rows(report)[-unseen:]] == [None] * unseen


def test_entries_become_a_command():
    values = {"grid": ["16", "48", "32"], "augment": False, "self_taught": True, "steps": "5"}
    assert " ".join(StudyCommand("train", "raw", "", values).arguments) == (
        "train raw --out=DIR --grid 16 48 32 --no-augment --self-taught --steps=5"
    )


def test_the_models_do_not_import_qt():
    code = (
        "import importlib, pkgutil, sys; from napari_dlbr.gui import models\n"
        "for module in pkgutil.iter_modules(models.__path__, models.__name__ + '.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert 'qtpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
