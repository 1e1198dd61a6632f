"""The `Compare` dock."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Labels, Layer
from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QSizePolicy, QTreeWidgetItem, QWidget

import napari_dlbr as api
from napari_dlbr.analysis.comparison import Comparison
from napari_dlbr.gui.form import Form, path_edit, text_of
from napari_dlbr.gui.geometry import LayerStack
from napari_dlbr.gui.layers import LayerData
from napari_dlbr.gui.models import compare as model
from napari_dlbr.gui.parts import (
    Dock,
    TextLabel,
    button,
    choice,
    column,
    folded,
    open_dock,
    row,
    table,
)
from napari_dlbr.gui.worker import Runner

_SHOWN = ("groups", "channel", "control", "normalise_to")
_HINT = "Click a region, here or in the image, for its dots. Click a dot to open that brain."
_PLACEHOLDERS = {
    "groups": "by the raw folders, or a sample sheet",
    "channel": "the first that is not the reference",
    "control": "the first group in the alphabet",
    "normalise_to": "nothing, reference, or a region",
}
_DRAG_PIXELS = 4


class CompareDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.runner = napari_viewer, Runner()
        self.study: model.Study | None = None
        self.plot: Any = None
        self.batch = path_edit("batch", "a folder of results", label="Batch")
        self.form = Form(api.CompareOptions, _SHOWN, first=[self.batch])
        self.more = Form.of_the_rest(api.CompareOptions, *_SHOWN)
        for name, hint in _PLACEHOLDERS.items():
            field = getattr(self.form, name)
            getattr(field, "line_edit", field).native.setPlaceholderText(hint)
        self.more.regions.label = "Regions file"
        self.labels, self.tally = choice(), TextLabel()
        self.brains = table(("Brain", "Group (double-click to change)"), wide=1)
        self.brains.setEditTriggers(self.brains.EditTrigger.NoEditTriggers)
        self.run = button("Compare", self._compare)
        self.save = button("Save report…", self._save, "Write the page, the tables and the panels.")
        self.finding, self.pointer = TextLabel(), TextLabel(_HINT, quiet=True)
        self.regions, self._results = table(model.REGION_COLUMNS, wide=0), QWidget()
        self.regions.setMinimumHeight(110)
        # The list gives way, so that the plot below it fits on a laptop's screen.
        self.regions.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        self.pointer.setFixedHeight(30)
        self._layout = column(
            self._results, self.finding, self.regions, self.pointer, grows=self.regions
        )
        self.fill(
            self.form.native,
            row(TextLabel("Regions"), self.labels, grows=self.labels),
            folded("More options", self.more.native),
            folded("Brains and their groups", self.brains),
            self.tally,
            row(self.run, self.save),
            self.runner,
            self._results,
            grows=self._results,
        )
        for edit in (self.batch, self.form.groups):
            edit.changed.connect(self._read_batch)
        self.brains.itemDoubleClicked.connect(self._edit_group)
        self.brains.itemChanged.connect(self._regroup)
        self.regions.currentItemChanged.connect(self._show_dots)
        self.regions.itemClicked.connect(self._go_to_region)
        self.runner.busy_changed.connect(self._update)
        for event in (napari_viewer.layers.events.inserted, napari_viewer.layers.events.removed):
            event.connect(self._list_labels)
        callbacks = (
            (napari_viewer.mouse_move_callbacks, self._name_region),
            (napari_viewer.mouse_drag_callbacks, self._pick_region),
        )
        for registered, callback in callbacks:
            registered.append(callback)
            self.destroyed.connect(partial(_forget, registered, callback))
        self._list_labels()
        self._update()

    @property
    def comparison(self) -> Comparison | None:
        return self.study.comparison if self.study else None

    def _update(self) -> None:
        idle = not self.runner.busy
        self.form.native.setEnabled(idle)
        self.run.setEnabled(idle and self.study is not None)
        self.save.setEnabled(idle and self.comparison is not None)
        self._results.setVisible(self.comparison is not None)
        self.tally.setText(self.study.tally() if self.study else "")

    def _read_batch(self) -> None:
        """Read the reports, which is quick, whenever the batch or the sheet is there."""
        batch, sheet = text_of(self.batch), text_of(self.form.groups)
        self.study = None
        try:
            if batch and Path(batch).is_dir():
                self.study = model.Study.of(Path(batch), sheet)
            self.runner.say("")
        except api.DlbrError as error:
            self.runner.say(str(error))
        self._list_brains()

    def _list_brains(self) -> None:
        self.brains.clear()
        for number, cells in enumerate(self.study.brain_rows() if self.study else []):
            assert self.study is not None
            item, counts = QTreeWidgetItem(cells), number < len(self.study.cohort.brains)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            item.setDisabled(not counts)
            self.brains.addTopLevelItem(item)
        self._update()

    def _edit_group(self, item: QTreeWidgetItem) -> None:
        self.brains.editItem(item, 1)

    def _regroup(self, item: QTreeWidgetItem) -> None:
        assert self.study is not None
        number = self.brains.indexOfTopLevelItem(item)
        self.study.regroup(number, item.text(1))
        item.setText(1, self.study.brain_rows()[number][1])
        self._update()

    def _list_labels(self) -> None:
        chosen = self.labels.currentData()
        self.labels.clear()
        self.labels.addItem("the template's own")
        for layer in self._viewer.layers:
            if isinstance(layer, Labels) and model.PART not in layer.metadata:
                self.labels.addItem(f"layer: {layer.name}", layer.unique_id)
                if layer.unique_id == chosen:
                    self.labels.setCurrentIndex(self.labels.count() - 1)

    def _compare(self) -> None:
        study, values = self.study, self.form.values() | self.more.values()
        assert study is not None
        chosen = [x for x in self._viewer.layers if x.unique_id == self.labels.currentData()]
        try:
            labels = _as_volume(chosen[0]) if chosen else None
        except api.DlbrError as error:
            self.runner.say(str(error))
            return

        def job(progress: api.Progress) -> tuple[model.Study, list[LayerData]]:
            done = study.compare(values, labels, progress)
            assert done.comparison is not None
            return done, model.comparison_layers(done.comparison)

        self.runner.start(job, self._show)

    def _show(self, made: tuple[model.Study, list[LayerData]]) -> None:
        self.study, layers = made
        comparison, viewer = self.comparison, self._viewer
        assert comparison is not None
        viewer.layers.selection.clear()
        with viewer.layers.batched_update():
            for layer in self._own_layers():
                viewer.layers.remove(layer)
        for layer in viewer.layers:
            layer.visible = False
        for data in layers:
            viewer.add_layer(Layer.create(*data))
        viewer.canvas.overlays.scale_bar.visible = True
        outlines = self._own_layers()[-1]
        outlines.contour, outlines.editable = 1, False
        viewer.reset_view()
        self.finding.setText(model.summary(comparison))
        self.regions.clear()
        found = {finding.index for finding in comparison.findings}
        for index, cells in model.region_rows(comparison).items():
            item = QTreeWidgetItem(cells)
            item.setData(0, Qt.ItemDataRole.UserRole, index)
            font = item.font(0)
            font.setBold(index in found)
            item.setFont(0, font)
            self.regions.addTopLevelItem(item)
        self._list_brains()
        if (first := self.regions.topLevelItem(0)) is not None:
            self.regions.setCurrentItem(first)
            self._go_to_region(first)

    def _own_layers(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if model.PART in layer.metadata]

    def _show_dots(self, item: QTreeWidgetItem | None) -> None:
        if item is None or self.comparison is None:
            return
        if self.plot is None:
            from napari_dlbr.gui.compare_plot import DotPlot

            self.plot = DotPlot()
            self.plot.pointed_at.connect(self._point_out)
            self.plot.clicked.connect(self._open_brain)
            self._layout.addWidget(self.plot)
        self.plot.show_region(self.comparison, _index(item))

    def _go_to_region(self, item: QTreeWidgetItem) -> None:
        """Show the region's slice, and the comparison again if a brain was opened over it."""
        own = self._own_layers()
        if own and not any(layer.visible for layer in own):
            shown = [*own[:2], own[-1]]
            for layer in self._viewer.layers:
                layer.visible = layer in shown
        if own and self.comparison is not None:
            self._viewer.dims.set_point((-3, -2, -1), self.comparison.place_of(_index(item)))

    def _region_under(self, event: Any) -> int | None:
        if self.comparison is None:
            return None
        for layer in self._own_layers():
            if layer.metadata[model.PART] == "regions":
                ray = {
                    "view_direction": event.view_direction,
                    "dims_displayed": event.dims_displayed,
                }
                return model.index_of(
                    self.comparison, layer.get_value(event.position, world=True, **ray)
                )
        return None

    def _name_region(self, viewer: Viewer, event: Any) -> None:
        if self.comparison is not None:
            index, painted = self._region_under(event), self.comparison.regions.painted
            self._point_out("" if index is None else model.caption(painted[index]))

    def _pick_region(self, viewer: Viewer, event: Any) -> Iterator[None]:
        """Choose the region that is clicked. A drag only moves the view."""
        index, start = self._region_under(event), np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if index is not None and np.linalg.norm(event.pos - start) < _DRAG_PIXELS:
            items = map(self.regions.topLevelItem, range(self.regions.topLevelItemCount()))
            self.regions.setCurrentItem(next(x for x in items if x and _index(x) == index))

    def _point_out(self, text: str) -> None:
        self.pointer.setText(text or _HINT)

    def _open_brain(self, folder: Path) -> None:
        for layer in self._own_layers():
            layer.visible = False
        open_dock(self._viewer, "Review").open_batch(folder)

    def _save(self) -> None:
        from napari_dlbr.analysis.saving import save_comparison

        assert self.study is not None and self.comparison is not None
        suggested = str(self.study.batch.parent / "comparison")
        if name := QFileDialog.getSaveFileName(self, "Name a new folder", suggested)[0]:
            self.runner.start(partial(save_comparison, self.comparison, name), self._open_page)

    def _open_page(self, page: Path) -> None:
        self.runner.say(f"Saved {page}")
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(page)))


def _index(item: QTreeWidgetItem) -> int:
    return int(item.data(0, Qt.ItemDataRole.UserRole))


def _as_volume(layer: Labels) -> api.Volume:
    """A copy of a layer's labels, which the user may go on painting."""
    stack = LayerStack.of(layer)
    return api.Volume(np.array(stack.channels), stack.grid, name=layer.name)


def _forget(registered: list[Any], callback: object, *_: object) -> None:
    if callback in registered:
        registered.remove(callback)
