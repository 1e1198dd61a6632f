"""The `Review` dock."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from napari import Viewer
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit

import napari_dlbr as api
from napari_dlbr.gui.batch_list import BatchList
from napari_dlbr.gui.layers import LayerData, image_layer, result_layers, stack_layers
from napari_dlbr.gui.pairs import Pairing
from napari_dlbr.gui.parts import Dock, button, row, text_label
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.stage import Stage
from napari_dlbr.gui.worker import Runner

_BEFORE = "before the repair"
_HOW_TO_PAIR = (
    "Click a place on the template, left, and the same place on the specimen, right, each in its "
    "own slice. Two pairs mend a cord's tip; three far apart mend a pose."
)

_Loaded = tuple[api.Result, list[LayerData]]


class ReviewDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._folder: Path | None = None
        self.result: api.Result | None = None
        self.pairing: Pairing | None = None

        self.brains, self.runner, self.scores = BatchList(), Runner(), Scores()
        self.stage, self.tally = Stage(napari_viewer, self.scores), text_label("No batch is open.")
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
        self.brains.stepped.connect(self._follow)
        self.brains.tallied.connect(self.tally.setText)
        self.before.toggled.connect(self._compare)
        self.runner.busy_changed.connect(self._update_buttons)
        self.runner.idle.connect(self._follow)
        self._update_buttons()

    def open_batch(self, folder: Path) -> None:
        self.brains.watch(folder.parent if (folder / api.REPORT_FILE).exists() else folder)
        self.brains.setFocus()

    def _choose_batch(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a batch's folder"):
            self.open_batch(Path(name))

    def _update_buttons(self) -> None:
        idle = not self.runner.busy
        shown = idle and self.result is not None
        repaired = shown and bool(self.result and self.result.report.provenance.edits)
        self.scores.setVisible(self.result is not None)
        self.mean.setEnabled(idle and self.brains.count() > 0)
        self.refit.setEnabled(shown and self.pairing is not None)
        for widgets, enabled in (
            ((self.accept, self.reject), shown),
            ((self.place,), shown and self.pairing is None),
            ((self.undo, self.before), repaired),
        ):
            for widget in widgets:
                widget.setEnabled(enabled)

    def _follow(self) -> None:
        """Show the current brain. Those that were stepped over meanwhile are never read."""
        outcome, batch = self.brains.current(), self.brains.folder
        if self.runner.busy or outcome is None or batch is None:
            return
        folder = batch / outcome.result if outcome.result else None
        if folder is None:
            self._put_away(None)
            self.runner.say(outcome.message)
        elif folder != self._folder:
            self._put_away(folder)
            self.reason.setText(outcome.reason)
            self._load(lambda _: api.load_result(folder))

    def _put_away(self, folder: Path | None) -> None:
        self._folder, self.result, self.pairing = folder, None, None
        self.stage.clear()
        self.stage.hide_others()
        self._update_buttons()

    def _load(self, make: Callable[[api.Progress], api.Result]) -> None:
        folder = self._folder
        assert folder is not None

        def job(progress: api.Progress) -> _Loaded:
            result = make(progress)
            layers = result_layers(result)
            if earlier := api.before_repair(folder):
                moved = api.load_result(earlier).registered.select(result.report.channel - 1)
                style = {"colormap": "green", "visible": False}
                layers.insert(1, image_layer(moved.data[0].copy(), moved.grid, _BEFORE, **style))
            return result, layers

        self.runner.start(job, self._show)

    def _show(self, loaded: _Loaded) -> None:
        self._put_away(self._folder)
        self.result, layers = loaded
        self.before.setChecked(False)
        self.stage.add(layers)
        self.stage.show_report(self.result.report)
        self.stage.look_at(self._landmarks())
        self._update_buttons()
        self.brains.refresh()

    def _landmarks(self) -> np.ndarray:
        marks = self.result.report.landmarks if self.result else []
        return np.array([(mark.z, mark.y, mark.x) for mark in marks])

    def _decide(self, decision: Literal["accepted", "rejected"]) -> None:
        folder, reason, place = self._folder, self.reason.text().strip(), self.brains.currentRow()
        assert folder is not None

        def step_on(_: object) -> None:
            self.brains.refresh()
            self.brains.setFocus()
            if self.brains.currentRow() == place < self.brains.count() - 1:
                self.brains.setCurrentRow(place + 1)

        self.runner.start(lambda _: api.review_result(folder, decision, reason), step_on)

    def _place(self) -> None:
        folder, result = self._folder, self.result
        assert folder is not None and result is not None

        def job(_: api.Progress) -> Pairing:
            channel = api.raw_stack(folder).select(result.report.channel - 1)
            return Pairing(channel, result.transform.template_grid)

        self.runner.start(job, self._begin_pairing)

    def _begin_pairing(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.stage.later(self._make_room)
        self.stage.add(pairing.layers)
        self.stage.later(partial(self._take_clicks, pairing))
        self.stage.look_at(self._landmarks())
        self.runner.say(_HOW_TO_PAIR)
        self._update_buttons()

    def _make_room(self) -> None:
        self._viewer.dims.ndisplay = 2
        for layer in self.stage.named(""):
            layer.visible = layer.name.startswith(("template", "landmarks"))

    def _take_clicks(self, pairing: Pairing) -> None:
        for points in self.stage.named("pairs"):
            points.events.data.connect(lambda event: pairing.number(event.source))
            points.mode = "add"

    def _refit(self) -> None:
        folder, layers = self._folder, self.stage.named("pairs")
        assert folder is not None and self.pairing is not None
        try:
            if not layers:
                self.pairing = None
                self._update_buttons()
                raise api.UsageError("The layer of pairs is gone. Place them again.")
            pairs = self.pairing.pairs(layers[0])
        except api.DlbrError as error:
            self.runner.say(str(error))
            return
        self._load(lambda progress: api.repair(folder, pairs, progress=progress))

    def _undo(self) -> None:
        folder = self._folder
        assert folder is not None
        self._load(lambda _: api.undo_repair(folder))

    def _compare(self, before: bool) -> None:
        if self.result is None:
            return
        reference = self.result.report.channel - 1
        for layer in self.stage.named("moved")[reference : reference + 1]:
            layer.visible = not before
        for layer in self.stage.named(_BEFORE):
            layer.visible = before

    def _average(self) -> None:
        batch = self.brains.folder
        assert batch is not None

        def job(progress: api.Progress) -> tuple[list[LayerData], np.ndarray, str]:
            cohort = api.average([batch], progress=progress)
            marks = api.load_report(cohort.included[0]).landmarks
            text = f"The mean of {len(cohort.included)}, leaving out {len(cohort.left_out)}."
            points = np.array([(mark.z, mark.y, mark.x) for mark in marks])
            return stack_layers(cohort.mean, "mean", {}), points, text

        def show(made: tuple[list[LayerData], np.ndarray, str]) -> None:
            self.brains.setCurrentRow(-1)
            self._put_away(None)
            self.stage.add(made[0])
            self.stage.look_at(made[1])
            self.runner.say(made[2])

        self.runner.start(job, show)
