"""A result's status, flags and landmark scores."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

import napari_dlbr as api
from napari_dlbr.core.report import LandmarkScore
from napari_dlbr.gui.charts import Bars
from napari_dlbr.gui.parts import TextLabel, column

_VERDICTS = {"ok": "OK: no problem was found.", "review": "Please review:", "failed": "Failed:"}
_COLUMNS = ("Landmark", "Region", "NMI", "MSE")
_LANDMARK = Qt.ItemDataRole.UserRole


class Scores(QWidget):
    """The chart follows the table's order. `chosen` gives the landmark that was clicked."""

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._marks: list[LandmarkScore] = []
        self.status, self.details, self.chart = TextLabel(), TextLabel(), Bars()
        self.status.setStyleSheet("font-weight: bold")
        self.table = table = QTableWidget(0, len(_COLUMNS))
        table.setHorizontalHeaderLabels(_COLUMNS)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(22)
        table.setWordWrap(False)
        table.setMinimumHeight(110)
        table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        header = table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.setSortIndicator(1, Qt.SortOrder.AscendingOrder)
        table.model().layoutChanged.connect(self._order_bars)
        table.itemClicked.connect(lambda item: self._choose(item.data(_LANDMARK)))
        self.chart.chosen.connect(self._choose)
        column(self, self.status, self.details, self.chart, table)

    def show_report(self, report: api.Report) -> None:
        self._marks = marks = report.landmarks
        self.status.setText(_VERDICTS[report.status])
        self.details.setText(
            "".join(f"• {flag.message}\n" for flag in report.flags)
            + f"Reference: {report.channels[report.channel - 1]}. Local NMI "
            f"{report.metrics.local_nmi:.3f}. Landmarks: {report.landmark_kind}."
        )
        self.table.setSortingEnabled(False)
        self.table.setRowCount(len(marks))
        # Sorting is stable, so within a region the worst come first.
        worst_first = sorted(enumerate(marks), key=lambda each: each[1].local_nmi or 0)
        for row, (number, mark) in enumerate(worst_first):
            scores = ((mark.local_nmi, 3), (mark.local_mse, 4))
            numbers = ["" if score is None else round(score, digits) for score, digits in scores]
            for place, value in enumerate((mark.name, mark.region, *numbers)):
                item = QTableWidgetItem()
                item.setData(Qt.ItemDataRole.DisplayRole, value)
                item.setData(_LANDMARK, number)
                self.table.setItem(row, place, item)
        self.table.setSortingEnabled(True)
        self._order_bars()

    def select(self, landmark: int) -> None:
        self.table.selectRow(self._order().index(landmark))
        self.chart.selected = landmark
        self.chart.update()

    def _choose(self, landmark: int) -> None:
        self.select(landmark)
        self.chosen.emit(landmark)

    def _order(self) -> list[int]:
        items = (self.table.item(row, 0) for row in range(self.table.rowCount()))
        return [item.data(_LANDMARK) for item in items if item is not None]

    def _order_bars(self) -> None:
        self.chart.bars = {number: self._marks[number] for number in self._order()}
        self.chart.update()
