"""Turning what the reader libraries raise or log into one message for the user."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_dlbr.core.errors import DlbrError, UnreadableFile

_LOGGERS = ("tifffile", "czifile", "liffile", "oirfile", "nibabel.global")
_DAMAGE = re.compile(
    "missing|failed to re|incomplete|corrupted|truncated|expected .* segments|cannot handle"
    "|invalid value offset|(Directory segment|SegmentData) not found|decoded size"
    "|but file contains|not a valid OIR"
)
# Vendors' TIFF files often have a faulty tag of their own. Only LSM's and ImageJ's matter here.
_HARMLESS = re.compile(r"TiffTag (?!34412|5083[89])\d{5} |read_micromanager_metadata")

STOPPED_EARLY = (
    "lacks some slices, as when a scan is stopped early or a copy is incomplete. "
    "Copy it again, or save the complete slices and channels from the microscope's software."
)


class UnsupportedFile(Exception):
    """A file that may be sound, but cannot be read. The message follows the file's name."""


@contextmanager
def as_unreadable(path: Path) -> Iterator[None]:
    """Turn any failure into `UnreadableFile`, and keep the libraries' logs off the screen."""
    try:
        with captured_logs():
            yield
    except (DlbrError, ImportError):
        raise
    except UnsupportedFile as error:
        raise UnreadableFile(f"{path} {error}") from error
    except MemoryError as error:
        raise UnreadableFile(
            f"{path} does not fit in this computer's memory. Crop it or scale it down."
        ) from error
    except FileNotFoundError as error:
        raise UnreadableFile(
            f"{path} needs {error.filename or 'another file'}, which does not exist. "
            "Keep a header and its data together."
        ) from error
    except PermissionError as error:
        raise UnreadableFile(
            f"{path} may not be read. Check its permissions, and close programs that hold it."
        ) from error
    except Exception as error:  # on damaged input, the libraries raise errors of every kind
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UnreadableFile(
            f"{path} is damaged, cut short or not what its name says ({cause}). "
            "Copy or export it again."
        ) from error


class _Capture(logging.Filter):
    """Diverts the records of threads that are reading: others may be using the same library."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.local()

    def filter(self, record: logging.LogRecord) -> bool:
        records = getattr(self.thread, "records", None)
        if records is not None:
            records.append(record)
        return records is None


_CAPTURE = _Capture()


@contextmanager
def captured_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect what the libraries log from this thread, in place of showing it."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_CAPTURE)
    outer = getattr(_CAPTURE.thread, "records", None)
    _CAPTURE.thread.records = []
    try:
        yield _CAPTURE.thread.records
    finally:
        _CAPTURE.thread.records = outer


@contextmanager
def logged_damage_raises() -> Iterator[None]:
    """Raise on the damage that the libraries only log, before they fill in zeros."""
    with captured_logs() as records:
        yield
    for record in records:
        message = record.getMessage()
        is_damage = record.levelno >= logging.ERROR or _DAMAGE.search(message)
        if is_damage and not _HARMLESS.search(message):
            raise ValueError(re.sub(r"^<.*?> ", "", message))
