"""How much a header may claim. A usual stack has 3 channels and 435 million voxels."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from napari_dlbr.io.stacks.errors import UnsupportedFile

FEW_CHANNELS = 8
"""An axis no longer than this is more likely channels than x."""
MAX_VOXELS = 20_000_000_000
MAX_BYTES = 64 * 2**30
_COUNTS = {
    "series": (10_000, "Export the ones that you need to files of their own"),
    "planes": (10_000_000, "Export the volumes that you need to files of their own"),
    "channels": (256, "If another axis was taken for them, name the axes with `axes`"),
}


def check_count(count: int, what: str) -> None:
    """Refuse a header that claims too many series, planes or channels."""
    limit, remedy = _COUNTS[what]
    if count > limit:
        raise UnsupportedFile(f"claims {count:,} {what}, and the limit is {limit:,}. {remedy}.")


def check_voxels(shape: Sequence[int], dtype: DTypeLike) -> None:
    """Refuse an array that is too large to load, or that does not hold real numbers."""
    dtype, count = np.dtype(dtype), prod(map(int, shape))
    if dtype.kind not in "buif":
        raise UnsupportedFile(f"holds voxels of type {dtype}. Save it with integers or floats.")
    if count > MAX_VOXELS or count * dtype.itemsize > MAX_BYTES:
        raise UnsupportedFile(
            f"claims {' × '.join(map(str, shape))} voxels of {dtype.name}, and the limit is "
            f"{MAX_VOXELS:,} voxels or {MAX_BYTES // 2**30} GiB. Crop it or scale it down."
        )
