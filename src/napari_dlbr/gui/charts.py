"""Two small charts, painted in the theme's own text colour."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QLabel

from napari_dlbr.core.report import LandmarkScore
from napari_dlbr.gui.parts import COLOURS

_LINE = 16
_RIGHT = Qt.AlignmentFlag.AlignRight
_MOST_POINTS = 400


class _Chart(QLabel):
    """A label, because napari's style sheet gives labels the theme's colours."""

    def painter(self) -> QPainter:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(self.palette().windowText().color())
        return painter

    def panels(self, count: int, top: float = 0) -> list[QRectF]:
        height = (self.height() - top) / count
        return [QRectF(0, top + n * height, self.width(), height - 2) for n in range(count)]


class Bars(_Chart):
    """Each landmark's scores, coloured by region. `chosen` gives the landmark that is clicked."""

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.bars: dict[int, LandmarkScore] = {}
        self.selected: int | None = None
        self.setFixedHeight(116)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.bars:
            place = int(event.position().x() / self.width() * len(self.bars))
            self.chosen.emit(list(self.bars)[min(place, len(self.bars) - 1)])

    def paintEvent(self, event: QPaintEvent) -> None:
        regions = dict.fromkeys(mark.region for _, mark in sorted(self.bars.items()))
        colours = {name: QColor(COLOURS[n % len(COLOURS)]) for n, name in enumerate(regions)}
        with self.painter() as painter:
            left = 0
            for name, colour in colours.items():
                painter.fillRect(QRectF(left, 3, 10, 10), colour)
                painter.drawText(left + 14, _LINE - 4, name)
                left += 28 + painter.fontMetrics().horizontalAdvance(name)
            for panel, score in zip(self.panels(2, _LINE), ("nmi", "mse"), strict=True):
                values = [getattr(mark, f"local_{score}") or 0 for mark in self.bars.values()]
                top, width = max(values, default=0) or 1, panel.width() / max(len(values), 1)
                painter.drawText(panel, _RIGHT, f"local {score.upper()}, 0 to {top:.2g}")
                for place, (number, value) in enumerate(zip(self.bars, values, strict=True)):
                    height = (panel.height() - _LINE) * value / top
                    box = QRectF(place * width, panel.bottom() - height, 0.8 * width, height)
                    painter.fillRect(box, colours[self.bars[number].region])
                    if number == self.selected:
                        painter.drawRect(box)


class Curves(_Chart):
    """One panel for each curve, as (steps, values) by its title."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[str, np.ndarray] = {}

    def show_curves(self, curves: dict[str, np.ndarray]) -> None:
        self.curves = curves
        self.setMinimumHeight(70 * len(curves))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.curves:
            return
        last = max(max(curve[:, 0].max() for curve in self.curves.values()), 1)
        with self.painter() as painter:
            text = painter.pen()
            panels = zip(self.panels(len(self.curves)), self.curves.items(), COLOURS, strict=False)
            for panel, (title, curve), colour in panels:
                parts = np.array_split(curve, min(len(curve), _MOST_POINTS))
                steps, values = np.transpose([part.mean(axis=0) for part in parts])
                painter.setPen(text)
                painter.drawText(panel, 0, f"{title}: {values[-1]:.4g} at step {curve[-1, 0]:.0f}")
                painter.drawText(panel, _RIGHT, f"{values.min():.3g} to {values.max():.3g}")
                area = panel.adjusted(3, _LINE + 3, -3, -3)
                painter.fillRect(area.adjusted(-3, -3, 3, 3), QColor(128, 128, 128, 30))
                heights = (values - values.min()) / (np.ptp(values) or 1) * area.height()
                xs, ys = area.left() + steps / last * area.width(), area.bottom() - heights
                line = QPolygonF([QPointF(x, y) for x, y in zip(xs, ys, strict=True)])
                painter.setPen(QPen(QColor(colour), 1.5))
                painter.drawPolyline(line)
                painter.drawEllipse(QPointF(xs[-1], ys[-1]), 2, 2)
