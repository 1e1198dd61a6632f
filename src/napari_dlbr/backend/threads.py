"""Run many small pieces of work side by side, one to a core."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from importlib import import_module
from threading import Barrier, Lock

_CURRENT: "ContextVar[ThreadPool | None]" = ContextVar("thread pool", default=None)
_SETTING_THREADS = Lock()


def usable_cores() -> int:
    """Count the cores that this process may use, which under SLURM are not all the machine's."""
    bound = getattr(os, "process_cpu_count", os.cpu_count)() or 1
    return min(bound, int(os.environ.get("SLURM_CPUS_PER_TASK", bound)))


class ThreadPool:
    """Threads in each of which torch keeps to one core.

    Unlike torch's own threads, these share out NumPy's part of the work too, and a piece stays
    in one core's cache. There are as many as torch has, or `most`.
    """

    def __init__(self, most: int = sys.maxsize) -> None:
        # Work that needs no torch must not wait for its import.
        torch = import_module("torch") if "torch" in sys.modules else None
        with _SETTING_THREADS:
            self.size = min(torch.get_num_threads() if torch else usable_cores(), most)
        self.executor = ThreadPoolExecutor(self.size, "dlbr", _keep_to_one_core if torch else None)
        if torch and self.size > 1:  # all start now, so that torch is touched once and no more
            list(self.executor.map(Barrier.wait, [Barrier(self.size)] * self.size))

    def serve[**P, T](self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work`, with this pool behind every `in_parallel` that it calls."""
        token = _CURRENT.set(self)
        try:
            return work(*args, **kwargs)
        finally:
            _CURRENT.reset(token)


def in_parallel[Piece, T](
    work: Callable[[Piece], T],
    pieces: Sequence[Piece],
    report: Callable[[float], None] = lambda _: None,
) -> list[T]:
    """Return `work(piece)` for each piece. `report` hears the share done, in the caller's thread.

    Within a piece torch has one thread, so pieces of that piece run in turn.
    """
    pool = _CURRENT.get() or ThreadPool()
    parallel = min(pool.size, len(pieces)) > 1
    futures = [pool.executor.submit(work, piece) for piece in pieces] if parallel else []
    answers: list[T] = []
    try:
        for number, piece in enumerate(pieces):
            answers.append(futures[number].result() if parallel else work(piece))
            report(len(answers) / len(pieces))
    finally:
        wait([future for future in futures if not future.cancel()])
    return answers


def alongside[T](work: Callable[[], T]) -> Callable[[], T]:
    """Start `work` on one of the pool's threads, and return a call that waits for its answer."""
    pool = _CURRENT.get()
    return pool.executor.submit(work).result if pool and pool.size > 1 else work


def _keep_to_one_core() -> None:
    """Give torch one core in this thread.

    torch also takes that as the default of threads yet to start, so another thread puts it back.
    """
    import torch

    with _SETTING_THREADS, ThreadPoolExecutor(1) as other:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        other.submit(torch.set_num_threads, default).result()
