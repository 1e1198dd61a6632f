"""Call a function in another process, so that a crash or a hang costs that call and no more."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import psutil

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.progress import Progress


def call_in_child[T](work: Callable[[], T], seconds: float, progress: Progress) -> T:
    """Return `work()`, which must be picklable, or raise a DlbrError that says how it ended."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange, log, start = Path(scratch, "call"), Path(scratch, "log"), monotonic()
        exchange.write_bytes(pickle.dumps(work))
        with log.open("wb") as errors:
            command = [sys.executable, "-m", __name__, str(exchange)]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        try:
            while child.poll() is None:
                if monotonic() - start > seconds:
                    raise DlbrError(f"It was stopped at the time limit of {seconds:g} s.")
                progress("", 0.0)
                sleep(0.1)
        finally:
            if child.poll() is None:
                kill_tree(child.pid)
                child.wait()
        if child.returncode:
            last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            raise DlbrError(f"It ended with status {child.returncode}. {last[-400:]}".strip())
        return pickle.loads(exchange.read_bytes())


def kill_tree(pid: int) -> None:
    """End a process and all that it has started, such as a toolkit's own programs."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":
        # getrusage would start from the size of the parent.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    try:
        with Path(sys.argv[1]).open("rb") as call:
            answer = pickle.load(call)()
        Path(sys.argv[1]).write_bytes(pickle.dumps(answer))
    except DlbrError as error:
        sys.exit(str(error))
