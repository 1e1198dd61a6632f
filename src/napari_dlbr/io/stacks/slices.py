"""A folder of numbered TIFF files, each of them one plane."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from napari_dlbr.io.stacks import tiff
from napari_dlbr.io.stacks.axes import to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.folders import NUMBER, numbered_sequences
from napari_dlbr.io.stacks.series import Series

_LETTERS = {"z": "Z", "c": "C", "ch": "C", "channel": "C", "w": "C", "t": "T", "time": "T"}


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    run = files(path)
    counts = _counts(run)
    with _plane(run[0]) as first:
        samples, _, height, width = first.shape

    def load(time: int) -> np.ndarray:
        numbers = np.arange(len(run)).reshape(list(counts.values()))
        chosen = to_czyx(numbers, list(counts), {"T": time})[..., 0, 0]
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

    sizes = {**counts, "S": samples, "Y": height, "X": width}
    yield [Series(sizes, first.dtype, load, first.placement, first.channels)]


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


def _counts(run: list[Path]) -> dict[str, int]:
    """The axis and length of each number that changes, as in brain_z01_c2.tif."""
    parts = [NUMBER.split(file.name.casefold()) for file in run]
    columns = {i: sorted({int(p[i]) for p in parts}) for i in range(1, len(parts[0]), 2)}
    counts: dict[str, int] = {}
    for i, numbers in columns.items():
        if len(numbers) == 1:
            continue
        word = re.findall("[a-z]+", parts[0][i - 1]) or [""]
        axis = _LETTERS.get(word[-1], "Z")
        if axis in counts:
            raise UnsupportedFile(
                f"holds files such as {run[0].name}, in which several numbers change. Mark them "
                "with z, c and t, as in brain_z01_c2.tif, or give each stack a folder of its own."
            )
        if axis == "Z" and len(set(np.diff(numbers))) > 1:
            gap = numbers[int(np.argmax(np.diff(numbers)))]
            raise UnsupportedFile(
                f"lacks the slice after number {gap}. Copy or export the slices again."
            )
        counts[axis] = len(numbers)
    if (expected := np.prod(list(counts.values()), dtype=int)) != len(run):
        raise UnsupportedFile(
            f"holds {len(run)} slices, and their numbers call for {expected}. "
            "Copy or export the slices again."
        )
    return counts
