"""A stack in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import Grid


def numbered_channels(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"channel {number}" for number in range(1, count + 1))


def channel_index(names: Sequence[str], channel: str | int, subject: str) -> int:
    """The array index of a channel given by number, counted from 1, or by name.

    `subject` stands for the stack in the message if there is no such channel.
    """
    wanted = str(channel).strip()
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    matches = [i for i, name in enumerate(names) if name.casefold() == wanted.casefold()]
    if len(matches) == 1:
        return matches[0]
    problem = "more than one channel" if matches else "no channel"
    listed = ", ".join(f"{i} ({name})" for i, name in enumerate(names, 1))
    raise UnusableStack(f"{subject} has {problem} '{wanted}'. Choose one of: {listed}.")


@dataclass(frozen=True, eq=False)
class Volume:
    """A (c, z, y, x) array in its original type, with its grid and channel names.

    A (z, y, x) array is taken as one channel. `name` stands for the stack in messages.

    `imaged` is None, or a boolean array that broadcasts to (z, y, x) and is False where nothing
    was scanned, as between the tiles of a mosaic. NaN voxels are unimaged too.
    `slice_direction` is a sentence on which way the slices were taken to run, and why.
    """

    data: np.ndarray
    grid: Grid
    channels: tuple[str, ...] = ()
    name: str = "stack"
    imaged: np.ndarray | None = None
    slice_direction: str = ""

    def __post_init__(self) -> None:
        data = self.data[None] if self.data.ndim == 3 else self.data
        if data.shape[1:] != self.grid.shape:
            raise ValueError(f"An array of {self.data.shape} is not on a grid of {self.grid.shape}")
        channels = tuple(self.channels) or numbered_channels(len(data))
        if len(channels) != len(data):
            raise ValueError(f"{len(channels)} names were given for {len(data)} channels")
        if self.imaged is not None:
            np.broadcast_to(self.imaged, self.grid.shape)  # raises if it does not fit
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "channels", channels)

    def channel_index(self, channel: str | int) -> int:
        return channel_index(self.channels, channel, self.name)

    def select(self, index: int) -> "Volume":
        """One channel, without a copy."""
        return replace(self, data=self.data[index], channels=(self.channels[index],))
