"""Make a brain's result, with all that a person has decided about that brain."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.report import WHOLE, Flag, Report
from napari_dlbr.core.result import Result
from napari_dlbr.io.atomic import updating
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import earlier_results, stored_transform
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.workflows.batch.changes import outdated
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.decisions import pairs_of, record_repairs
from napari_dlbr.workflows.inputs import Input
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.repair import repeat_repairs

_SAME_SPACE = 0.01
"""Two templates whose corners lie within this share of their length show the same space."""
_PAIRS_NOT_APPLIED = (
    "This brain was repaired on another template, or with its slices running the other way, so "
    "those pairs do not apply here. They are kept, and come back with the earlier settings. "
    "Look at this fit, and repair it if it needs it."
)


def make_result(job: Job, read: Input, registrar: Registrar, progress: Progress) -> Result:
    """Fit a brain, unless its stored map still holds; and add its repairs and its review."""
    with updating(job.folder.parent):
        history = _history(job)
    present = history.get(job.folder)
    stale = present and outdated(job, present, registrar.settings, registrar.template)
    if present is None or stale == "map":
        fitted = registrar.register(read, progress=progress)
        result = _with_repairs(fitted, history, read, registrar, progress)
    else:
        result = _from_stored_map(job.folder, present, read, registrar, progress)
        if stale != "verdict":
            kept = dict(present).keys() - {"format_version", "settings", "seconds", "provenance"}
            result = result.with_report(**{name: getattr(present, name) for name in kept})
    reviews = [(folder, report.review) for folder, report in history.items() if report.review]
    if not reviews:
        return result
    folder, review = max(reviews, key=lambda each: (each[0] == job.folder, each[1].time))
    return result.with_review(review, stored_transform(folder))


def _history(job: Job) -> dict[Path, Report]:
    """Read every result of this brain: those in its own folder first, and the newest first."""
    found = {}
    for result in sorted(job.history, key=lambda folder: folder != job.folder):
        for folder in (result, *reversed(earlier_results(result))):
            with suppress(UnreadableFile):
                if job.is_in(report := load_report(folder)):
                    found[folder] = report
    return found


def _from_stored_map(
    folder: Path, report: Report, read: Input, registrar: Registrar, progress: Progress
) -> Result:
    transform, settings = load_transform(folder), registrar.settings
    read = replace(read, volume=replace(read.volume, grid=transform.specimen_grid))
    ours = settings.method == "default" and settings.refine and not settings.affine_only
    refined = ours or bool(report.provenance.edits)
    result = registrar.revise(read, transform, report.channel - 1, [], progress, refined=refined)
    return record_repairs(result, report, [])


def _with_repairs(
    fitted: Result,
    history: dict[Path, Report],
    read: Input,
    registrar: Registrar,
    progress: Progress,
) -> Result:
    """Repeat the repairs of the brain's newest result that lies in the same space as this one."""
    ours, unusable = fitted.transform, False
    tolerance = _SAME_SPACE * ours.template_grid.extent.max()
    for folder, report in history.items():
        theirs, edits = stored_transform(folder) or ours, report.provenance.edits
        if (
            report.provenance.backwards != fitted.report.provenance.backwards
            or theirs.specimen_grid.shape != ours.specimen_grid.shape
            or np.abs(theirs.template_grid.corners() - ours.template_grid.corners()).max()
            > tolerance
        ):
            unusable |= bool(edits)
            continue
        if edits:
            repairs = [
                (e.time, pairs_of(e, theirs.specimen_grid, ours.specimen_grid)) for e in edits
            ]
            return repeat_repairs(registrar, read, fitted, repairs, progress)
        break
    if not unusable:
        return fitted
    flags = [*fitted.report.flags, Flag(region=WHOLE, message=_PAIRS_NOT_APPLIED, kind="fit")]
    status = "failed" if fitted.report.status == "failed" else "review"
    return fitted.with_report(flags=flags, status=status)
