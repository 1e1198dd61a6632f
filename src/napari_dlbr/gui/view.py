"""The layers that a dock has put into the viewer, tied to its table of scores."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer

import napari_dlbr as api
from napari_dlbr.gui.layers import OURS, LayerData
from napari_dlbr.gui.scores import Scores

_WITH_LEGEND = ("ellipsoids", "displacement", "Jacobian")


class ResultView(QObject):
    """Changes wait their turn, one to each pass of the event loop, so the window stays alive."""

    def __init__(self, viewer: Viewer, scores: Scores) -> None:
        super().__init__(scores)
        self._viewer, self._scores = viewer, scores
        self._report: api.Report | None = None
        self._waiting: deque[Callable[[], object]] = deque()
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._next)
        scores.chosen.connect(self._go_to_landmark)

    @property
    def adding(self) -> bool:
        return bool(self._waiting)

    def later(self, change: Callable[[], object]) -> None:
        self._waiting.append(change)
        self._timer.start(15)

    def clear(self) -> None:
        """Remove our layers in one go: with Mesa, napari can crash if it draws between two."""
        self._waiting.clear()
        layers = self._viewer.layers
        if ours := self.named(""):
            layers.selection.clear()
            with layers.batched_update():
                for layer in ours:
                    layers.remove(layer)

    def hide_others(self) -> None:
        """Hide the user's layers, which lie in the specimen's space."""
        for layer in self._viewer.layers:
            if OURS not in layer.metadata:
                layer.visible = False

    def add(self, layers: Iterable[LayerData]) -> None:
        for layer in layers:
            self.later(partial(self._add, *layer))

    def named(self, start: str) -> list[Layer]:
        return [x for x in self._viewer.layers if OURS in x.metadata and x.name.startswith(start)]

    def show_report(self, report: api.Report) -> None:
        self._report = report
        self._scores.show_report(report)

    def look_at(self, points: np.ndarray) -> None:
        """Show everything, at the usual depth of some points."""
        self.later(self._viewer.reset_view)
        self.later(lambda: self._viewer.dims.set_point(-3, float(np.median(points[:, 0]))))

    def _next(self) -> None:
        if self._waiting:
            self._waiting.popleft()()
        else:
            self._timer.stop()

    def _add(self, data: object, style: dict[str, Any], kind: str) -> None:
        layer = self._viewer.add_layer(Layer.create(data, style | {"metadata": {OURS: kind}}, kind))
        if layer.name.startswith(_WITH_LEGEND):
            layer.colorbar.visible = True
        if layer.name.startswith("landmarks"):
            layer.selected_data.events.items_changed.connect(self._landmark_picked)

    def _landmark_picked(self, added: tuple[int, ...], _removed: object) -> None:
        count = len(self._report.landmarks) if self._report else 0
        for landmark in (n for n in added[:1] if n < count):
            self._scores.select(landmark)

    def _go_to_landmark(self, index: int) -> None:
        assert self._report is not None
        mark = self._report.landmarks[index]
        self._viewer.dims.set_point((-3, -2, -1), (mark.z, mark.y, mark.x))
        self._viewer.scene.camera.center = (mark.z, mark.y, mark.x)
        for layer in self.named("landmarks"):
            layer.selected_data = {index} & set(range(len(layer.data)))
