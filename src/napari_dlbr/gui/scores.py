"""A result's name, status, flags and landmark scores."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QSizePolicy, QTreeWidgetItem, QWidget

import napari_dlbr as api
from napari_dlbr.gui.charts import Bars
from napari_dlbr.gui.models import scores
from napari_dlbr.gui.parts import STATUS_COLOURS, TextLabel, column, table

_COLUMNS = ("#", "Landmark", "Region", "NMI", "MSE")
_VALUE = Qt.ItemDataRole.UserRole


class _Row(QTreeWidgetItem):
    """Sorts by value and not by text. What was not imaged comes after every score."""

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        place = self.treeWidget().sortColumn()
        mine, theirs = (row.data(place, _VALUE) for row in (self, other))
        return mine is not None and (theirs is None or mine < theirs)


class Scores(QWidget):
    """The chart follows the table's order. `chosen` gives the number of a clicked landmark."""

    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.heading, self.status, self.flags = TextLabel(), TextLabel(), TextLabel()
        self.facts, self.guide = TextLabel(quiet=True), TextLabel(scores.NMI_GUIDE, quiet=True)
        self.chart, self.table = Bars(), table(_COLUMNS, wide=1)
        self.heading.setStyleSheet("font-weight: bold")
        self.table.setMinimumHeight(100)
        self.table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(3, Qt.SortOrder.AscendingOrder)
        self.table.model().layoutChanged.connect(self._order_bars)
        self.table.itemClicked.connect(lambda row: self._choose(row.data(0, _VALUE)))
        self.chart.chosen.connect(self._choose)
        words = self.heading, self.status, self.flags, self.facts
        column(self, *words, self.chart, self.guide, self.table, grows=self.table)

    def show_report(self, name: str, report: api.Report) -> None:
        self.heading.setText(scores.heading(name, report))
        self.status.setText(scores.verdict(report))
        self.status.setStyleSheet(f"font-weight: bold; color: {STATUS_COLOURS[report.status]}")
        self.flags.setText(scores.flags(report))
        self.facts.setText(scores.facts(report))
        self.table.clear()
        self.chart.report, self.chart.selected, rows = report, None, []
        for values in scores.table_rows(report):
            number, landmark, region, nmi, mse = values
            shown = scores.NOT_IMAGED if nmi is None else f"{nmi:.2f}"
            row = _Row([str(number), landmark, region, shown, "" if mse is None else f"{mse:.4f}"])
            for place, value in enumerate(values):
                row.setData(place, _VALUE, value)
            rows.append(row)
        self.table.addTopLevelItems(rows)
        self._order_bars()

    def select(self, number: int) -> None:
        for row in self.table.findItems(str(number), Qt.MatchFlag.MatchExactly):
            self.table.setCurrentItem(row)
        self.chart.selected = number
        self.chart.update()

    def _choose(self, number: int) -> None:
        self.select(number)
        self.chosen.emit(number)

    def _order_bars(self) -> None:
        rows = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
        self.chart.order = [row.data(0, _VALUE) for row in rows if row is not None]
        self.chart.update()
