"""A batch at a glance: `summary.csv`, and the contact sheet beside it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.core.report import Report, Status
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.reports import find_results, load_report
from napari_dlbr.io.table_writing import begins_with, header_line, write_table

SUMMARY_FILE, SHEET_FILE = "summary.csv", "summary.html"
SHEET_START = '<!doctype html>\n<meta name="generator" content="napari-dlbr">'

_FAILURES_FILE = ".dlbr-failures.json"


@dataclass(frozen=True)
class Outcome:
    """One row of the summary. A stack that could not be registered has no `result` folder."""

    input: str
    status: Status
    message: str
    result: str = ""
    series: int | None = None
    time_point: int | None = None
    channel: str = ""
    local_nmi: float | None = None
    global_nmi: float | None = None
    ncc: float | None = None
    agreement: float | None = None
    decision: str = ""
    reason: str = ""

    @classmethod
    def of(cls, folder: Path, report: Report) -> "Outcome":
        source, metrics, review = report.provenance.input, report.metrics, report.review
        return cls(
            source.path or source.name,
            report.status,
            report.message,
            folder.name,
            source.series,
            source.time_point,
            f"{report.channel} ({report.channels[report.channel - 1]})",
            round(metrics.local_nmi, 4),
            round(metrics.global_nmi, 4),
            round(metrics.ncc, 4),
            round(min(region.agreement for region in report.regions), 4),
            "" if review is None else review.decision,
            "" if review is None else review.reason,
        )

    @property
    def key(self) -> tuple[str, int | None, int | None]:
        return self.input, self.series, self.time_point


_COLUMNS = [column.name for column in fields(Outcome)]


def worst_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    order = ["failed", "review", "ok"]
    return sorted(
        outcomes, key=lambda row: (order.index(row.status), row.agreement or 0, row.input)
    )


def load_outcomes(batch: str | Path) -> list[Outcome]:
    """Every result in a batch's folder, and every stack that gave none, worst first."""
    batch = Path(batch)
    rows = []
    for folder in find_results(batch):
        with suppress(UnreadableFile):
            rows.append(Outcome.of(folder, load_report(folder)))
    with suppress(FileNotFoundError, ValueError, TypeError):  # running again finds them anew
        rows += [Outcome(**row) for row in json.loads((batch / _FAILURES_FILE).read_bytes())]
    return worst_first(rows)


def check_summary_is_ours(batch: Path) -> None:
    for name, start in ((SUMMARY_FILE, header_line(_COLUMNS)), (SHEET_FILE, SHEET_START)):
        if (batch / name).exists() and not begins_with(batch / name, start):
            raise UsageError(
                f"{batch / name} is not as dlbr wrote it, and would be replaced. "
                "Rename it, or choose another folder."
            )


def save_summary(batch: Path, outcomes: Iterable[Outcome]) -> None:
    rows = [asdict(outcome) for outcome in worst_first(outcomes)]
    with staged(batch / _FAILURES_FILE, replace=True) as partial:
        partial.write_text(json.dumps([row for row in rows if not row["result"]]), "ascii")
    write_table(batch / SUMMARY_FILE, _COLUMNS, [list(row.values()) for row in rows], replace=True)
