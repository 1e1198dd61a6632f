"""What can be done with a finished result: save it, export it, and send layers through it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from napari import Viewer
from napari.layers import Image, Labels, Layer, Points
from qtpy.QtWidgets import QFileDialog, QMenu, QPushButton, QWidget

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData
from napari_dlbr.gui.models.sending import Space, sending
from napari_dlbr.gui.parts import button, choice, column, row
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.worker import Runner
from napari_dlbr.io.reports import save_landmark_scores


class Outputs(QWidget):
    def __init__(self, viewer: Viewer, runner: Runner, scores: Scores) -> None:
        super().__init__()
        self._viewer, self._runner, self._scores = viewer, runner, scores
        self._offered: tuple[api.Result, api.Grid, tuple[int, ...]] | None = None
        self.layer, self.save = choice(), QPushButton("Save")
        self.layer.setToolTip("An Image, Labels or Points layer to send through the result.")
        self.to_template = button("To template", partial(self._send, "template"))
        self.to_specimen = button("To specimen", partial(self._send, "specimen"))
        self.menu = QMenu(self.save)
        self.save.setMenu(self.menu)
        saves: dict[tuple[str, str], Callable[[api.Result, Path], object]] = {
            ("Result, as a new folder", "result"): api.save_result,
            ("Scores, as CSV", "scores.csv"): lambda r, to: save_landmark_scores(r.report, to),
            ("Transform for ITK", "transform.h5"): partial(_export, "itk"),
            ("Transform for ANTs, as a new folder", "ants"): partial(_export, "ants"),
            ("Transform for navis", "fields.h5"): partial(_export, "h5"),
        }
        for (title, name), write in saves.items():
            self.menu.addAction(f"{title}…", partial(self._save, title, name, write))
        self.menu.addAction("Chart, as PNG…", self._save_chart)
        buttons = self.to_template, self.to_specimen, self.save
        column(self, row(self.layer, *buttons, grows=self.layer))
        events = viewer.layers.events
        for changed in (events.inserted, events.removed, events.renamed):
            changed.connect(self._list_layers)

    def offer(self, result: api.Result, shown: tuple[api.Grid, tuple[int, ...]] | None) -> None:
        grid, axes = shown or (result.transform.specimen_grid, (-3, -2, -1))
        self._offered = result, grid, axes
        self._list_layers()

    def _list_layers(self) -> None:
        chosen, layers = self.layer.currentText(), self._viewer.layers
        self.layer.clear()
        self.layer.addItems([x.name for x in layers if isinstance(x, Image | Labels | Points)])
        self.layer.setCurrentText(chosen)

    def _send(self, to: Space) -> None:
        if self._offered is None or not self.layer.count():
            return
        result, grid, axes = self._offered
        layer = self._viewer.layers[self.layer.currentText()]
        try:
            job = sending(layer, result.transform, grid, axes, to)
        except api.DlbrError as error:
            return self._runner.say(str(error))
        self._runner.start(job, self._add)

    def _add(self, layers: list[LayerData]) -> None:
        for layer in layers:
            self._viewer.add_layer(Layer.create(*layer))

    def _ask(self, title: str, name: str) -> Path | None:
        """Nothing is ever replaced, so the dialog does not offer to."""
        option = QFileDialog.Option.DontConfirmOverwrite
        chosen = QFileDialog.getSaveFileName(self, title, name, options=option)[0]
        return Path(chosen) if chosen else None

    def _save(self, title: str, name: str, write: Callable[[api.Result, Path], object]) -> None:
        if self._offered and (path := self._ask(title, name)):
            result, runner = self._offered[0], self._runner
            runner.start(lambda _: write(result, path), lambda _: runner.say(f"Saved {path}"))

    def _save_chart(self) -> None:
        if path := self._ask("Chart, as PNG", "scores.png"):
            saved = not path.exists() and self._scores.chart.grab().save(str(path), "PNG")
            problem = f"{path} exists already, or cannot be written. Choose another name."
            self._runner.say(f"Saved {path}" if saved else problem)


def _export(kind: Literal["itk", "ants", "h5"], result: api.Result, path: Path) -> None:
    api.export_transform(result.transform, path, format=kind)
