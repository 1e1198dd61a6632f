"""Work on a Dask cluster. The workers must see the stacks and the output at the same paths."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from threading import Lock

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.template import Template
from napari_dlbr.workflows.inputs import template_for

WORKERS_DIED = "Every worker that tried this stack died. Give the workers more memory."


_ONE_AT_A_TIME = Lock()


def on_cluster[Job, Answer](
    address: str,
    work: Callable[..., Answer],
    jobs: Sequence[Job],
    options: TemplateOptions,
    template: Template,
    progress: Progress,
) -> Iterator[tuple[Job, Answer | None]]:
    """`work(job, template=...)` for each job, or None where it killed its workers."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise UsageError(
            'A scheduler needs Dask. In the project\'s folder, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {address}. Check the address, as in tcp://HOST:8786."
        ) from error
    with client:
        shared = work, options, template.checksum
        futures = {client.submit(_task, job, *shared, pure=False): job for job in jobs}
        for done, future in enumerate(as_completed(futures, loop=client.loop)):
            progress("cluster", (done + 1) / len(jobs))
            try:
                yield futures[future], future.result()
            except KilledWorker:
                yield futures[future], None


def _task[Job, Answer](
    job: Job, work: Callable[..., Answer], options: TemplateOptions, checksum: str
) -> Answer:
    # A worker may have many threads, but one fit already uses all its cores and much memory.
    with _ONE_AT_A_TIME:
        return work(job, template=_worker_template(options, checksum))


@lru_cache(maxsize=1)
def _worker_template(options: TemplateOptions, checksum: str) -> Template:
    template = template_for(options)
    if template.checksum != checksum:
        raise UsageError(f"The workers see another template at {options.template}. Share one.")
    return template
