"""The mean, spread and count of many results, read one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from napari_dlbr.analysis.channels import match_channels, match_one_channel
from napari_dlbr.analysis.cohort import Brain, Cohort, Results, select_cohort
from napari_dlbr.analysis.outputs import file_names, output_folder, require_new_folder
from napari_dlbr.analysis.sources import read_registered, require_one_bit_depth
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import write_volume


@dataclass(frozen=True, eq=False)
class Average:
    """`spread` is the sample standard deviation. Where `count` is 0, so are the others."""

    mean: Volume
    spread: Volume
    count: Volume
    cohort: Cohort

    @property
    def included(self) -> list[Path]:
        return [brain.folder for brain in self.cohort.brains]

    @property
    def left_out(self) -> dict[Path, str]:
        """The reason for each omission."""
        return {each.path: each.reason for each in self.cohort.left_out}


def average(
    results: Results,
    out: str | Path | None = None,
    *,
    groups: str | Path | None = None,
    group: str | None = None,
    channel: str | int | None = None,
    progress: Progress = silent,
) -> Average:
    """Average results, or batches of them; each voxel over the brains whose scan reached it.

    Only `ok` and accepted brains count. `groups` is a sample sheet. `group` and `channel` keep
    to one of each. With `out`, a new folder gets the files, and those of each group in `groups/`.
    """
    require_new_folder(out)
    cohort = select_cohort(results, groups)
    if group is not None:
        group = cohort.find_group(group)
        left_out = [each for each in cohort.left_out if each.group == group]
        cohort = Cohort(cohort.groups[group], left_out, [])
    if channel is None:
        orders = match_channels(cohort.brains)
    else:
        orders = {b: [index] for b, index in match_one_channel(cohort.brains, channel).items()}
    require_one_bit_depth(cohort.brains)
    if out is None:
        return Average(*_average(cohort.brains, orders, progress), cohort)

    # Reading each brain twice keeps only one mean in memory, which at full size is 3.7 GB.
    several = cohort.groups if len(cohort.groups) > 1 else {}
    done, total = 0, len(cohort.brains) * (2 if several else 1)
    with output_folder(out) as folder:
        for name, safe in file_names(several).items():
            start, done = done, done + len(several[name])
            report = part_of(progress, "average", start / total, done / total)
            _save(_average(several[name], orders, report), folder / "groups" / safe)
        volumes = _average(cohort.brains, orders, part_of(progress, "average", done / total, 1))
        _save(volumes, folder)
        cohort.save(folder)
    return Average(*volumes, cohort)


def _average(
    brains: Sequence[Brain], orders: dict[Brain, list[int]], progress: Progress
) -> tuple[Volume, Volume, Volume]:
    first = next(iter(orders))
    names = tuple(first.report.channels[index] for index in orders[first])
    for done, brain in enumerate(brains):
        progress("average", done / len(brains))
        stack = read_registered(brain)
        if not done:
            grid = stack.grid
            mean, squares = (np.zeros((len(names), *grid.shape), np.float32) for _ in range(2))
            count = np.zeros(grid.shape, np.uint16)
        elif stack.grid.shape != grid.shape or not np.allclose(stack.grid.matrix, grid.matrix):
            raise UsageError(
                f"{brain.name} was written on another grid than {brains[0].name}. "
                "Register them with the same `output_voxel_size`."
            )
        in_parallel(partial(_add, mean, squares, count, stack, orders[brain]), range(len(count)))
        del stack
    in_parallel(partial(_to_spread, squares, count), range(len(count)))
    progress("average", 1.0)
    return (
        Volume(mean, grid, names, "mean"),
        Volume(squares, grid, names, "spread"),
        Volume(count, grid, ("count",), "count"),
    )


def _add(
    mean: np.ndarray,
    squares: np.ndarray,
    count: np.ndarray,
    stack: Volume,
    order: list[int],
    z: int,
) -> None:
    """Welford's update, a plane at a time so that it needs no further memory."""
    assert stack.imaged is not None
    imaged, planes = stack.imaged[z], [stack.data[own, z] for own in order]
    if stack.data.dtype.kind == "f":
        imaged = imaged & np.isfinite(planes).all(axis=0)
        planes = [np.where(imaged, plane, 0) for plane in planes]
    if not imaged.any():
        return
    count[z] += imaged
    seen = imaged.astype(np.float32)
    share = seen / np.maximum(count[z], 1)
    rest = seen - share
    for channel, plane in enumerate(planes):
        change = np.subtract(plane, mean[channel, z], dtype=np.float32)
        mean[channel, z] += change * share
        change *= change
        change *= rest
        squares[channel, z] += change


def _to_spread(squares: np.ndarray, count: np.ndarray, z: int) -> None:
    squares[:, z] /= np.maximum(count[z], 2) - 1
    np.sqrt(squares[:, z], out=squares[:, z])


def _save(volumes: Sequence[Volume], folder: Path) -> None:
    for volume in volumes:
        write_volume(volume, folder / f"{volume.name}.ome.tif")
