"""One image of a file, in the same terms for every format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from napari_dlbr.core.volume import numbered_channels
from napari_dlbr.io.stacks.placement import Placement


@dataclass(frozen=True)
class SeriesInfo:
    """What a file's header says about one of its images."""

    name: str
    shape_czyx: tuple[int, ...]
    time_points: int
    dtype: str
    voxel_size_um_zyx: tuple[float, ...] | None
    channels: tuple[str, ...]
    slice_direction: str = ""

    @property
    def is_volume(self) -> bool:
        return min(self.shape_czyx[1:]) > 1


@dataclass(frozen=True, eq=False)
class Series:
    """An image in an open file.

    `sizes` maps axis letters to lengths, slowest axis first: T, C, Z, Y, X, and S for the samples
    of a colour pixel, which count as channels. `load` takes a time index and returns a
    (c, z, y, x) array. Where the format can read one slice alone, `load_slice` takes a time and
    a z, for (c, 1, y, x). For a mosaic, `load_imaged` takes a time and returns `Volume.imaged`.
    `tiles` holds the indices of the tiles or positions in it, among those of the stored image.
    """

    sizes: Mapping[str, int]
    dtype: DTypeLike
    load: Callable[[int], np.ndarray]
    placement: Placement = field(default_factory=Placement)
    channels: Sequence[str | None] = ()
    name: str = ""
    load_slice: Callable[[int, int], np.ndarray] | None = None
    load_imaged: Callable[[int], np.ndarray | None] | None = None
    tiles: tuple[int, ...] = (0,)

    @property
    def shape(self) -> tuple[int, ...]:
        c, s, z, y, x = (int(self.sizes.get(axis, 1)) for axis in "CSZYX")
        return c * s, z, y, x

    def info(self, default_name: str) -> SeriesInfo:
        channels = numbered_channels(self.shape[0])
        if len(self.channels) == len(channels):
            channels = tuple(own or n for own, n in zip(self.channels, channels, strict=True))
        return SeriesInfo(
            self.name or default_name,
            self.shape,
            int(self.sizes.get("T", 1)),
            np.dtype(self.dtype).name,
            self.placement.voxel_size,
            channels,
            self.placement.slice_direction,
        )
