"""The Register and Review docks on native stacks. Run it under `xvfb-run`, or on a screen."""

import gc
import os
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import napari
import numpy as np
import psutil
from common import native_stack, native_template, print_table, run_parts, seconds, small_stack
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QFileDialog

import napari_dlbr as dlbr
from napari_dlbr.gui.parts import open_dock


def spin_until(done: Callable[[], bool]) -> np.ndarray:
    """Run the event loop, and return the gaps between the ticks of a 10 ms timer."""
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]

    def tick() -> None:
        ticks.append(time.perf_counter())
        if done():
            loop.quit()

    timer.timeout.connect(tick)
    timer.start(10)
    loop.exec()
    return np.diff(ticks)


def dock_times(stack: Path, template: Path, home: Path, points: int) -> dict[str, float]:
    """From each button to its last layer or file. `home` holds a batch with the stack's result."""
    viewer, times = napari.Viewer(), {}
    dock = open_dock(viewer, "Register")

    def timed(press: Callable[[], object]) -> float:
        def done() -> bool:
            return not dock.runner.busy and not dock.view.adding

        return seconds(lambda: (press(), spin_until(done)))

    def send(name: str, layer: str, press: Callable[[], object]) -> None:
        dock.outputs.layer.setCurrentText(layer)
        count, times[name] = len(viewer.layers), timed(press)
        assert len(viewer.layers) > count, dock.runner.message.text()

    raw = viewer.open(stack, plugin="napari-dlbr")[0]
    dock.form.template.value = template
    times["register"] = timed(dock.run.click)
    grid, moved = dock.result.transform.specimen_grid, dock.view.scene.layer("reference")
    send("apply, to template", raw.name, dock.outputs.to_template.click)
    send("apply, to specimen", moved.name, dock.outputs.to_specimen.click)
    places = grid.to_world(np.random.default_rng(0).random((points, 3)) * grid.shape - 0.5)
    layer = viewer.add_points(places, name="somata", units=raw.units, visible=False)
    send("points", layer.name, dock.outputs.to_template.click)
    for kind, action in zip(("itk", "ants", "h5"), dock.outputs.menu.actions()[2:], strict=False):
        file = home / (kind if kind == "ants" else f"{kind}.h5")
        with patch.object(QFileDialog, "getSaveFileName", return_value=(str(file), "")):
            times[f"export, {kind}"] = timed(action.trigger)
        assert file.exists(), dock.runner.message.text()

    viewer.layers.clear()
    dock = open_dock(viewer, "Review")
    dock.open_batch(home / "cohort")
    spin_until(lambda: dock.model.loaded is not None)
    timed(lambda: None)
    timed(dock.place.click)
    brain, pairs = dock.model.loaded.brain, dock.view.scene.layer("pairs")
    fixed = np.array([(m.z, m.y, m.x) for m in brain.report.landmarks[-2:]])
    partners = dock.model.pairing.shown.to_world(grid.to_index(brain.transform.to_specimen(fixed)))
    pairs.data = np.vstack([fixed, partners]) / pairs.scale
    times["repair"] = timed(dock.refit.click)
    edits = dock.model.loaded.brain.report.provenance.edits
    assert len(edits) > len(brain.report.provenance.edits), dock.runner.message.text()
    times["average"] = timed(dock.mean.click)
    dock.open_batch(home / "listed")
    spin_until(lambda: dock.model.loaded is not None)
    timed(lambda: None)
    times["review, with the summary"] = timed(dock.accept.click)
    viewer.close()
    return times


def native(args: Namespace) -> None:
    stack, template = native_stack(args), native_template(args)
    settings = dlbr.Settings(template=str(template), device=args.device)
    api = seconds(lambda: dlbr.register(stack, None, settings), 2)
    viewer = napari.Viewer()
    dock = open_dock(viewer, "Register")
    opening = seconds(lambda: viewer.open(stack, plugin="napari-dlbr"))
    dock.form.template.value, dock.more.device.value = template, args.device
    spin_until(lambda: True)

    def shows(role: str) -> bool:
        return dock.view.scene.layer(role) is not None

    dock.run.click()
    to_pose = spin_until(lambda: shows("pre-aligned"))
    to_overlay = spin_until(lambda: shows("reference"))
    to_last = spin_until(lambda: not dock.view.adding)
    gaps = np.concatenate([to_pose, to_overlay, to_last])
    cancels = []
    for wait in np.linspace(0.2, 0.9 * api, 6):
        dock.run.click()
        deadline = time.perf_counter() + wait
        spin_until(lambda until=deadline: time.perf_counter() > until)
        dock.runner.cancel.click()
        cancels.append(spin_until(lambda: not dock.runner.busy).sum())
    rows = [
        ("Opening the stack, lazily", opening),
        ("`register`, from Python", api),
        ("From the button to the coarse overlay", to_pose.sum()),
        ("From the button to the final overlay", to_pose.sum() + to_overlay.sum()),
        ("From the button to the last layer", gaps.sum()),
        ("Longest stall", gaps.max()),
        ("Slowest of six cancels", max(cancels)),
    ]
    print_table(["What", "Seconds"], rows)
    viewer.close()


def stepping(args: Namespace) -> None:
    """From a key in Review to the next native brain, after a second's look or at once."""
    with tempfile.TemporaryDirectory() as scratch:
        batch, settings = Path(scratch), dlbr.Settings(template=str(native_template(args)))
        (first,) = dlbr.register_batch([native_stack(args)], batch, settings)
        for number in range(8):
            shutil.copytree(batch / first.result, batch / f"copy {number}", copy_function=os.link)
        viewer = napari.Viewer()
        dock = open_dock(viewer, "Review")

        def shown() -> bool:
            return dock.model.loaded is not None and not dock.view.adding

        def step(look: float) -> float:
            deadline = time.perf_counter() + look
            spin_until(lambda: time.perf_counter() > deadline)
            return seconds(lambda: (dock.go_to(dock.model.index + 1), spin_until(shown)))

        dock.open_batch(batch)
        rows = [("The first brain", spin_until(shown).sum())]
        rows.append(("The next, after a second", np.median([step(1) for _ in range(4)])))
        rows.append(("The next, at once", np.median([step(0) for _ in range(4)])))
        print_table(["What", "Seconds"], rows)
        viewer.close()


def ten_runs(args: Namespace) -> None:
    viewer, rows = napari.Viewer(), []
    dock = open_dock(viewer, "Register")
    dock.choose(small_stack(args))
    dock.form.template.value = args.data / "larvalign-256"
    for run in range(1, 11):
        dock.run.click()
        spin_until(lambda: not dock.runner.busy and not dock.view.adding)
        gc.collect()
        rows.append([run, len(viewer.layers), psutil.Process().memory_info().rss / 1e9])
    print_table(["Run", "Layers", "GB"], rows[1::2])
    viewer.close()


if __name__ == "__main__":
    run_parts(__doc__, native, stepping, ten_runs)
