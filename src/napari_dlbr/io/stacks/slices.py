"""A folder of numbered TIFF files, each of them one plane."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from math import prod
from pathlib import Path

import numpy as np

from napari_dlbr.io.stacks import tiff
from napari_dlbr.io.stacks.axes import to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.folders import numbered_sequences, split_name
from napari_dlbr.io.stacks.series import Series

_LETTERS = {"z": "Z", "c": "C", "ch": "C", "channel": "C", "w": "C", "t": "T", "time": "T"}


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    run = files(path)
    grid, axes, names = _arrange(run)
    with _plane(run[0]) as first:
        samples, _, height, width = first.shape

    def load(time: int) -> np.ndarray:
        chosen = to_czyx(grid, axes, {"T": time})[..., 0, 0]
        data = np.empty((len(chosen), samples, chosen.shape[1], height, width), first.dtype)
        for (c, z), number in np.ndenumerate(chosen):
            with _plane(run[number]) as plane:
                if (plane.shape, plane.dtype) != (first.shape, first.dtype):
                    raise UnsupportedFile(
                        f"holds slices of different sizes or types: {run[0].name} and "
                        f"{run[number].name}. Export them all again."
                    )
                data[c, :, z] = plane.load(0)[:, 0]
        return data.reshape(-1, *data.shape[2:])

    sizes = {**dict(zip(axes, grid.shape, strict=True)), "S": samples, "Y": height, "X": width}
    yield [Series(sizes, first.dtype, load, first.placement, names or first.channels)]


def files(path: Path) -> list[Path]:
    runs = slice_sequences(path)
    if len(runs) != 1:
        problem = "several runs of" if runs else "no"
        raise UnsupportedFile(
            f"holds {problem} numbered single-plane TIFF files, and so is not one stack. "
            "Name one stack, or give each stack's slices a folder of their own."
        )
    return runs[0]


def slice_sequences(folder: Path) -> list[list[Path]]:
    """The runs of numbered files that are slices, and not stacks such as brain1 and brain2."""
    return [run for run in numbered_sequences(folder) if _are_planes(run)]


def _are_planes(run: list[Path]) -> bool:
    planes = 0
    for file in run:
        try:
            with tiff.open_series(file) as found:
                if not all(series.shape[1] == 1 == series.sizes.get("T", 1) for series in found):
                    return False
                planes += 1
        except Exception:  # one damaged slice is a fault of the stack, told when that is read
            continue
    return planes > 0


@contextmanager
def _plane(file: Path) -> Iterator[Series]:
    try:
        with tiff.open_series(file) as (plane,):
            yield plane
    except (ValueError, OSError) as error:
        raise ValueError(f"{file.name}: {error}") from error


def _arrange(run: list[Path]) -> tuple[np.ndarray, list[str], list[str]]:
    """The files' indices along each axis that their names give, the axes, and channel names."""
    parts, stains = zip(*(split_name(file.name) for file in run), strict=True)
    columns: dict[str, Sequence[int | str]] = {}
    names: Sequence[str] = stains
    for i in range(1, len(parts[0]), 2):
        column = [int(each[i]) for each in parts]
        numbers = sorted(set(column))
        if len(numbers) == 1:
            continue
        word = (re.findall("[a-z]+", parts[0][i - 1]) or [""])[-1]
        axis = _LETTERS.get(word, "C" if _are_wavelengths(numbers) else "Z")
        if axis in columns:
            raise UnsupportedFile(
                f"holds files such as {run[0].name}, in which several numbers change. Mark them "
                "with z, c and t, as in brain_z01_c2.tif, or give each stack a folder of its own."
            )
        if axis == "Z" and len(set(np.diff(numbers))) > 1:
            gap = numbers[int(np.argmax(np.diff(numbers)))]
            raise UnsupportedFile(
                f"lacks the slice after number {gap}. Copy or export the slices again."
            )
        if axis == "C" and len(set(stains)) == 1 and _are_wavelengths(numbers):
            names = [str(number) for number in column]
        columns[axis] = column
    if len(set(stains)) > 1:
        columns.setdefault("C", [stain.casefold() for stain in stains])
    indices = {axis: np.unique(column, return_inverse=True)[1] for axis, column in columns.items()}
    shape = [int(index.max()) + 1 for index in indices.values()]
    if prod(shape) != len(run) or len(set(zip(*indices.values(), strict=True))) != len(run):
        raise UnsupportedFile(
            f"holds {len(run)} slices, and their names call for {prod(shape)}. "
            "Copy or export the slices again."
        )
    grid = np.empty(shape, int)
    grid[tuple(indices.values())] = range(len(run))
    by_channel = dict(sorted(zip(indices.get("C", ()), names, strict=False)))
    return grid, list(indices), _distinct_words(list(by_channel.values()))


def _are_wavelengths(numbers: list[int]) -> bool:
    return 350 <= numbers[0] <= numbers[-1] <= 850 and len(numbers) <= 8 < int(
        np.diff(numbers).min()
    )


def _distinct_words(names: list[str]) -> list[str]:
    """Channel names without the stains that all of them share, as from a genotype."""
    columns = zip_longest(*(name.split() for name in names), fillvalue="")
    varying = [words for words in columns if len(set(words)) > 1]
    return [" ".join(words) for words in zip(*varying, strict=True)]
