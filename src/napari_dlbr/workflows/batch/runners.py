"""Where a batch's jobs run: here, one after another, or on a Dask cluster."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    todo: Sequence[Job], template: Template, settings: Settings, progress: Progress
) -> Generator[Finished, None, None]:
    """Each stack is read while the one before it is fitted, so at most two are in memory."""
    if not todo:
        return
    reader = ThreadPoolExecutor(1, "dlbr-read")
    try:
        ahead = reader.submit(jobs.load, todo[0], template, settings)
        from napari_dlbr.workflows.registrar import Registrar  # torch loads meanwhile

        registrar = Registrar(template, settings)
        for job, following in zip(todo, [*todo[1:], None], strict=True):
            current = ahead
            if following is not None:
                ahead = reader.submit(jobs.load, following, template, settings)
            yield jobs.run(job, current.result, registrar, progress)
    finally:
        reader.shutdown(cancel_futures=True)


def run_on_cluster(
    address: str, todo: Sequence[Job], template: Template, settings: Settings, progress: Progress
) -> Generator[Finished, None, None]:
    for job, done in on_cluster(address, _run_job, todo, settings, template, progress):
        yield done or jobs.failure(job, WORKERS_DIED)


def _run_job(job: Job, registrar: "Registrar") -> Finished:
    load = partial(jobs.load, job, registrar.template, registrar.settings)
    return jobs.run(job, load, registrar, silent)
