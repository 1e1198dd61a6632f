"""Small pieces that the docks share."""

from collections.abc import Callable
from typing import Any

from napari import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHeaderView,
    QLabel,
    QPushButton,
    QScrollArea,
    QTreeWidget,
    QWidget,
)
from superqt import QCollapsible

from napari_dlbr.core.errors import in_plain_words

# From Okabe and Ito's palette for colour-blind readers. They show on dark and light alike.
COLOURS = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#0072B2", "#999999")
STATUS_COLOURS = {"ok": "#1fa774", "review": "#d98c00", "failed": "#e5533d"}


class Dock(QScrollArea):
    """A column of widgets that scrolls, so that it never forces the window to grow."""

    def fill(self, *widgets: QWidget, grows: QWidget | None = None) -> None:
        body = QWidget()
        column(body, *widgets, grows=grows, margin=8).addStretch(1)
        self.setWidget(body)
        self.setWidgetResizable(True)
        self.setMinimumWidth(400)


class TextLabel(QLabel):
    """A label that wraps, names options as forms do, and never takes a file's name for markup."""

    def __init__(self, text: str = "", *, quiet: bool = False) -> None:
        super().__init__(text)
        if quiet:
            self.setStyleSheet("font-size: 8pt")
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)

    def setText(self, text: str) -> None:
        super().setText(in_plain_words(text))
        self.setVisible(bool(text))


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setToolTip(tip)
    made.clicked.connect(lambda: action())
    return made


def choice() -> QComboBox:
    """A list that does not widen the dock to fit a long name."""
    box = QComboBox()
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


def table(columns: tuple[str, ...], *, wide: int) -> QTreeWidget:
    """Rows to choose from. The column `wide` takes the room that the others leave."""
    made = QTreeWidget()
    made.setHeaderLabels(columns)
    made.setRootIsDecorated(False)
    made.setUniformRowHeights(True)
    made.header().setStretchLastSection(False)
    made.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    made.header().setSectionResizeMode(wide, QHeaderView.ResizeMode.Stretch)
    return made


def column(
    holder: QWidget, *widgets: QWidget, grows: QWidget | None = None, margin: int = 0
) -> QBoxLayout:
    """Lay widgets out in `holder`, one below the other."""
    layout = QBoxLayout(QBoxLayout.Direction.TopToBottom, holder)
    layout.setSpacing(4)
    layout.setContentsMargins(margin, margin, margin, margin)
    for widget in widgets:
        layout.addWidget(widget, stretch=100 * (widget is grows))
    return layout


def row(*widgets: QWidget, grows: QWidget | None = None) -> QWidget:
    holder = QWidget()
    column(holder, *widgets, grows=grows).setDirection(QBoxLayout.Direction.LeftToRight)
    return holder


def folded(title: str, *widgets: QWidget) -> QCollapsible:
    section = QCollapsible(title)
    if layout := section.layout():
        layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        section.addWidget(widget)
    return section


def open_dock(viewer: Viewer, name: str) -> Any:
    """One of our docks, opened if need be, and in front of the others."""
    holder, dock = viewer.window.add_plugin_dock_widget("napari-dlbr", name)
    holder.show()
    holder.raise_()
    return dock
