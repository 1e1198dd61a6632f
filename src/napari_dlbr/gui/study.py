"""The Train and Benchmark docks."""

from collections.abc import Callable
from typing import Any

from napari import Viewer
from qtpy.QtCore import Qt, QTimer, QUrl
from qtpy.QtGui import QDesktopServices, QStandardItem, QStandardItemModel
from qtpy.QtWidgets import QListView, QPlainTextEdit, QTreeWidgetItem

import napari_dlbr as api
from napari_dlbr.core.methods import NETWORK_NAMES
from napari_dlbr.core.options.base import Options
from napari_dlbr.gui.charts import Curves
from napari_dlbr.gui.command import Command
from napari_dlbr.gui.form import Form, path_edit, text_of
from napari_dlbr.gui.method_list import NAME, fill_with_methods
from napari_dlbr.gui.models.commands import StudyCommand, read_comparison, read_curves
from napari_dlbr.gui.models.methods import applies_to_training, method_entries
from napari_dlbr.gui.parts import Dock, TextLabel, button, folded, open_dock, row, table

_FIRST_METHODS = ("default", "dlbr", "identity", "demons")
_TICKED = Qt.CheckState.Checked


class _CommandDock(Dock):
    """A command that takes DATA and an output folder."""

    def __init__(self, name: str, model: type[Options], main: tuple[str, ...]) -> None:
        super().__init__()
        self._name = name
        self.data = path_edit("data", "a folder of stacks, or synthetic", label="Data")
        self.out = path_edit("out", "a folder for this run", label="Output")
        self.form = Form(model, main, first=[self.data, self.out])
        self.forms = [self.form]
        self.command, self.line = Command(), QPlainTextEdit()
        self.line.setReadOnly(True)
        self.line.setFixedHeight(58)
        self.line.setToolTip("The same as a command, for a terminal or a cluster.")

    def connect_forms(self) -> None:
        for form in self.forms:
            form.changed.connect(self.update_dock)
        self.command.busy_changed.connect(self.update_dock)
        self.update_dock()

    def values(self) -> dict[str, Any]:
        return {name: value for form in self.forms for name, value in form.values().items()}

    @property
    def study(self) -> StudyCommand:
        return StudyCommand(self._name, text_of(self.data), text_of(self.out), self.values())

    def update_dock(self, *_: object) -> None:
        self.line.setPlainText(str(self.study))
        for form in self.forms:
            form.enabled = not self.command.busy

    def launch(self, *more: str, then: Callable[[int], None] = lambda _: None) -> None:
        try:
            self.study.check(*(form.model for form in self.forms))
        except api.DlbrError as error:
            return self.command.say(str(error))
        self.command.start([*self.study.arguments, *more], then)


class TrainDock(_CommandDock):
    def __init__(self, napari_viewer: Viewer) -> None:
        main = ("network", "preset", "steps", "start_from")
        super().__init__("train", api.Recipe, main)
        self._viewer = napari_viewer
        self.stacks = Form(api.DataOptions, ["template"])
        self.more = Form.of_the_rest(api.Recipe, *main)
        self.reading = Form.of_the_rest(api.DataOptions, "template")
        self.forms += [self.stacks, self.more, self.reading]
        self.estimate = button("Estimate", lambda: self.launch("--plan"), "Memory and time.")
        self.start = button("Start", lambda: self.launch("--plan", then=self._train))
        self.use = button("Use in Register", self._hand_over)
        self.plan, self.curves, self.verdict = TextLabel(quiet=True), Curves(), TextLabel()
        self.comparison = table(
            ("On stacks it did not learn from", "Local NMI", "True error"), wide=0
        )
        self.comparison.setFixedHeight(84)
        self.fill(
            self.form.native,
            self.stacks.native,
            folded("More options", self.more.native, self.reading.native),
            row(self.estimate, self.start, self.use),
            self.plan,
            self.command,
            self.comparison,
            self.verdict,
            self.curves,
            self.line,
            grows=self.curves,
        )
        self._drawn: object = None
        timer = QTimer(self)
        timer.timeout.connect(self._draw)
        timer.start(1000)
        self.connect_forms()

    def update_dock(self, *_: object) -> None:
        for form in (self.form, self.more):
            form.show_only(lambda option: applies_to_training(option, self.form.network.value))
        super().update_dock()
        idle = not self.command.busy
        self.estimate.setEnabled(idle)
        self.start.setEnabled(idle)
        self.start.setText("Resume" if self.study.file("checkpoint.safetensors") else "Start")
        self._draw()

    def _train(self, status: int) -> None:
        if status == 0:
            self.plan.setText(self.command.message.text())
            self.launch(then=self._trained)

    def _trained(self, status: int) -> None:
        if status == 0:  # the command's last words repeat the verdict
            self.command.say("The training has finished.")

    def _draw(self) -> None:
        self.use.setEnabled(self.study.file("model.safetensors") is not None)
        files = [self.study.file(name) for name in ("curves.csv", "comparison.json")]
        if self._drawn != (version := [file and (file, file.stat().st_mtime_ns) for file in files]):
            self._drawn, (rows, verdict) = version, read_comparison(files[1])
            self.curves.show_curves(read_curves(files[0]))
            self.comparison.clear()
            self.comparison.addTopLevelItems([QTreeWidgetItem(cells) for cells in rows])
            self.comparison.setVisible(bool(rows))
            self.verdict.setText(verdict)

    def _hand_over(self) -> None:
        register = open_dock(self._viewer, "Register")
        register.use_weights(self.study.file("model.safetensors"), text_of(self.stacks.template))


class BenchmarkDock(_CommandDock):
    def __init__(self) -> None:
        main = ("template", "preset", "prealign", "weights")
        super().__init__("benchmark", api.Study, main)
        self.more = Form.of_the_rest(api.Study, "methods", *main)
        self.forms.append(self.more)
        self.methods, self._rows = QListView(), QStandardItemModel(self)
        self.methods.setModel(self._rows)
        self.methods.setWordWrap(True)
        self.methods.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.items: dict[str, QStandardItem] = {}
        self._list_methods()
        self.start = button("Start", self._run, "Finished cases are not run again.")
        self.report = button("Open report", self._open_report)
        self.fill(
            self.form.native,
            self.methods,
            folded("More options", self.more.native),
            row(self.start, self.report),
            self.command,
            self.line,
            grows=self.methods,
        )
        self._rows.itemChanged.connect(self.update_dock)
        self.form.weights.changed.connect(self._list_methods)
        self.connect_forms()

    def values(self) -> dict[str, Any]:
        return super().values() | {"methods": ",".join(self._ticked())}

    def _ticked(self) -> list[str]:
        return [name for name, item in self.items.items() if item.checkState() == _TICKED]

    def _list_methods(self) -> None:
        """Offer every network once there is a folder of weights: the command looks into it."""
        ticked, self.items = self._ticked() if self.items else _FIRST_METHODS, {}
        entries = method_entries(NETWORK_NAMES if text_of(self.form.weights) else ())
        for item in fill_with_methods(self._rows, entries):
            self.items[item.data(NAME)] = item
            item.setCheckable(True)
            if item.data(NAME) in ticked:
                item.setCheckState(_TICKED)

    def update_dock(self, *_: object) -> None:
        super().update_dock()
        self.start.setEnabled(not self.command.busy and bool(self.values()["methods"]))
        self.report.setEnabled(self.study.file("report.html") is not None)

    def _run(self) -> None:
        self.launch(then=lambda status: self._open_report() if status < 2 else None)

    def _open_report(self) -> None:
        if report := self.study.file("report.html"):
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(report)))
