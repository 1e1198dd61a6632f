"""The Compare dock's dot plots. Importing this imports matplotlib, which takes a second."""

from pathlib import Path
from typing import Any

from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from qtpy.QtCore import Qt, Signal

from napari_dlbr.analysis.cohort import Brain
from napari_dlbr.analysis.comparison import QUANTITIES, Comparison
from napari_dlbr.analysis.figures import draw_dots
from napari_dlbr.gui.models.compare import brain_at
from napari_dlbr.io.panels import journal_style


class DotPlot(FigureCanvasQTAgg):
    """A region's intensity and volume, as in the saved panels. Each dot stands for a brain."""

    pointed_at = Signal(str)
    clicked = Signal(Path)

    def __init__(self) -> None:
        super().__init__(Figure(layout="constrained"))
        self.setFixedHeight(250)
        self._shown: tuple[Comparison, int] | None = None
        self.mpl_connect("motion_notify_event", self._hover)
        self.mpl_connect("button_press_event", self._click)

    @journal_style()
    def show_region(self, comparison: Comparison, index: int) -> None:
        self._shown = comparison, index
        self.figure.clear()
        for number, quantity in enumerate(QUANTITIES, 1):
            axes = self.figure.add_subplot(1, len(QUANTITIES), number)
            draw_dots(axes, comparison, quantity, index)
        self.draw()

    def _brain(self, event: Any) -> Brain | None:
        if self._shown is None or (axes := event.inaxes) is None:
            return None
        (comparison, index), quantity = self._shown, QUANTITIES[self.figure.axes.index(axes)]
        size = axes.viewLim.width, axes.viewLim.height
        return brain_at(comparison, quantity, index, (event.xdata, event.ydata), size)

    def _hover(self, event: Any) -> None:
        brain = self._brain(event)
        self.setCursor(Qt.CursorShape.PointingHandCursor if brain else Qt.CursorShape.ArrowCursor)
        self.pointed_at.emit(f"{brain.name} ({brain.group}): click to open it." if brain else "")

    def _click(self, event: Any) -> None:
        if brain := self._brain(event):
            self.clicked.emit(brain.folder)
