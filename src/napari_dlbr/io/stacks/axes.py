"""Selecting from a file's axes, and putting them in (c, z, y, x) order."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from napari_dlbr.io.stacks.limits import check_count

STANDARD_AXES = ("T", "C", "S", "Z", "Y", "X")
_NAMES = {"M": "tile", "P": "position", "R": "tile"}


def selection(position: Mapping[str, int], time: int, z: int | None) -> dict[str, int]:
    """The indices of one time point of a position, and of one slice if `z` is given."""
    return {**position, "T": time} | ({} if z is None else {"Z": z})


def index_of(axes: Sequence[str], chosen: Mapping[str, int]) -> tuple[int | slice, ...]:
    """The index that takes the chosen place along some axes, and all of the others."""
    return tuple(chosen.get(axis, slice(None)) for axis in axes)


def to_czyx(array: np.ndarray, axes: Sequence[str], chosen: Mapping[str, int]) -> np.ndarray:
    """Take the chosen time point or position, and put the rest in (c, z, y, x) order."""
    array = array[index_of(axes, chosen)]
    kept = [axis for axis in axes if axis not in chosen]
    shape = [array.shape[kept.index(axis)] if axis in kept else 1 for axis in "ZYX"]
    return array.transpose([kept.index(a) for a in STANDARD_AXES if a in kept]).reshape(-1, *shape)


def extra_positions(name: str, sizes: Mapping[str, int]) -> Iterator[tuple[str, dict[str, int]]]:
    """A name and an index for each position along further axes, such as stage positions.

    Each is a series of its own, so that none is dropped or taken for slices or channels.
    """
    extra = {axis: size for axis, size in sizes.items() if axis not in STANDARD_AXES}
    check_count(prod(extra.values()), "series")
    for index in np.ndindex(*extra.values()):
        chosen = dict(zip(extra, index, strict=True))
        parts = [f"{_NAMES.get(a, a)} {i + 1}" for a, i in chosen.items() if extra[a] > 1]
        yield " ".join([name, *parts]).strip(), chosen


def spectrum_as_channels(axes: Sequence[str], spectrum: str) -> list[str]:
    """The axes, with that of a spectral scan as the channels if there are no others."""
    return ["C" if axis == spectrum and "C" not in axes else axis for axis in axes]
