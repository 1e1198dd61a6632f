"""Arrays that are too large for memory, kept in a temporary file that the system maps."""

import mmap
import shutil
from collections.abc import Callable
from math import prod
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np
from numpy.typing import DTypeLike

from napari_dlbr.core.errors import DlbrError

LEAST_BYTES = 2**30


class _Spool(mmap.mmap):
    """A shared mapping, whose pages can be let go without losing what was written to them."""


def worth_spooling(shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Whether an array is large, and the temporary folder has ample room for it."""
    size = prod(shape) * np.dtype(dtype).itemsize
    return size >= LEAST_BYTES and shutil.disk_usage(gettempdir()).free > 2 * size


def spool(
    load_slice: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """Make a (c, z, y, x) array from its (c, 1, y, x) slices. Its file goes when the array does."""
    with TemporaryFile() as file:
        for z in range(shape[1]):
            planes = load_slice(z)
            try:
                for channel, plane in enumerate(planes):
                    file.seek((channel * shape[1] + z) * plane.nbytes)
                    file.write(plane.data)
                file.flush()
            except OSError as error:
                raise DlbrError(
                    f"A large stack could not be unpacked in {gettempdir()} ({error.strerror}). "
                    "Make room there, or name another folder in the variable TMPDIR."
                ) from error
        return np.ndarray(shape, dtype, _Spool(file.fileno(), 0))


def mapped(path: Path) -> np.ndarray:
    """Open a file from `numpy.save`, for reading only, such that `release` works on it."""
    header = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        pages = _Spool(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray(header.shape, header.dtype, pages, header.offset, header.strides)


def release(array: np.ndarray) -> None:
    """Give back the memory that a spooled array, or a view of one, has taken by being read."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Spool) and hasattr(owner, "madvise"):  # Windows trims it by itself
        owner.madvise(mmap.MADV_DONTNEED)


def thinned(array: np.ndarray, step: int) -> np.ndarray:
    """Copy every `step`-th row and column of a (z, y, x) array, a slice at a time."""
    slices = []
    for plane in array:
        slices.append(plane[::step, ::step].copy())
        release(array)
    return np.stack(slices)
