"""Where a batch's jobs run: here, one after another, or on a Dask cluster."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.template import Template
from napari_dlbr.workflows.batch import jobs
from napari_dlbr.workflows.batch.jobs import Done
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.cluster import WORKERS_DIED, on_cluster


def run_here(
    todo: Sequence[Job], template: Template, settings: Settings, progress: Progress
) -> Generator[Done, None, None]:
    """Each stack is read while the one before it is fitted, so at most two are in memory."""
    reader = ThreadPoolExecutor(1, "dlbr-read")
    try:
        ahead = reader.submit(jobs.load, todo[0], template, settings)
        for job, following in zip(todo, [*todo[1:], None], strict=True):
            current = ahead
            if following is not None:
                ahead = reader.submit(jobs.load, following, template, settings)
            yield jobs.run(job, current.result, template, settings, progress)
    finally:
        reader.shutdown(cancel_futures=True)


def run_on_cluster(
    address: str, todo: Sequence[Job], template: Template, settings: Settings, progress: Progress
) -> Generator[Done, None, None]:
    work = partial(_run_job, settings=settings)
    for job, done in on_cluster(address, work, todo, settings, template, progress):
        yield done or jobs.failure(job, WORKERS_DIED)


def _run_job(job: Job, template: Template, settings: Settings) -> Done:
    return jobs.run(job, partial(jobs.load, job, template, settings), template, settings, silent)
