"""Write an HDF5 file so that a full disk gives an ordinary error."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import h5py


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a file in memory, and then save it. HDF5 itself crashes after a write has failed."""
    memory = BytesIO()
    with h5py.File(memory, "w") as file:
        yield file
    path.write_bytes(memory.getbuffer())
