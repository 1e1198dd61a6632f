"""The `dlbr` command: parse, call the public API, print, and set the exit status."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import napari_dlbr as api
from napari_dlbr.cli.flags import with_flags
from napari_dlbr.cli.parser import build_parser

# Python's own 2,000 would sift through torch's objects for half a second while they are imported.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _Notice(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


def _leave_quickly() -> None:
    """Skip the last sifting through torch's objects, unless triton would report them as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every console can show µ, or a file's name
    atexit.register(_leave_quickly)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Where SLURM does not bind a job to its cores, torch would count the whole machine's.
    if cores := os.environ.get("SLURM_CPUS_PER_TASK"):
        os.environ.setdefault("OMP_NUM_THREADS", cores)
    parsed = build_parser().parse_args(arguments)
    notices = logging.StreamHandler()
    notices.setFormatter(_Notice())
    logger = logging.getLogger("napari_dlbr")
    logger.addHandler(notices)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: logger.warning("dlbr: %s", message)
            return int(parsed.run(parsed) or 0)
    except api.DlbrError as error:
        print(f"dlbr: {with_flags(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, api.UsageError) else 1
    except OSError as error:
        print(f"dlbr: {error}. Check the disk's room and your permissions.", file=sys.stderr)
        return 1
    except MemoryError:
        print("dlbr: There is not enough memory. Close other programs.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dlbr: Interrupted. Finished work is kept.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(notices)
