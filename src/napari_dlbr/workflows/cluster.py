"""Work on a Dask cluster. The workers must see the stacks and the output at the same paths."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from threading import Lock

from napari_dlbr.backend.threads import usable_cores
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
        submit = partial(client.submit, _task, work, settings, template.checksum, pure=False)
        futures, suspects = {submit(job): job for job in jobs}, []
        for done, future in enumerate(as_completed(futures, loop=client.loop)):
            progress("cluster", (done + 1) / len(jobs))
            try:
                yield futures[future], future.result()
            except KilledWorker:
                suspects.append(futures[future])
        # Dask blames every task that a dying worker held, so each gets another try on its own.
        for job in suspects:
            progress("cluster", 1.0)
            try:
                yield job, submit(job).result()
            except KilledWorker:
                yield job, None


def _task[T](work: Callable[..., T], settings: Settings, checksum: str, job: object) -> T:
    import torch
    from distributed import get_worker

    # One fit needs much memory, so a worker runs one at a time, on all of its threads. Dask
    # starts workers with OMP_NUM_THREADS=1, which would leave the others idle.
    with _ONE_AT_A_TIME:
        torch.set_num_threads(min(get_worker().state.nthreads, usable_cores()))
        return work(job, registrar=_worker_registrar(settings, checksum))


@lru_cache(maxsize=1)
def _worker_registrar(settings: Settings, checksum: str) -> object:
    from napari_dlbr.workflows.registrar import Registrar

    registrar = Registrar(None, settings)
    if registrar.template.checksum != checksum:
        raise UsageError(f"The workers see another template at {settings.template}. Share one.")
    return registrar
