"""A dock's scene, changed a step at a time and tied to its table of scores."""

from collections import deque
from collections.abc import Iterable
from functools import partial

from napari import Viewer
from napari.utils.events import Event
from qtpy.QtCore import QObject, QTimer

from napari_dlbr.gui.layers import LayerData, tags
from napari_dlbr.gui.models.display import go_to_landmark
from napari_dlbr.gui.models.scene import Scene, Step
from napari_dlbr.gui.scores import Scores


class ResultView(QObject):
    """Changes wait their turn, one to each pass of the event loop, so the window stays alive."""

    def __init__(self, viewer: Viewer, scores: Scores) -> None:
        super().__init__(scores)
        self._viewer, self._scores, self.scene = viewer, scores, Scene(viewer)
        self._waiting: deque[Step] = deque()
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._next)
        scores.chosen.connect(self._go_to_landmark)
        viewer.layers.events.inserted.connect(self._follow_selection)

    @property
    def adding(self) -> bool:
        return bool(self._waiting)

    def later(self, *steps: Step) -> None:
        self._waiting.extend(steps)
        self._timer.start(5)

    def show(self, layers: list[LayerData], *, afresh: bool = False) -> None:
        """Show these layers in place of the present ones, and of any that still wait."""
        self._waiting.clear()
        if afresh:
            self.scene.start_afresh()
        self.later(*self.scene.replace(layers))

    def add(self, layers: Iterable[LayerData]) -> None:
        self.later(*(partial(self.scene.add, layer) for layer in layers))

    def _next(self) -> None:
        if self._waiting:
            self._waiting.popleft()()
        else:
            self._timer.stop()

    def _follow_selection(self, inserted: Event) -> None:
        if inserted.value.metadata.get(tags.ROLE) == "landmarks":
            inserted.value.selected_data.events.items_changed.connect(self._landmark_picked)

    def _landmark_picked(self) -> None:
        if (layer := self.scene.layer("landmarks")) is not None and layer.selected_data:
            self._scores.select(int(layer.features["number"][min(layer.selected_data)]))

    def _go_to_landmark(self, number: int) -> None:
        if (layer := self.scene.layer("landmarks")) is not None:
            go_to_landmark(self._viewer, layer, number)
