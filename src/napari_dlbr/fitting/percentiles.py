"""The paper's intensity scale, which its pipeline and all scores use."""

import numpy as np

from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.spool import thinned
from napari_dlbr.core.volume import Volume

_PERCENTILES = (0.01, 99.9)


def percentile_range(channel: Volume, most_voxels: int | None = None) -> tuple[float, float]:
    """The 0.01 and 99.9 percentiles of the voxels above zero, or of an even sample of them."""
    values = channel.data[0]
    if most_voxels is not None:
        values = thinned(values, max(1, round((values.size / most_voxels) ** 0.5)))
    foreground = values[(values > 0) & (values < np.inf)]
    if not foreground.size:
        raise UnusableStack(
            f"{channel.name} is empty: its reference channel has no voxel above zero. "
            "Check the file, or choose another channel with `channel`."
        )
    if foreground.dtype.kind == "b":
        return 0.0, 1.0
    low, high = np.percentile(foreground, _PERCENTILES, overwrite_input=True)
    # A mask has one level only, which is then the top of the scale.
    return (float(low), float(high)) if high > low else (0.0, float(high))


def rescale(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Float32 in [0, 1]. What is not a number counts as dark."""
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled /= high - low
    return np.fmin(np.fmax(scaled, 0, out=scaled), 1, out=scaled)
