"""The `Review` dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from napari import Viewer
from napari.qt.threading import create_worker
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QListWidget

import napari_dlbr as api
from napari_dlbr.gui.layers import (
    LayerData,
    image_layer,
    landmark_points,
    result_layers,
    stack_layers,
)
from napari_dlbr.gui.models.pairs import Pairing
from napari_dlbr.gui.models.review import Review
from napari_dlbr.gui.parts import Dock, TextLabel, button, row
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.view import ResultView
from napari_dlbr.gui.worker import Runner
from napari_dlbr.io.reports import REPORT_FILE
from napari_dlbr.io.summary import Outcome, load_outcomes

_BEFORE = "before the repair"
_HOW_TO_PAIR = (
    "Click a place on the template, left, and the same place on the specimen, right, each in its "
    "own slice. Two pairs mend a cord's tip; three far apart mend a pose."
)

_Loaded = tuple[api.Result, list[LayerData]]


class ReviewDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.model, self._timer = napari_viewer, Review(), QTimer(self)
        self._listed_at: int | None = None
        self.brains, self.runner, self.scores = QListWidget(), Runner(), Scores()
        self.brains.setFixedHeight(130)
        self.view, self.tally = (
            ResultView(napari_viewer, self.scores),
            TextLabel("No batch is open."),
        )
        self.open = button("Open batch…", self._choose_batch)
        self.mean = button("Mean", self._average, "Average all but the failed and the rejected.")
        self.reason = QLineEdit()
        self.reason.setPlaceholderText("Reason")
        self.accept = button("Accept (A)", partial(self._decide, "accepted"))
        self.reject = button("Reject (R)", partial(self._decide, "rejected"))
        self.place = button("Place pairs", self._place, "Show the raw stack beside the template.")
        self.refit, self.undo = button("Refit", self._refit), button("Undo", self._undo)
        self.before = QCheckBox("Show before")
        self.fill(
            row(self.tally, self.open, self.mean, grows=self.tally),
            self.brains,
            row(self.reason, self.accept, self.reject, grows=self.reason),
            row(self.place, self.refit, self.undo, self.before),
            self.runner,
            self.scores,
            grows=self.scores,
        )
        for key, target in (("A", self.accept), ("R", self.reject)):
            context = Qt.ShortcutContext.WidgetWithChildrenShortcut
            QShortcut(QKeySequence(key), self, target.click, context=context)
        self.brains.currentRowChanged.connect(self._step)
        self._timer.timeout.connect(self._poll)
        self.before.toggled.connect(self._compare)
        self.runner.busy_changed.connect(self._update_buttons)
        self.runner.idle.connect(self._follow)
        self._update_buttons()

    def open_batch(self, folder: Path) -> None:
        self.model = Review(folder.parent if (folder / REPORT_FILE).exists() else folder)
        self._list((self.model.batch, []))
        self._timer.start(1500)
        self._poll(anew=True)
        self.brains.setFocus()

    def _poll(self, *, anew: bool = False) -> None:
        """List the batch again if its folder's date has changed, as it does with each result."""
        batch = self.model.batch
        if batch.is_dir() and (self._listed_at != batch.stat().st_mtime_ns or anew):
            self._listed_at, connect = batch.stat().st_mtime_ns, {"returned": self._list}
            create_worker(lambda: (batch, load_outcomes(batch)), _connect=connect)

    def _list(self, found: tuple[Path, list[Outcome]]) -> None:
        if found[0] == self.model.batch:
            self.model.update(found[1])
            self.brains.blockSignals(True)
            self.brains.clear()
            self.brains.addItems(self.model.labels())
            self.brains.setCurrentRow(self.model.index)
            self.brains.blockSignals(False)
            self.tally.setText(self.model.tally())
            self._follow()

    def _step(self, index: int) -> None:
        self.model.index = index
        self._follow()

    def _choose_batch(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a batch's folder"):
            self.open_batch(Path(name))

    def _update_buttons(self) -> None:
        self.scores.setVisible(self.model.result is not None)
        for name, possible in self.model.possible().items():
            getattr(self, name).setEnabled(possible and not self.runner.busy)

    def _follow(self) -> None:
        """Show the current brain. Those that were stepped over meanwhile are never read."""
        if self.runner.busy or (outcome := self.model.current) is None:
            return
        if not outcome.result:
            self._put_away("")
            self.runner.say(outcome.message)
        elif outcome.result != self.model.shown:
            self._put_away(outcome.result)
            self.reason.setText(outcome.reason)
            self._load(lambda folder, progress: api.load_result(folder))

    def _put_away(self, name: str) -> None:
        self.model.shown, self.model.result, self.model.pairing = name, None, None
        self.view.clear()
        self.view.hide_others()
        self._update_buttons()

    def _load(self, make: Callable[[Path, api.Progress], api.Result]) -> None:
        folder = self.model.batch / self.model.shown

        def job(progress: api.Progress) -> _Loaded:
            from napari_dlbr.workflows.repair import before_repair  # imports torch

            result = make(folder, progress)
            layers = result_layers(result)
            if earlier := before_repair(folder):
                moved = api.load_result(earlier).registered.select(result.report.channel - 1)
                style = {"colormap": "green", "visible": False}
                layers.insert(1, image_layer(moved.data[0].copy(), moved.grid, _BEFORE, **style))
            return result, layers

        self.runner.start(job, self._show)

    def _show(self, loaded: _Loaded) -> None:
        self._put_away(self.model.shown)
        self.model.result, layers = loaded
        self.before.setChecked(False)
        self.view.add(layers)
        self.view.show_report(self.model.result.report)
        self.view.look_at(landmark_points(self.model.result.report))
        self._update_buttons()
        self._poll(anew=True)

    def _decide(self, decision: Literal["accepted", "rejected"]) -> None:
        folder, place = self.model.batch / self.model.shown, self.model.index
        reason = self.reason.text().strip()

        def step_on(_: object) -> None:
            self._poll(anew=True)
            self.brains.setFocus()
            if self.brains.currentRow() == place < self.brains.count() - 1:
                self.brains.setCurrentRow(place + 1)

        self.runner.start(lambda _: api.review_result(folder, decision, reason), step_on)

    def _place(self) -> None:
        folder, result = self.model.batch / self.model.shown, self.model.result
        assert result is not None

        def job(_: api.Progress) -> Pairing:
            from napari_dlbr.workflows.repair import raw_stack  # imports torch

            channel = raw_stack(folder).select(result.report.channel - 1)
            return Pairing(channel, result.transform.template_grid)

        self.runner.start(job, partial(self._begin_pairing, result.report))

    def _begin_pairing(self, report: api.Report, pairing: Pairing) -> None:
        self.model.pairing = pairing
        self.view.later(self._make_room)
        self.view.add(pairing.layers)
        self.view.later(partial(self._take_clicks, pairing))
        self.view.look_at(landmark_points(report))
        self.runner.say(_HOW_TO_PAIR)
        self._update_buttons()

    def _make_room(self) -> None:
        self._viewer.dims.ndisplay = 2
        for layer in self.view.named(""):
            layer.visible = layer.name.startswith(("template", "landmarks"))

    def _take_clicks(self, pairing: Pairing) -> None:
        for points in self.view.named("pairs"):
            points.events.data.connect(lambda event: pairing.number(event.source))
            points.mode = "add"

    def _refit(self) -> None:
        assert self.model.pairing is not None
        if not (layers := self.view.named("pairs")):
            return self._place()  # the layer was deleted
        try:
            pairs = self.model.pairing.pairs(layers[0])
        except api.DlbrError as error:
            return self.runner.say(str(error))
        self._load(lambda folder, progress: api.repair(folder, pairs, progress=progress))

    def _undo(self) -> None:
        self._load(lambda folder, _: api.undo_repair(folder))

    def _compare(self, before: bool) -> None:
        if self.model.result is None:
            return
        reference = self.model.result.report.channel - 1
        for layer in self.view.named("moved")[reference : reference + 1]:
            layer.visible = not before
        for layer in self.view.named(_BEFORE):
            layer.visible = before

    def _average(self) -> None:
        batch = self.model.batch

        def job(progress: api.Progress) -> tuple[list[LayerData], np.ndarray, str]:
            cohort = api.average([batch], progress=progress)
            text = f"The mean of {len(cohort.included)}, leaving out {len(cohort.left_out)}."
            points = landmark_points(api.load_report(cohort.included[0]))
            return stack_layers(cohort.mean, "mean", {}), points, text

        def show(made: tuple[list[LayerData], np.ndarray, str]) -> None:
            self.brains.setCurrentRow(-1)
            self._put_away("")
            self.view.add(made[0])
            self.view.look_at(made[1])
            self.runner.say(made[2])

        self.runner.start(job, show)
