"""Where a batch's jobs run: here, one after another, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.template import Template
from napari_dlbr.workflows.batch import jobs
from napari_dlbr.workflows.batch.jobs import Finished
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.cluster import WORKERS_DIED, on_cluster

if TYPE_CHECKING:
    from napari_dlbr.workflows.registrar import Registrar


def run_here(
    todo: Sequence[Job],
    template: Template,
    settings: Settings,
    progress: Progress,
    on_finished: Callable[[Finished], None],
) -> None:
    """Fit each stack while the next is read and the last is written."""
    if not todo:
        return
    writing = deque[Future[Finished]]()

    def report(stage: str, fraction: float) -> None:
        # Resampling fills memory with the next result, so the last must be written by then.
        while writing and (writing[0].done() or stage == "resample"):
            on_finished(writing.popleft().result())
        progress(stage, fraction)

    with (
        ThreadPoolExecutor(1, "dlbr-read") as reader,
        ThreadPoolExecutor(1, "dlbr-write") as writer,
    ):
        ahead = deque([reader.submit(jobs.load, todo[0], template, settings)])
        from napari_dlbr.workflows.registrar import Registrar  # torch loads meanwhile

        registrar = Registrar(template, settings)
        for job, following in zip(todo, [*todo[1:], None], strict=True):
            if following is not None:
                ahead.append(reader.submit(jobs.load, following, template, settings))
            writing.append(writer.submit(jobs.fit(job, ahead.popleft().result, registrar, report)))
        for written in writing:
            on_finished(written.result())


def run_on_cluster(
    address: str,
    todo: Sequence[Job],
    template: Template,
    settings: Settings,
    progress: Progress,
    on_finished: Callable[[Finished], None],
) -> None:
    with closing(on_cluster(address, _run_job, todo, settings, template, progress)) as running:
        for job, done in running:
            on_finished(done or jobs.failure(job, WORKERS_DIED))


def _run_job(job: Job, registrar: "Registrar") -> Finished:
    load = partial(jobs.load, job, registrar.template, registrar.settings)
    return jobs.fit(job, load, registrar, silent)()
