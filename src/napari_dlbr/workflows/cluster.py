"""Work on a Dask cluster. The workers must see the stacks and the output at the same paths."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from threading import Lock

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.template import Template

WORKERS_DIED = "Every worker that tried this stack died. Give the workers more memory."


_ONE_AT_A_TIME = Lock()


def on_cluster[Job, T](
    address: str,
    work: Callable[..., T],
    jobs: Sequence[Job],
    settings: Settings,
    template: Template,
    progress: Progress,
) -> Generator[tuple[Job, T | None]]:
    """Yield each job with `work(job, registrar=...)`, or with None where it killed its workers."""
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
        shared = work, settings, template.checksum
        futures = {client.submit(_task, job, *shared, pure=False): job for job in jobs}
        for done, future in enumerate(as_completed(futures, loop=client.loop)):
            progress("cluster", (done + 1) / len(jobs))
            try:
                yield futures[future], future.result()
            except KilledWorker:
                yield futures[future], None


def _task[Job, T](job: Job, work: Callable[..., T], settings: Settings, checksum: str) -> T:
    # A worker may have many threads, but one fit already uses all its cores and much memory.
    with _ONE_AT_A_TIME:
        return work(job, registrar=_worker_registrar(settings, checksum))


@lru_cache(maxsize=1)
def _worker_registrar(settings: Settings, checksum: str) -> object:
    from napari_dlbr.workflows.registrar import Registrar

    registrar = Registrar(None, settings)
    if registrar.template.checksum != checksum:
        raise UsageError(f"The workers see another template at {settings.template}. Share one.")
    return registrar
