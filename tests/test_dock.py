"""The plugin, driven in a real window."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import napari_dlbr as dlbr

pytest.importorskip("napari", reason="the napari extra is not installed")
pytest.importorskip("pytestqt", reason="pytest-qt is not installed")
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("there is no display: run under xvfb-run", allow_module_level=True)

import dask.array
from npe2 import PluginManifest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QApplication, QCheckBox, QFileDialog, QLabel, QWidget

from napari_dlbr.gui.models import opening
from napari_dlbr.gui.parts import open_dock
from napari_dlbr.gui.reader import get_reader
from napari_dlbr.io.summary import load_outcomes
from napari_dlbr.workflows.repair import raw_stack

DOCKS = ["Register", "Review", "Compare", "Train", "Benchmark"]


@pytest.fixture
def viewer(make_napari_viewer, npe2pm):
    npe2pm.register(PluginManifest.from_distribution("napari-dlbr"))
    return make_napari_viewer(show=True)


@pytest.fixture
def dock(viewer, template_folder):
    widget = open_dock(viewer, "Register")
    widget.form.template.value = template_folder
    return widget


def click(qtbot, dock, button):
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
    settle(qtbot, dock)


def settle(qtbot, dock):
    status = getattr(dock, "runner", None) or dock.command
    qtbot.waitUntil(lambda: not status.busy, timeout=180_000)
    if hasattr(dock, "view"):
        qtbot.waitUntil(lambda: not dock.view.adding, timeout=60_000)


def named(viewer, word):
    return [layer for layer in viewer.layers if word in layer.name]


def open_with_reader(viewer, path):
    for data, style, kind in get_reader(str(path))(str(path)):
        getattr(viewer, f"add_{kind}")(data, **style)


def test_the_manifest_is_found():
    contributions = PluginManifest.from_distribution("napari-dlbr").contributions
    assert [widget.display_name for widget in contributions.widgets] == DOCKS


def test_a_file_is_registered_shown_and_saved(
    qtbot, viewer, dock, stack_file, specimen, template, tmp_path, monkeypatch
):
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(stack_file), ""))
    click(qtbot, dock, dock.file)
    assert [layer.visible for layer in viewer.layers] == [True, True] and dock.stack.count() == 1
    assert dock.form.voxel_size.value == "4.5 3.5 4"
    click(qtbot, dock, dock.run)
    assert specimen.errors(dock.result.transform).mean() < 4
    assert len(named(viewer, "moved")) == 2
    for layer in named(viewer, "template") + named(viewer, "moved"):
        assert np.allclose(layer.data_to_world((3, 4, 5)), template.volume.grid.to_world((3, 4, 5)))
    assert dock.scores.status.text().startswith("OK")
    assert dock.scores.heading.text() == "brain: default method"

    table = dock.scores.table
    name = table.topLevelItem(2).text(1)
    place = table.visualItemRect(table.topLevelItem(2)).center()
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=place)
    point = template.landmarks.points[template.landmarks.names.index(name)]
    assert np.allclose(viewer.scene.camera.center[1:], point[1:], atol=0.01)
    assert abs(viewer.dims.point[0] - point[0]) < 4
    named(viewer, "landmarks")[0].selected_data = {7}
    assert table.selectedItems()[0].text(1) == template.landmarks.names[7]

    count = len(viewer.layers)
    click(qtbot, dock, dock.run)
    assert len(viewer.layers) == count and dock.scores.isVisible()

    names = ("saved", "scores.csv", "itk.h5", "ants", "navis.h5", "chart.png")
    for action, name in zip(dock.outputs.menu.actions(), names, strict=True):
        answer = str(tmp_path / name), ""
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, answer=answer, **__: answer)
        action.trigger()
        settle(qtbot, dock)
        assert (tmp_path / name).exists(), dock.runner.message.text()
    assert dlbr.load_result(tmp_path / "saved").report.metrics == dock.result.report.metrics
    assert raw_stack(tmp_path / "saved").data.shape == specimen.volume.data.shape
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 31

    viewer.add_image(np.zeros((9, 9, 9)), name="another")
    assert dock.stack.currentText() == "another" and not dock.scores.isVisible()


def test_the_pose_comes_first_and_layers_go_both_ways(qtbot, viewer, dock, specimen, template):
    """The stack is shown in pixels, and so are the points and labels that are drawn on it."""
    grid, arrivals = specimen.volume.grid, []
    viewer.add_image(specimen.volume.data[0], name="raw")
    clicked = grid.to_index(specimen.truth.to_specimen(specimen.points[:50]))
    viewer.add_points(clicked, name="somata", features={"id": np.arange(50)})
    viewer.add_labels(7 * (specimen.volume.data[0] > 60), name="drawn")
    viewer.layers.events.inserted.connect(
        lambda e: arrivals.append((e.value.name, dock.runner.busy))
    )
    dock.form.voxel_size.value = "4.5 3.5 4"
    click(qtbot, dock, dock.run)
    assert dict(arrivals)["pre-aligned · raw"] and not dict(arrivals)["moved: raw · raw"]
    assert abs(np.median(named(viewer, "Jacobian")[0].data) - 1) < 0.2

    def send(name, button):
        dock.outputs.layer.setCurrentText(name)
        click(qtbot, dock, button)
        return viewer.layers[-1]

    there = send("somata", dock.outputs.to_template)
    assert np.linalg.norm(there.data - specimen.points[:50], axis=1).mean() < 3
    assert list(there.features["id"]) == list(range(50))
    assert np.allclose(send(there.name, dock.outputs.to_specimen).data, clicked, atol=0.05)
    labels = send("drawn", dock.outputs.to_template)
    assert set(np.unique(labels.data)) == {0, 7} and labels.data.shape == template.volume.grid.shape
    assert (send("raw", dock.outputs.to_template).data == dock.result.registered.data[0]).all()
    back = send("moved: raw · raw", dock.outputs.to_specimen)
    assert back.data.shape == grid.shape and np.allclose(back.scale, 1)


def test_closing_the_dock_during_a_run_is_safe(qtbot, viewer, dock, stack_file):
    from napari.qt.threading import WorkerBase

    dock.choose(stack_file)
    qtbot.mouseClick(dock.run, Qt.MouseButton.LeftButton)
    viewer.window.remove_dock_widget(dock)
    dock.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    WorkerBase.await_workers(60_000)
    qtbot.wait(100)
    assert not named(viewer, "moved")


def test_a_folder_is_registered_reviewed_and_averaged(
    qtbot, viewer, dock, data_set, tmp_path, monkeypatch
):
    answers = iter((data_set, tmp_path))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(next(answers)))
    dock.folder.click()
    dock.run.click()
    review = open_dock(viewer, "Review")
    qtbot.waitUntil(lambda: len(review.model.rows) == 3 and not dock.runner.busy, timeout=180_000)
    review.go_to(0)
    qtbot.waitUntil(
        lambda: not review.runner.busy and review.model.loaded is not None, timeout=60_000
    )
    worst = review.model.current.result
    assert worst == load_outcomes(tmp_path)[0].result

    viewer.window._qt_window.activateWindow()
    review.reason.setText("torn lobe")
    review.brains.setFocus()
    qtbot.waitUntil(review.brains.hasFocus)
    qtbot.keyClick(review.brains, "r")
    qtbot.waitUntil(lambda: review.model.index == 1 and not review.runner.busy, timeout=60_000)
    assert dlbr.load_report(tmp_path / worst).review.reason == "torn lobe"
    assert "rejected,torn lobe" in (tmp_path / "summary.csv").read_text()
    qtbot.keyClick(review.brains, Qt.Key.Key_Down)
    settle(qtbot, review)
    assert review.model.loaded.brain.report.provenance.input.path == review.model.current.input
    click(qtbot, review, review.mean)
    groups = sorted(row.group for row in review.model.rows if row.result != worst)
    assert [layer.name for layer in viewer.layers] == [f"mean: neuropil · {g}" for g in groups]
    assert viewer.layers[0].contrast_limits == viewer.layers[1].contrast_limits
    assert f"{worst} is left out" in review.runner.message.text()


def test_a_brain_is_repaired_compared_and_restored(
    qtbot, viewer, result_folder, specimen, template
):
    review = open_dock(viewer, "Review")
    review.open_batch(result_folder)
    qtbot.waitUntil(lambda: review.model.loaded is not None, timeout=60_000)
    settle(qtbot, review)
    original = review.model.loaded.brain.transform.field.vectors
    click(qtbot, review, review.place)
    pairs, points = viewer.layers["pairs"], template.landmarks.points[-2:]
    partners = specimen.truth.to_specimen(points)
    for point, index in zip(points, specimen.volume.grid.to_index(partners), strict=True):
        pairs.add(pairs.world_to_data(point))
        click(qtbot, review, review.refit)
        assert "Click each place once on both" in review.runner.message.text()
        pairs.add(pairs.world_to_data(viewer.layers["specimen"].data_to_world(index)))
    assert list(viewer.layers["pairs"].text.values) == ["A", "A", "B", "B"]
    click(qtbot, review, review.refit)
    (edit,) = dlbr.load_report(result_folder).provenance.edits
    assert np.allclose(edit.specimen_points, partners[:, ::-1], atol=0.01)
    review.before.setChecked(True)
    assert named(viewer, "before the repair")[0].visible
    assert not named(viewer, "moved: neuropil")[0].visible
    click(qtbot, review, review.undo)
    assert (dlbr.load_transform(result_folder).field.vectors == original).all()
    assert not review.undo.isEnabled() and len(list((result_folder / "earlier").iterdir())) == 2


def test_training_is_planned_stopped_resumed_and_handed_over(
    qtbot, viewer, data_set, template_folder, tmp_path
):
    train = open_dock(viewer, "Train")
    train.data.value, train.out.value = data_set, tmp_path / "my run"
    train.stacks.template.value, train.form.steps.value = template_folder, "5000"
    train.more.grid.value, train.more.validate_every.value = "16 48 32", "2"
    assert f"'--out={tmp_path / 'my run'}'" in train.line.toPlainText() or sys.platform == "win32"
    train.start.click()
    qtbot.waitUntil(lambda: len(train.curves.curves) > 1, timeout=180_000)
    assert "GB" in train.plan.text()
    click(qtbot, train, train.command.cancel)
    assert train.start.text() == "Resume" and "Stopped" in train.command.message.text()
    train.form.steps.value = str(steps := int(train.curves.curves["Loss"][-1, 0]) + 6)
    click(qtbot, train, train.start)
    assert train.curves.curves["Loss"][:, 0].tolist() == list(range(1, steps + 1))
    assert not train.curves.grab().isNull()
    assert train.comparison.topLevelItemCount() == 3 and "their start" in train.verdict.text()
    train.use.click()
    register = open_dock(viewer, "Register")
    settle(qtbot, register)
    assert register.methods.method == "dlbr" and register.form.weights.visible
    assert register.form.weights.value == tmp_path / "my run/model.safetensors"
    register.methods.setCurrentIndex(register.methods.findData("default"))
    assert "weights" not in register.form.values()


def test_a_benchmark_runs_and_opens_its_report(
    qtbot, viewer, data_set, template_folder, tmp_path, monkeypatch
):
    opened, dock = [], open_dock(viewer, "Benchmark")
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.fileName()))
    dock.data.value, dock.out.value = data_set / "good", tmp_path
    dock.form.prealign.value, dock.more.grid.value = "pose", "16 48 32"
    for name in ("default", "dlbr"):
        dock.items[name].setCheckState(Qt.CheckState.Unchecked)
    dock.form.template.value = tmp_path / "nowhere"
    click(qtbot, dock, dock.start)
    assert "no template" in dock.command.message.text()
    dock.more.grid.value = "16 48"
    click(qtbot, dock, dock.start)
    assert dock.command.message.text().startswith("“Grid” cannot be")
    dock.more.grid.value = "16 48 32"
    dock.form.template.value = template_folder
    click(qtbot, dock, dock.start)
    assert opened == ["report.html"] and "2 cases, 0 of them" in dock.command.message.text()


def test_a_large_stack_opens_lazily(viewer, stack_file, specimen, monkeypatch):
    monkeypatch.setattr(opening, "LARGE_VOXELS", 0)
    viewer.open(stack_file, plugin="napari-dlbr")
    for layer, channel in zip(viewer.layers, specimen.volume.data, strict=True):
        assert isinstance(layer.data, dask.array.Array)
        assert (np.asarray(layer.data[17]) == channel[17]).all()
        assert np.allclose(layer.scale, specimen.volume.grid.spacing)


def test_a_lazy_pyramid_in_nanometres_may_be_deleted_during_the_run(qtbot, viewer, dock, specimen):
    data, shift = dask.array.from_array(specimen.volume.data[0]), np.array([5.0, -70.0, 20.0])
    layer = viewer.add_image(
        [data, data[:, ::2, ::2]],
        multiscale=True,
        scale=np.multiply(specimen.volume.grid.spacing, 1000),
        translate=1000 * shift,
        units=("nm",) * 3,
    )
    qtbot.mouseClick(dock.run, Qt.MouseButton.LeftButton)
    viewer.layers.remove(layer)
    qtbot.waitUntil(lambda: not dock.runner.busy, timeout=120_000)
    landed = dock.result.transform.to_specimen(specimen.points) - shift
    assert np.linalg.norm(landed - specimen.truth.to_specimen(specimen.points), axis=1).mean() < 4


def test_problems_are_messages_and_the_dock_stays_usable(
    qtbot, viewer, dock, specimen, monkeypatch
):
    viewer.add_image(specimen.volume.data[0])
    click(qtbot, dock, dock.run)
    assert "Enter the voxel size" in dock.runner.message.text()
    dock.form.voxel_size.value = "4,5 3,5 4"
    dock.more.device.value = "cuda:99"
    click(qtbot, dock, dock.run)
    assert "no device" in dock.runner.message.text()
    dock.more.device.value = "cpu"

    qtbot.mouseClick(dock.run, Qt.MouseButton.LeftButton)
    click(qtbot, dock, dock.runner.cancel)
    assert dock.runner.message.text() == "Cancelled."

    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr(dlbr.Registrar, "register", exhaust)
    click(qtbot, dock, dock.run)
    assert "memory" in dock.runner.message.text()
    assert dock.run.isEnabled() and dock.result is None


def test_a_result_folder_opens_with_the_fixed_layers(viewer, result_folder, template):
    open_with_reader(viewer, result_folder)
    assert "template" in viewer.layers[0].name
    counts = [len(named(viewer, word)) for word in ("moved", "deformation", "ellipsoids")]
    assert counts == [2, 1, 1]
    (marks,) = named(viewer, "landmarks")
    assert {"name", "local_nmi"} <= set(marks.features)
    points = [marks.data_to_world(point) for point in marks.data]
    assert np.allclose(points, template.landmarks.points, atol=0.01)
    assert viewer.canvas.overlays.scale_bar.visible

    viewer.open(shutil.copytree(result_folder, result_folder.parent / "twin"), plugin="napari-dlbr")
    assert len(named(viewer, "template")) == 1 and len(named(viewer, "· twin")) == 9
    reporters = named(viewer, "moved: reporter")
    assert all(layer.visible for layer in reporters)
    assert len({layer.colormap.name for layer in reporters}) == 2


def test_a_dock_that_another_opened_is_the_one_in_the_menu(viewer):
    """The menu names a dock after the plugin's display name."""
    open_dock(viewer, "Register")
    manifest = PluginManifest.from_distribution("napari-dlbr")
    assert f"Register ({manifest.display_name})" in viewer.window.dock_widgets


