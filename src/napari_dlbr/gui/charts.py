"""Two small charts, painted in the theme's own text colour."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QFont, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QLabel

import napari_dlbr as api
from napari_dlbr.gui.layers.landmarks import NMI_RANGE, nmi_colours
from napari_dlbr.gui.parts import COLOURS

_LINE = 16
_RIGHT = Qt.AlignmentFlag.AlignRight
_MOST_POINTS = 400
_AXIS = 32
_GUIDES = (0.3, 0.5)
_MOST_MSE = 0.03
_FAINT = QColor(128, 128, 128, 40)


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
    """Each landmark's scores, on the same scales for every brain and in the ellipsoids' colours.

    `order` lists the landmarks' numbers, and `chosen` gives the one that is clicked.
    """

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.report: api.Report | None = None
        self.order: list[int] = []
        self.selected: int | None = None
        self.setFixedHeight(112)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        place = (event.position().x() - _AXIS) / (self.width() - _AXIS) * len(self.order)
        if 0 <= place < len(self.order):
            self.chosen.emit(self.order[int(place)])

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.report is None or not self.order:
            return
        marks, width = [self.report.landmarks[n - 1] for n in self.order], self.width() - _AXIS
        nmi, mse = [mark.local_nmi for mark in marks], [mark.local_mse for mark in marks]
        colours = [QColor.fromRgbF(*colour) for colour in nmi_colours(nmi)]
        upper, lower = QRectF(_AXIS, _LINE, width, 62), QRectF(_AXIS, 94, width, 17)
        with self.painter() as painter:
            painter.setFont(QFont(self.font().family(), 8))
            title = f"Local NMI at each landmark. Mean: {self.report.metrics.local_nmi:.2f}"
            painter.drawText(QPointF(_AXIS, upper.top() - 4), title)
            painter.drawText(QPointF(_AXIS, lower.top() - 3), "Local squared error (MSE)")
            self._bars(painter, upper, nmi, colours, (0, *_GUIDES, NMI_RANGE[1]))
            self._bars(painter, lower, mse, [QColor("#8a94a0")] * len(mse), (_MOST_MSE,))

    def _bars(
        self,
        painter: QPainter,
        area: QRectF,
        values: list[float | None],
        colours: list[QColor],
        ticks: tuple[float, ...],
    ) -> None:
        """Draw one panel, whose top is the last of `ticks`. A missing value gets a cross."""
        painter.fillRect(area, _FAINT)
        for tick in ticks:
            y = area.bottom() - area.height() * tick / ticks[-1]
            painter.fillRect(QRectF(area.left(), y, area.width(), 1), QColor(128, 128, 128, 140))
            painter.drawText(QRectF(0, y - 7, _AXIS - 4, 14), _RIGHT, f"{tick:g}")
        width = area.width() / len(values)
        for place, (number, value) in enumerate(zip(self.order, values, strict=True)):
            height = _LINE if value is None else area.height() * min(value / ticks[-1], 1)
            left = area.left() + (place + 0.1) * width
            box = QRectF(left, area.bottom() - height, 0.8 * width, height)
            if value is None:
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, "×")
            else:
                painter.fillRect(box, colours[place])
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
            painter.setFont(QFont(self.font().family(), 8))
            text = painter.pen()
            panels = zip(self.panels(len(self.curves)), self.curves.items(), COLOURS, strict=False)
            for panel, (title, curve), colour in panels:
                parts = np.array_split(curve, min(len(curve), _MOST_POINTS))
                steps, values = np.transpose([part.mean(axis=0) for part in parts])
                painter.setPen(text)
                painter.drawText(panel, 0, f"{title}: {values[-1]:.3g} at step {curve[-1, 0]:.0f}")
                painter.drawText(panel, _RIGHT, f"{values.min():.3g} to {values.max():.3g}")
                area = panel.adjusted(3, _LINE + 3, -3, -3)
                painter.fillRect(area.adjusted(-3, -3, 3, 3), _FAINT)
                heights = (values - values.min()) / (np.ptp(values) or 1) * area.height()
                xs, ys = area.left() + steps / last * area.width(), area.bottom() - heights
                line = QPolygonF([QPointF(x, y) for x, y in zip(xs, ys, strict=True)])
                painter.setPen(QPen(QColor(colour), 1.5))
                painter.drawPolyline(line)
                painter.drawEllipse(QPointF(xs[-1], ys[-1]), 2, 2)
