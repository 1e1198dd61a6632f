"""Many small pieces of work, one to a core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch


def in_parallel[Piece, Answer](
    work: Callable[[Piece], Answer],
    pieces: Sequence[Piece],
    report: Callable[[float], None] = lambda _: None,
) -> list[Answer]:
    """The answers in order. `report` hears the share done, in the caller's thread.

    Unlike torch's own threads, these share out NumPy's part of the work too, and a piece stays
    in one core's cache.
    """
    threads = torch.get_num_threads()
    workers = max(min(threads, len(pieces)), 1)
    answers: list[Answer] = []
    if workers == 1:
        for piece in pieces:
            answers.append(work(piece))
            report(len(answers) / len(pieces))
        return answers
    pool = ThreadPoolExecutor(workers, "dlbr-piece", _keep_to, (threads // workers,))
    try:
        for answer in pool.map(work, pieces):
            if not answers:
                torch.set_num_threads(threads)  # threads that start later take the last value set
            answers.append(answer)
            report(len(answers) / len(pieces))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    return answers


def _keep_to(threads: int) -> None:
    torch.get_num_threads()  # a thread's first call would undo the next
    torch.set_num_threads(threads)
