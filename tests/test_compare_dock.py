"""The Compare dock, driven in a real window."""

import os
import sys

import pytest
from known_cohorts import GRID, REGIONS, known_batch

import napari_dlbr as dlbr

pytest.importorskip("napari", reason="the napari extra is not installed")
pytest.importorskip("pytestqt", reason="pytest-qt is not installed")
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("there is no display: run under xvfb-run", allow_module_level=True)

import numpy as np
from npe2 import PluginManifest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog

from napari_dlbr.analysis.dots import dots_of
from napari_dlbr.gui.geometry import placement
from napari_dlbr.gui.parts import open_dock

LEFT = Qt.MouseButton.LeftButton


def click(qtbot, dock, button):
    qtbot.mouseClick(button, LEFT)
    qtbot.waitUntil(lambda: not dock.runner.busy, timeout=120_000)


def on_canvas(viewer, point):
    """The canvas, and the pixel at which it shows a point of the current slice."""
    canvas, camera = viewer.window._qt_viewer.canvas.native, viewer.scene.camera
    down, across = (np.array(point[1:]) - camera.center[1:]) * camera.zoom
    return canvas, QPoint(round(canvas.width() / 2 + across), round(canvas.height() / 2 + down))


def test_groups_are_compared_and_a_dot_leads_to_its_brain(
    qtbot, make_napari_viewer, npe2pm, tmp_path, monkeypatch
):
    npe2pm.register(PluginManifest.from_distribution("napari-dlbr"))
    viewer = make_napari_viewer(show=True)
    batch = known_batch(tmp_path, {"control": {}, "mutant": {"factors": {"front L": 2}}}, 5)
    dock = open_dock(viewer, "Compare")
    assert not dock.run.isEnabled()
    dock.batch.value = batch
    assert dock.tally.text() == "Groups: control (5), mutant (5)."
    click(qtbot, dock, dock.run)
    assert "has no regions" in dock.runner.message.text()

    viewer.add_labels(REGIONS.labels.data[0], name="drawn", **placement(GRID))
    dock.labels.setCurrentIndex(1)
    for number in range(5):
        dock.brains.topLevelItem(number).setText(1, "<b>wt")
    dock.form.control.value = "<b>wt"
    dlbr.review_result(batch / "brain-01", "rejected", "torn")
    click(qtbot, dock, dock.run)
    assert dock.tally.text() == "Groups: <b>wt (4), mutant (5). Left out: 1."
    assert dock.finding.text().startswith("In region 11, GFP is ")
    assert dock.regions.currentItem().text(0) == "11" and dock.labels.count() == 2
    means = [layer for layer in viewer.layers if "mean GFP" in layer.name]
    assert len(means) == 2 and means[0].contrast_limits == means[1].contrast_limits

    canvas, pixel = on_canvas(viewer, GRID.to_world((10, 28, 11)))
    qtbot.mouseMove(canvas, pixel)
    qtbot.waitUntil(lambda: dock.pointer.text() == "region 22")
    qtbot.mouseClick(canvas, LEFT, pos=pixel)
    assert dock.regions.currentItem().text(0) == "22"
    axes = dock.plot.figure.axes[0]
    assert axes.get_title() == "22"

    opened = []
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "out"), ""))
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    click(qtbot, dock, dock.save)
    assert opened and (tmp_path / "out" / "panels" / "means.svg").exists()

    dots = dots_of(dock.comparison, "intensity", 3)[1]
    x, y = axes.transData.transform((dots.places[2], dots.values[2]))
    ratio = dock.plot.device_pixel_ratio
    qtbot.mouseClick(
        dock.plot, LEFT, pos=QPoint(round(x / ratio), round(dock.plot.height() - y / ratio))
    )
    review, wanted = open_dock(viewer, "Review"), dock.comparison.cohort.brains[dots.rows[2]].name
    qtbot.waitUntil(lambda: any(wanted in x.name for x in viewer.layers), timeout=60_000)
    qtbot.waitUntil(lambda: not review.runner.busy and not review.view.adding, timeout=60_000)
    assert not means[0].visible
