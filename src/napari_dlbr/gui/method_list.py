"""Methods as rows of a Qt list, under their headings."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QFont, QStandardItem, QStandardItemModel
from qtpy.QtWidgets import QComboBox, QStyledItemDelegate
from superqt.utils import signals_blocked

from napari_dlbr.gui.models.methods import Entry, method_entries

NAME = Qt.ItemDataRole.UserRole


def fill_with_methods(model: QStandardItemModel, entries: list[Entry]) -> list[QStandardItem]:
    """Replace a model's rows, and return those of the methods that can be used."""
    model.clear()
    usable = []
    for entry in entries:
        item = QStandardItem(entry.label)
        item.setData(entry.name, NAME)
        item.setToolTip(entry.tip)
        item.setEnabled(entry.usable)
        item.setEditable(False)
        if not entry.name:
            font = QFont()
            font.setBold(True)
            item.setFont(font)
            item.setForeground(QColor("#3f97d8"))
        elif entry.usable:
            usable.append(item)
        else:
            item.setForeground(QColor("#8a8a8a"))
        model.appendRow(item)
    return usable


class MethodBox(QComboBox):
    """Chooses one method. Those that lack weights or a program say so, and cannot be chosen."""

    def __init__(self) -> None:
        super().__init__()
        self._rows = QStandardItemModel(self)
        self.setModel(self._rows)
        self.setItemDelegate(QStyledItemDelegate(self))  # a menu's would ignore fonts and colours
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMaxVisibleItems(30)
        self.list_methods([], "default")

    @property
    def method(self) -> str:
        return self.currentData(NAME) or "default"

    def list_methods(self, with_weights: list[str], chosen: str) -> None:
        with signals_blocked(self):
            fill_with_methods(self._rows, method_entries(with_weights))
            self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 20)
            self.setCurrentIndex(self.findData(chosen, NAME))
