"""Locks between runs, which also work on network shares that refuse the system's own."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import sleep

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

_NO_LOCKS = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.ENOSYS}


class Busy(Exception):
    """Another run holds a lock. The argument is the file that says so."""


@contextmanager
def locked(file: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock, or raise `Busy`. With `waiting`, call that until the lock is free."""
    while True:
        try:
            lock = _acquire(file)
            break
        except Timeout as held:
            if waiting is None:
                raise Busy(held.lock_file) from None
        waiting()
        sleep(0.05)
    try:
        yield
    finally:
        lock.release()


def _acquire(file: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(file, blocking=False, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        # A file that names its holder, and that the same machine clears if the holder has died.
        lock = SoftFileLock(f"{file}-holder", timeout=0.1, thread_local=False)
        lock.acquire()
    return lock
