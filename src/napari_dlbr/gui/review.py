"""The Review dock."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from napari import Viewer
from napari.qt.threading import create_worker
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor, QKeySequence, QShortcut
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QTreeWidgetItem
from superqt.utils import signals_blocked

import napari_dlbr as api
from napari_dlbr.gui.layers.landmarks import landmark_points
from napari_dlbr.gui.models.display import frame_template
from napari_dlbr.gui.models.means import Means, group_means
from napari_dlbr.gui.models.pairs import Pairing
from napari_dlbr.gui.models.review import BEFORE, COLUMNS, Loaded, Review
from napari_dlbr.gui.parts import STATUS_COLOURS, Dock, TextLabel, button, row, table
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.view import ResultView
from napari_dlbr.gui.worker import Runner
from napari_dlbr.io.summary import Outcome, load_outcomes

_POLL_MILLISECONDS = 1500
_HOW_TO_PAIR = (
    "Click a place on the template, left, and the same place on the specimen, right, each in its "
    "own slice. Two pairs mend a cord's tip; three far apart mend a pose."
)


class ReviewDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.model, self._timer = napari_viewer, Review(), QTimer(self)
        self._listed_at: int | None = None
        self._framed = False

        self.brains, self.runner, self.scores = table(COLUMNS, wide=0), Runner(), Scores()
        self.brains.setFixedHeight(140)
        self.view = ResultView(napari_viewer, self.scores)
        self.tally = TextLabel("No batch is open.")
        self.warning = TextLabel(quiet=True)
        self.open = button("Open batch…", self._choose_batch)
        self.mean = button("Mean", self._average, "Average the ok and accepted brains, by group.")
        self.reason = QLineEdit()
        self.reason.setPlaceholderText("Reason")
        self.accept = button("Accept (A)", partial(self._decide, "accepted"))
        self.reject = button("Reject (R)", partial(self._decide, "rejected"))
        self.place = button("Place pairs", self._place, "Show the raw stack beside the template.")
        self.refit = button("Refit", self._refit, "Register again, so that the pairs meet.")
        self.undo = button("Undo", self._undo, "Go back to the result before the last repair.")
        self.before = QCheckBox("Show before")
        self.fill(
            row(self.tally, self.open, self.mean, grows=self.tally),
            self.brains,
            self.warning,
            row(self.reason, self.accept, self.reject, grows=self.reason),
            row(self.place, self.refit, self.undo, self.before),
            self.runner,
            self.scores,
            grows=self.scores,
        )
        for key, target in (("A", self.accept), ("R", self.reject)):
            context = Qt.ShortcutContext.WidgetWithChildrenShortcut
            QShortcut(QKeySequence(key), self, target.click, context=context)
        self.brains.currentItemChanged.connect(self._step)
        self._timer.timeout.connect(self._poll)
        self.before.toggled.connect(self._compare)
        self.runner.busy_changed.connect(self._update_buttons)
        self.runner.idle.connect(self._follow)
        self._update_buttons()

    def open_batch(self, folder: Path) -> None:
        """Open a batch's folder at its worst brain, or one result's folder at that brain."""
        earlier, self.model = self.model, Review.of(folder)
        self._framed &= earlier.batch == self.model.batch and earlier.pairing is None
        self._list((self.model.batch, []))
        self._timer.start(_POLL_MILLISECONDS)
        self._poll(anew=True)
        self.brains.setFocus()

    def go_to(self, index: int) -> None:
        self.brains.setCurrentIndex(self.brains.model().index(index, 0))

    def _choose_batch(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a batch's folder"):
            self.open_batch(Path(name))

    def _poll(self, *, anew: bool = False) -> None:
        """List the batch again if its folder's date has changed, as it does with each result."""
        batch = self.model.batch
        if batch.is_dir() and (self._listed_at != batch.stat().st_mtime_ns or anew):
            self._listed_at, connect = batch.stat().st_mtime_ns, {"returned": self._list}
            create_worker(lambda: (batch, load_outcomes(batch)), _connect=connect)

    def _list(self, found: tuple[Path, list[Outcome]]) -> None:
        model = self.model
        if found[0] != model.batch:
            return
        model.update(found[1])
        with signals_blocked(self.brains):
            self.brains.clear()
            for outcome, cells in zip(model.rows, model.cells(), strict=True):
                item = QTreeWidgetItem(self.brains, list(cells))
                item.setForeground(COLUMNS.index("Status"), QColor(STATUS_COLOURS[outcome.status]))
            self.go_to(model.index)
        self.brains.setColumnHidden(COLUMNS.index("Group"), not any(r.group for r in model.rows))
        self.tally.setText(model.tally())
        self.warning.setText(model.warning())
        self._update_buttons()
        self._follow()

    def _step(self) -> None:
        self.model.index = self.brains.currentIndex().row()
        self._follow()

    def _update_buttons(self) -> None:
        self.scores.setVisible(self.model.loaded is not None)
        for name, possible in self.model.possible().items():
            getattr(self, name).setEnabled(possible and not self.runner.busy)
        self.open.setEnabled(not self.runner.busy)
        self.place.setText("Place pairs" if self.model.pairing is None else "Stop placing")

    def _follow(self) -> None:
        """Show the current brain. Those that were stepped over meanwhile are never read."""
        model = self.model
        if self.runner.busy or (outcome := model.current) is None:
            return
        if outcome.result and outcome.result == model.shown:
            return
        self._leave(outcome.result)
        self.reason.setText(outcome.reason)
        if not outcome.result:
            self.view.show([])
            self.runner.say(outcome.message)
        elif loaded := model.ready(outcome.result):
            self.runner.say("")
            self._show(loaded)
        else:
            self._change(lambda folder, progress: None)
        self._update_buttons()

    def _leave(self, following: str) -> None:
        """Leave the brain that is shown."""
        self.before.setChecked(False)
        self._framed &= self.model.pairing is None
        self.model.shown, self.model.loaded, self.model.pairing = following, None, None

    def _change(self, action: Callable[[Path, api.Progress], object]) -> None:
        """Do something to the current brain's folder, and show it as it then is."""
        model, name = self.model, self.model.shown

        def job(progress: api.Progress) -> Loaded:
            action(model.batch / name, progress)
            return model.read(name)

        self.runner.start(job, self._show)

    def _show(self, loaded: Loaded) -> None:
        model, brain = self.model, loaded.brain
        if brain.name != model.shown:  # another batch was opened meanwhile
            return
        self._leave(model.shown)
        model.loaded = loaded
        self.view.show(loaded.layers)
        self._frame(brain.report)
        self.scores.show_report(brain.name, brain.report)
        self._update_buttons()
        self._poll()
        self.view.later(self._read_ahead)

    def _frame(self, report: api.Report) -> None:
        """Hide other layers and show the whole template, unless the user has a view to keep."""
        if not self._framed:
            self._framed = True
            self.view.later(self.view.scene.hide_others)
            self.view.later(partial(frame_template, self._viewer, landmark_points(report)))

    def _read_ahead(self) -> None:
        model = self.model

        def read(name: str) -> None:
            with suppress(api.DlbrError, OSError):  # said when the user gets there
                model.read(name)

        if name := model.following():
            create_worker(read, name, _start_thread=True)

    def _decide(self, decision: Literal["accepted", "rejected"]) -> None:
        model, name, reason = self.model, self.model.shown, self.reason.text().strip()

        def step_on(_: object) -> None:
            self._poll(anew=True)
            self.brains.setFocus()
            if loaded := model.ready(name):
                self.scores.show_report(name, loaded.brain.report)
            if model.current and model.current.result == name and model.current != model.rows[-1]:
                self.go_to(model.index + 1)

        self.runner.start(lambda _: model.decide(name, decision, reason), step_on)

    def _place(self) -> None:
        folder, loaded = self.model.folder, self.model.loaded
        assert loaded is not None
        if self.model.pairing is not None:
            self.runner.say("")
            return self._show(loaded)

        def job(_: api.Progress) -> Pairing:
            from napari_dlbr.workflows.repair import raw_stack  # imports torch

            report = loaded.brain.report
            channel = raw_stack(folder).select(report.channel - 1)
            return Pairing(channel, loaded.brain.transform, landmark_points(report))

        self.runner.start(job, partial(self._begin_pairing, loaded))

    def _begin_pairing(self, loaded: Loaded, pairing: Pairing) -> None:
        self.before.setChecked(False)
        self.model.pairing, self._framed, self._viewer.dims.ndisplay = pairing, False, 2
        self.view.show([loaded.layers[0], loaded.layers[-1], *pairing.layers])
        self.view.later(partial(self._take_clicks, pairing))
        self._frame(loaded.brain.report)
        self.runner.say(_HOW_TO_PAIR)
        self._update_buttons()

    def _take_clicks(self, pairing: Pairing) -> None:
        if (points := self.view.scene.layer("pairs")) is not None:
            points.events.data.connect(lambda event: pairing.label(event.source))
            points.mode = "add"

    def _refit(self) -> None:
        assert self.model.pairing is not None
        try:
            pairs = self.model.pairing.pairs(self.view.scene.layer("pairs"))
        except api.DlbrError as error:
            return self.runner.say(str(error))
        self._change(lambda folder, progress: api.repair(folder, pairs, progress=progress))

    def _undo(self) -> None:
        self._change(lambda folder, progress: api.undo_repair(folder, progress=progress))

    def _compare(self, before: bool) -> None:
        for role, visible in (("reference", not before), (BEFORE, before)):
            if (layer := self.view.scene.layer(role)) is not None:
                layer.visible = visible

    def _average(self) -> None:
        self.runner.start(partial(group_means, self.model.batch), self._show_means)

    def _show_means(self, means: Means) -> None:
        self.go_to(-1)
        self._leave("")
        self.view.show(means.layers)
        self._frame(means.report)
        self.runner.say(means.text)
        self._update_buttons()
