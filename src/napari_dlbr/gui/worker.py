"""Long work in a thread, with a progress bar, Cancel, and errors as messages."""

import logging
from collections.abc import Callable
from threading import Event
from time import monotonic
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QProgressBar, QPushButton, QWidget

import napari_dlbr as api
from napari_dlbr.gui.parts import TextLabel, column, row

_SECONDS_BETWEEN_UPDATES = 0.5
_STAGES = {
    "download": "Downloading the template",
    "read": "Reading",
    "pose": "Finding the pose",
    "affine": "Fitting the affine",
    "network": "Running the network",
    "refine": "Refining",
    "resample": "Resampling",
    "assess": "Scoring",
    "write": "Writing",
    "prealign": "Pre-aligning",
    "average": "Averaging",
    "prepare": "Preparing the regions",
    "measure": "Measuring",
    "test": "Testing",
    "train": "Training",
    "compare": "Comparing the weights with their start and the default method",
    "benchmark": "Running the methods",
    "report": "Writing the report",
}


class _Signals(QObject):
    """Carries news from the thread to the widget. With no parent, it outlives a closed dock."""

    progressed = Signal(str, int)
    ended = Signal(object, str)
    asked = Signal(object)


class Status(QWidget):
    """A bar, a button to stop, and a message. `busy_changed` tells when to disable buttons."""

    busy_changed = Signal(bool)

    def __init__(self, stop: str) -> None:
        super().__init__()
        self.bar, self.cancel, self.message = QProgressBar(), QPushButton(stop), TextLabel()
        column(self, row(self.bar, self.cancel), self.message)
        self.say = self.message.setText
        self.set_busy(False)

    def set_busy(self, busy: bool) -> None:
        self.busy = busy
        self.bar.setValue(0)
        self.bar.setVisible(busy)
        self.cancel.setVisible(busy)
        self.say("Starting" if busy else "")
        self.busy_changed.emit(busy)

    def show_progress(self, stage: str, percent: int) -> None:
        self.bar.setValue(percent)
        self.say(_STAGES.get(stage, f"Running {stage}"))


class Runner(Status):
    """Runs one job at a time. `idle` follows a job and whatever came of it."""

    idle = Signal()

    def __init__(self) -> None:
        super().__init__("Cancel")
        self._stop = stop = Event()
        self._then: Callable[[Any], None] | None = None
        self._signals = _Signals()
        self._signals.progressed.connect(self.show_progress)
        self._signals.ended.connect(self._end)
        self._signals.asked.connect(self._do)
        self.in_main_thread = self._signals.asked.emit  # for a job to have something called there
        self.cancel.clicked.connect(stop.set)
        self.destroyed.connect(lambda: stop.set())

    def start(self, job: Callable[[api.Progress], Any], then: Callable[[Any], None]) -> None:
        """Call `job` in a thread, and `then` with its value in this one."""
        signals, stop = self._signals, self._stop
        shown, due = "", 0.0

        def progress(stage: str, fraction: float) -> None:
            nonlocal shown, due
            if stop.is_set():
                raise api.Cancelled
            # Each update redraws the window, which without a graphics card takes from the job.
            if stage != shown or monotonic() > due:
                shown, due = stage, monotonic() + _SECONDS_BETWEEN_UPDATES
                signals.progressed.emit(stage, round(100 * fraction))

        def guarded() -> None:
            try:
                signals.ended.emit(job(progress), "")
            except api.Cancelled:
                signals.ended.emit(None, "Cancelled.")
            except api.DlbrError as error:
                signals.ended.emit(None, str(error))
            except MemoryError:
                signals.ended.emit(
                    None, "There is not enough memory. Close some layers or programs."
                )
            except Exception as error:
                logging.getLogger("napari_dlbr").exception("Unexpected error")
                signals.ended.emit(None, f"Unexpected error: {error!r}")

        stop.clear()
        self._then = then
        self.set_busy(True)
        create_worker(guarded, _start_thread=True)

    def _do(self, call: Callable[[], object]) -> None:
        call()

    def _end(self, value: object, problem: str) -> None:
        then, self._then = self._then, None
        self.set_busy(False)
        self.say(problem)
        if not problem and then is not None:
            then(value)
        self.idle.emit()
