"""One stack of a batch, in two halves, so that reading the next can overlap fitting this one.

What needs torch is imported late, so that reading the first stack can overlap that too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from napari_dlbr.core.errors import Cancelled, DlbrError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.report import Report, Source
from napari_dlbr.core.template import Template
from napari_dlbr.io.reports import load_report, save_report
from napari_dlbr.io.results import is_whole, save_result, settle
from napari_dlbr.io.stacks import check_writable
from napari_dlbr.io.summary import Outcome
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.inputs import Input, fingerprint, hash_stack, read_input

if TYPE_CHECKING:
    from napari_dlbr.workflows.registrar import Registrar


@dataclass(frozen=True)
class Done:
    """`repeated` is False for a result that was there already."""

    outcome: Outcome
    repeated: bool = True


Loaded = Input | Done


def load(job: Job, template: Template, settings: Settings) -> Loaded:
    """The stack, unless its folder already holds the result of this very input and settings."""
    part = job.part
    settle(job.folder)
    which = {"series": part.series, "time_point": part.time_point}
    if job.folder.exists():
        report, digest = load_report(job.folder), hash_stack(part.path)
        source = Source(name=part.path.name, path=str(part.path), sha256=digest, **which)
        weights = _weights_sha256(report, settings, template)
        wanted = fingerprint(source, settings, template, weights)
        if report.provenance.fingerprint == wanted and is_whole(job.folder, report):
            if report.provenance.input.path != source.path:
                provenance = report.provenance.model_copy(update={"input": source})
                report = report.model_copy(update={"provenance": provenance})
                save_report(report, job.folder)
            return Done(Outcome.of(job.folder, report), repeated=False)
    return read_input(part.path, settings.model_copy(update=which))


def _weights_sha256(earlier: Report, settings: Settings, template: Template) -> str | None:
    """New shipped weights are no change of settings: an upgrade must not undo a user's repairs."""
    if settings.weights is None and earlier.settings["weights"] is None:
        return earlier.provenance.weights_sha256
    from napari_dlbr.io.weights import weights_for

    weights = weights_for(settings, template)
    return weights.checksum if weights else None


def run(job: Job, loaded: Callable[[], Loaded], registrar: "Registrar", progress: Progress) -> Done:
    """Register and save. Whatever is wrong with one stack becomes its row, and stops no other."""
    part = job.part
    try:
        progress("read", 0.0)
        if isinstance(read := loaded(), Done):
            return read
        extension = registrar.settings.output_format
        check_writable(job.folder / f"new.{extension}", read.volume.data.dtype)
        result = registrar.register(read, progress=progress)
        progress("write", 0.0)
        report = save_result(result, job.folder, supersede=True)
        return Done(Outcome.of(job.folder, report))
    except Cancelled:
        raise
    except DlbrError as error:
        message = str(error)
    except MemoryError:
        message = f"{part.path.name} needs more memory than is free. Close other programs."
    except Exception as error:
        message = f"{part.path.name} met an unexpected error ({error!r}). Please report it."
    return failure(job, message)


def failure(job: Job, message: str) -> Done:
    part = job.part
    return Done(Outcome(str(part.path), "failed", message, "", part.series, part.time_point))
