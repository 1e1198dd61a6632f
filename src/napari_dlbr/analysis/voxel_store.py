"""Every brain's smoothed map, kept on disk so that memory does not grow with the cohort."""

from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

_VALUES_AT_ONCE = 1_000_000


class VoxelStore:
    """A (brain, voxel) table in a file: written a row at a time, and read by columns."""

    def __init__(self, file: IO[bytes], voxels: int) -> None:
        self._file, self._voxels = file, voxels

    def write(self, row: int, values: np.ndarray) -> None:
        self._file.seek(4 * row * self._voxels)
        self._file.write(values.astype(np.float32).tobytes())

    def columns(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        """Some rows, as (row, voxel) arrays of a few voxels each."""
        step = _VALUES_AT_ONCE // len(rows) + 1
        for start in range(0, self._voxels, step):
            part = np.empty((len(rows), min(step, self._voxels - start)), np.float32)
            for values, row in zip(part, rows, strict=True):
                self._file.seek(4 * (row * self._voxels + start))
                values[:] = np.frombuffer(self._file.read(values.nbytes), np.float32)
            yield part
