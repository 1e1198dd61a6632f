"""A batch at a glance: `summary.csv`, and the contact sheet beside it."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from math import inf
from pathlib import Path, PureWindowsPath

from napari_dlbr.core.errors import UnreadableFile, UsageError, in_plain_words
from napari_dlbr.core.report import Report, Source, Status
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.reports import find_results, load_report
from napari_dlbr.io.table_writing import begins_with, write_table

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
    group: str = ""
    slices: str = ""
    """Which way the slices were taken to run: forwards or backwards."""
    slice_direction: str = ""
    """The same in a sentence, with the reason."""
    error_um: float | None = None
    """The estimated error of the worst region."""

    @classmethod
    def of(cls, folder: Path, report: Report) -> "Outcome":
        source, metrics, review = report.provenance.input, report.metrics, report.review
        return cls(
            source.path or source.name,
            report.status,
            " ".join(filter(None, [report.message, _lapsed_acceptance(report)])),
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
            group_of(source),
            "backwards" if report.provenance.backwards else "forwards",
            report.provenance.slice_direction,
            None if report.error_um is None else round(report.error_um, 1),
        )

    @property
    def key(self) -> tuple[str, int | None, int | None]:
        return self.input, self.series, self.time_point


_COLUMNS = [column.name for column in fields(Outcome)]
_FIRST_COLUMNS = _COLUMNS[: _COLUMNS.index("group")]
"""Those that every release writes, by which a table is known to be ours."""


def group_of(source: Source) -> str:
    """Return a brain's group. Results of format version 1 record only the stack's path."""
    # A Windows path takes either kind of slash.
    return source.group or (PureWindowsPath(source.path).parent.name if source.path else "")


def _lapsed_acceptance(report: Report) -> str:
    if report.usable or report.review is None or report.review.decision == "rejected":
        return ""
    return "It was accepted with another map. Look at this one, and accept it again."


def mixed_slices(outcomes: Iterable[Outcome]) -> str:
    """Return a warning if some stacks' slices run forwards and others' backwards, or else ""."""
    counts = Counter(row.slices for row in outcomes if row.slices)
    if len(counts) < 2:
        return ""
    return (
        f"The slices of {counts['forwards']} of these stacks were taken to run forwards, and those "
        f"of {counts['backwards']} backwards. If all were scanned alike, some have left and right "
        "swapped. The summary gives the reason for each, and `reversed_slices` turns one round."
    )


def worst_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """By status, and then by estimated error. Older results have only their agreement."""
    order = ["failed", "review", "ok"]

    def rank(row: Outcome) -> tuple[int, float, float, str]:
        return order.index(row.status), -(row.error_um or inf), row.agreement or 0, row.input

    return sorted(outcomes, key=rank)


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
    for name, start in ((SUMMARY_FILE, ",".join(_FIRST_COLUMNS)), (SHEET_FILE, SHEET_START)):
        if (batch / name).exists() and not begins_with(batch / name, start):
            raise UsageError(
                f"{batch / name} is not as dlbr wrote it, and would be replaced. "
                "Rename it, or choose another folder."
            )


def save_summary(batch: Path, outcomes: Iterable[Outcome]) -> None:
    rows = [asdict(outcome) for outcome in worst_first(outcomes)]
    with staged(batch / _FAILURES_FILE, replace=True) as partial:
        partial.write_text(json.dumps([row for row in rows if not row["result"]]), "ascii")
    cells = [list((row | {"message": in_plain_words(row["message"])}).values()) for row in rows]
    write_table(batch / SUMMARY_FILE, _COLUMNS, cells, replace=True)
