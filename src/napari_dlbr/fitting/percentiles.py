"""The paper's intensity scale, which its pipeline and all scores use."""

import numpy as np
import torch

from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.spool import thinned
from napari_dlbr.core.volume import Volume

_PERCENTILES = (0.01, 99.9)


def percentile_range(channel: Volume, most_voxels: int | None = None) -> tuple[float, float]:
    """The 0.01 and 99.9 percentiles of the voxels above zero, or of an even sample of them."""
    values = channel.data[0]
    if most_voxels is not None:
        values = thinned(values, max(1, round((values.size / most_voxels) ** 0.5)))
    if values.dtype == np.uint8:  # counting is many times as quick as sorting
        counts = sum(torch.from_numpy(plane.flatten()).bincount(minlength=256) for plane in values)
        found = _of_counts(np.asarray(counts)[1:])
    else:
        lit = values[(values > 0) & (values < np.inf)]
        lit = lit.view(np.uint8) if lit.dtype == bool else lit
        found = np.percentile(lit, _PERCENTILES, overwrite_input=True) if lit.size else None
    if found is None:
        raise UnusableStack(
            f"{channel.name} is empty: its reference channel has no voxel above zero. "
            "Check the file, or choose another channel with `channel`."
        )
    low, high = found
    # A mask has one level only, which is then the top of the scale.
    return (float(low), float(high)) if high > low else (0.0, float(high))


def _of_counts(counts: np.ndarray) -> np.ndarray | None:
    """What `numpy.percentile` gives for values 1, 2, … that occur so many times."""
    if not (total := counts.sum()):
        return None
    ranks = np.multiply(_PERCENTILES, (total - 1) / 100)
    ends = np.floor(ranks), np.ceil(ranks)
    below, above = (1 + counts.cumsum().searchsorted(rank, "right") for rank in ends)
    return np.asarray(below + (above - below) * (ranks - ends[0]))


def rescale(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Float32 in [0, 1]. What is not a number counts as dark."""
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled /= high - low
    return np.fmin(np.fmax(scaled, 0, out=scaled), 1, out=scaled)
