"""One stack of a batch, in three steps, so that reading and writing can overlap fitting.

What needs torch is imported late, so that reading the first stack can overlap that too.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_dlbr.core.errors import Cancelled, DlbrError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.report import Report
from napari_dlbr.core.result import Result
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import claimed, updating
from napari_dlbr.io.reports import load_report, save_report
from napari_dlbr.io.results import finish_superseding, save_result
from napari_dlbr.io.stacks import check_writable
from napari_dlbr.io.summary import Outcome, group_of
from napari_dlbr.workflows.batch.changes import outdated
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.inputs import Input, read_input

if TYPE_CHECKING:
    from napari_dlbr.workflows.registrar import Registrar


@dataclass(frozen=True)
class Finished:
    """A stack that has ended. It was `skipped` if its result was there, and up to date."""

    outcome: Outcome
    skipped: bool = False


def load(job: Job, template: Template, settings: Settings) -> Input | Finished:
    """Read a job's stack, unless its result is up to date."""
    part = job.part
    which = {"series": part.series, "time_point": part.time_point}
    if job.folder in job.history:
        with updating(job.folder.parent):
            finish_superseding(job.folder)
            report = load_report(job.folder)
            if outdated(job, report, settings, template) is None:
                return Finished(Outcome.of(job.folder, _follow_stack(job, report)), skipped=True)
    read = read_input(part.path, settings.model_copy(update=which), next(iter(job.hashes), None))
    return replace(read, source=read.source.model_copy(update={"group": part.group}))


def _follow_stack(job: Job, report: Report) -> Report:
    """Record where a finished result's stack now lies, if it has been moved or renamed."""
    part, source = job.part, report.provenance.input
    regrouped = part.group not in (group_of(source), part.path.parent.name)
    if source.path == str(part.path) and not regrouped:
        return report
    moved = {"name": part.path.name, "path": str(part.path), "group": part.group}
    provenance = report.provenance.model_copy(update={"input": source.model_copy(update=moved)})
    report = report.model_copy(update={"provenance": provenance})
    save_report(report, job.folder)
    return report


def fit(
    job: Job, loaded: Callable[[], Input | Finished], registrar: "Registrar", progress: Progress
) -> Callable[[], Finished]:
    """Register a stack, and return the step that saves it, which the caller must then take."""
    from napari_dlbr.workflows.batch.redoing import make_result

    folder = job.folder

    def register() -> Finished | Callable[[], Finished]:
        progress("read", 0.0)
        if isinstance(read := loaded(), Finished):
            return read
        check_writable(folder / f"new.{registrar.settings.output_format}", read.volume.data.dtype)
        with ExitStack() as held:
            # A repair of this brain may be under way. It ends first, and is then kept.
            waiting = partial(progress, "wait for a repair", 0.0)
            held.enter_context(claimed(folder.parent, folder.name, waiting))
            result = make_result(job, read, registrar, progress)
            progress("write", 0.0)
            return partial(_save, result, folder, held.pop_all())

    step = _or_failure(job, register)
    return (lambda: step) if isinstance(step, Finished) else partial(_or_failure, job, step)


def _save(result: Result, folder: Path, lock: ExitStack) -> Finished:
    with lock:
        return Finished(Outcome.of(folder, save_result(result, folder, supersede=True)))


def _or_failure[T](job: Job, work: Callable[[], T]) -> T | Finished:
    """Turn whatever is wrong with one stack into its row, so that it stops no other."""
    part = job.part
    try:
        return work()
    except Cancelled:
        raise
    except DlbrError as error:
        message = str(error)
    except MemoryError:
        message = f"{part.path.name} needs more memory than is free. Close other programs."
    except Exception as error:
        message = f"{part.path.name} met an unexpected error ({error!r}). Please report it."
    return failure(job, message)


def failure(job: Job, message: str) -> Finished:
    part = job.part
    row = Outcome(str(part.path), "failed", message, "", part.series, part.time_point)
    return Finished(replace(row, group=part.group))
