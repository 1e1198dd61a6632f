"""Reading a series with the axes that the user names, where the file's own are wrong."""

import re
from dataclasses import replace
from math import prod

import numpy as np

from napari_dlbr.core.errors import UsageError
from napari_dlbr.io.stacks.axes import STANDARD_AXES, to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.io.stacks.series import Series

_AXIS = re.compile(r"([TCZYX])([1-9][0-9]{0,5})?")


def parse_axes(text: str) -> dict[str, int | None]:
    """The letters of a text such as ZYXC or ZC2YX, each with its length if that is given."""
    found = _AXIS.findall(text := text.strip().upper())
    axes = {letter: int(length) if length else None for letter, length in found}
    if _AXIS.sub("", text) or len(axes) < len(found) or not axes.keys() >= set("ZYX"):
        raise UsageError(
            f"`axes` cannot be '{text[:40]}'. Give Z, Y, X and any of C and T once each, in the "
            "order of the file, as in ZYXC. For two channels in alternating pages, give ZC2YX."
        )
    return axes


def with_axes(series: Series, axes: dict[str, int | None]) -> Series:
    """The same voxels in the same order, with other names for their axes."""
    stored = {a: n for a, n in series.sizes.items() if a in STANDARD_AXES and n > 1}
    sizes = _lengths(axes, list(stored.values()))

    def load(time: int) -> np.ndarray:
        check_voxels(list(stored.values()), series.dtype)
        whole = np.stack([series.load(t) for t in range(stored.get("T", 1))])
        kept = [axis for axis in STANDARD_AXES if axis in stored]
        whole = whole.reshape([stored[a] for a in kept]).transpose([kept.index(a) for a in stored])
        return to_czyx(whole.reshape(list(sizes.values())), list(sizes), {"T": time})

    if sizes == stored and list(sizes) == list(stored):
        return series
    return replace(series, sizes=sizes, load=load, channels=(), load_slice=None, load_imaged=None)


def _lengths(axes: dict[str, int | None], stored: list[int]) -> dict[str, int]:
    """A length for each axis. Where one is given, the pages are divided among those before Y."""
    letters, lengths = list(axes), stored
    if any(axes.values()) and letters[-2:] == ["Y", "X"]:
        paged = list(axes.values())[:-2]
        rest = prod(stored[:-2]) // prod(filter(None, paged))
        lengths = [length or rest for length in paged] + stored[-2:]
    fits = len(lengths) == len(letters) and prod(lengths) == prod(stored)
    if not fits or any(n not in (None, m) for n, m in zip(axes.values(), lengths, strict=True)):
        raise UnsupportedFile(
            f"is stored as {' × '.join(map(str, stored))}, which does not fit `axes`. Give one "
            "letter for each of these, or divide the pages among channels, as in ZC2YX."
        )
    return dict(zip(letters, lengths, strict=True))
