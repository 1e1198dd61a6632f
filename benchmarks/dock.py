"""The `Register` dock on a stack of native size. Run it under `xvfb-run`, or on a screen."""

import gc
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
            return not dock.runner.busy and not dock.stage.adding

        return seconds(lambda: (press(), spin_until(done)))

    def send(name: str, layer: str, press: Callable[[], object]) -> None:
        dock.outputs.layer.setCurrentText(layer)
        count, times[name] = len(viewer.layers), timed(press)
        assert len(viewer.layers) > count, dock.runner.message.text()

    raw = viewer.open(stack, plugin="napari-dlbr")[0]
    dock.form.template.value = template
    times["register"] = timed(dock.run.click)
    grid, moved = dock.result.transform.specimen_grid, dock.stage.named("moved")[0]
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
    spin_until(lambda: dock.result is not None)
    timed(lambda: None)
    timed(dock.place.click)
    fixed = np.array([(m.z, m.y, m.x) for m in dock.result.report.landmarks[-2:]])
    partners = dock.pairing.shown.to_world(grid.to_index(dock.result.transform.to_specimen(fixed)))
    dock.stage.named("pairs")[0].data = np.vstack([fixed, partners])
    edits = len(dock.result.report.provenance.edits)
    times["repair"] = timed(dock.refit.click)
    assert len(dock.result.report.provenance.edits) > edits, dock.runner.message.text()
    times["average"] = timed(dock.mean.click)
    dock.open_batch(home / "listed")
    spin_until(lambda: dock.result is not None)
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
    dock.form.template.value, dock.form.device.value = template, args.device
    spin_until(lambda: True)

    dock.run.click()
    gaps = spin_until(lambda: not dock.runner.busy and not dock.stage.adding)
    clearing = seconds(dock.run.click)
    running = spin_until(lambda: not dock.runner.busy)
    adding = running[-1] + spin_until(lambda: not dock.stage.adding).sum()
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
        ("From the button to the last layer", gaps.sum()),
        ("Longest stall while the job runs", running[:-1].max()),
        ("Removing the last result's layers, before it starts", clearing),
        ("Adding the result's layers", adding),
        ("Slowest of six cancels", max(cancels)),
    ]
    print_table(["What", "Seconds"], rows)
    viewer.close()


def ten_runs(args: Namespace) -> None:
    viewer, rows = napari.Viewer(), []
    dock = open_dock(viewer, "Register")
    dock.choose(small_stack(args))
    dock.form.template.value = args.data / "larvalign-256"
    for run in range(1, 11):
        dock.run.click()
        spin_until(lambda: not dock.runner.busy and not dock.stage.adding)
        gc.collect()
        rows.append([run, len(viewer.layers), psutil.Process().memory_info().rss / 1e9])
    print_table(["Run", "Layers", "GB"], rows[1::2])
    viewer.close()


if __name__ == "__main__":
    run_parts(__doc__, native, ten_runs)