def test_every_box_has_a_name_and_no_dock_mentions_a_flag(viewer):
    for name in DOCKS:
        dock = open_dock(viewer, name)
        texts = [widget.toolTip() for widget in dock.findChildren(QWidget)]
        texts += [label.text() for label in dock.findChildren(QLabel)]
        assert all(box.text() for box in dock.findChildren(QCheckBox))
        assert [text for text in texts if re.search(r"--[a-z]|`", text)] == []


def test_the_reader_leaves_other_files_alone(tmp_path):
    (tmp_path / "notes.tif").write_text("no image")
    assert get_reader(str(tmp_path / "notes.tif")) is None
    assert get_reader(str(tmp_path)) is None
    tifffile.imwrite(tmp_path / "photo.tif", np.zeros((40, 50, 3), np.uint8))
    assert get_reader(str(tmp_path / "photo.tif")) is None


def test_opening_the_docks_does_not_import_torch():
    code = (
        "import sys, napari; viewer = napari.Viewer(show=False);"
        f"[viewer.window.add_plugin_dock_widget('napari-dlbr', name) for name in {DOCKS}];"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_training_from_the_console_of_an_open_viewer_does_not_crash_it():
    code = (
        "import napari; napari.Viewer().screenshot(); import napari_dlbr as dlbr;"
        "from napari_dlbr.networks.registry import build_network;"
        "from napari_dlbr.study.training.optimisers import Optimiser;"
        "Optimiser(build_network(dlbr.Recipe()), dlbr.Recipe())"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
