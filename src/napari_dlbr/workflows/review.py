"""A person's decisions about results, and the summary that shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from napari_dlbr.core.report import Report, Review, now
from napari_dlbr.io.atomic import updating
from napari_dlbr.io.contact_sheet import save_contact_sheet
from napari_dlbr.io.reports import load_report, save_report
from napari_dlbr.io.results import finish_superseding, is_or_was_result
from napari_dlbr.io.summary import (
    SUMMARY_FILE,
    Outcome,
    check_summary_is_ours,
    load_outcomes,
    save_summary,
)


def review_result(
    result: str | Path, decision: Literal["accepted", "rejected"], reason: str = ""
) -> Report:
    """Accept or reject a brain. The decision lasts through repairs and reruns, until it is changed.

    Averages and comparisons take the `ok` and the accepted brains, and never a rejected one.
    """
    folder = result_folder(result)
    review = Review(decision=decision, reason=reason, time=now())
    with updating(folder.parent):
        report = load_report(folder).model_copy(update={"review": review})
        save_report(report, folder)
    refresh_batch_of(folder)
    return report


def result_folder(result: str | Path) -> Path:
    """Return a result's full path, with any change that a killed run left half done completed."""
    folder = Path(result).resolve()
    if not is_or_was_result(folder):
        load_report(folder)  # it says what is wrong, before a lock is made
    with updating(folder.parent):
        finish_superseding(folder)
    return folder


def refresh_batch_of(result: Path) -> None:
    """Bring the summary beside a result up to date, if it is part of a batch."""
    if (result.parent / SUMMARY_FILE).exists():
        refresh_summary(result.parent)


def refresh_summary(batch: Path, failures: Sequence[Outcome] | None = None) -> None:
    """Rewrite the summary from the reports. `failures` replaces the rows that have no result."""
    with updating(batch):
        check_summary_is_ours(batch)
        rows = load_outcomes(batch)
        if failures is not None:
            rows = [*failures, *(row for row in rows if row.result)]
        save_summary(batch, rows)
        save_contact_sheet(batch, rows)
