"""NumPy's work on every core. For torch's, see `backend.threads`."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def on_all_cores(work: Callable[[int], None], numbers: range) -> None:
    with ThreadPoolExecutor(os.cpu_count(), "dlbr-core") as pool:
        list(pool.map(work, numbers))
