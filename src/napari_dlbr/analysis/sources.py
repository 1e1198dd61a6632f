"""Where a brain's voxels come from: its raw stack, or the registered one if that is gone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched
from math import prod
from pathlib import Path

import numpy as np

from napari_dlbr.analysis.cohort import Brain
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.results import COVERAGE_FILE, registered_file
from napari_dlbr.io.stacks import describe, read_stack
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.workflows.inputs import hash_stack
from napari_dlbr.workflows.raw_stacks import read_same_stack

_VOXELS_AT_ONCE = 1_000_000_000
_MOST_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Scan:
    """A brain's voxels. `transform` is its map, whether or not the voxels are `raw`."""

    brain: Brain
    volume: Volume
    transform: Transform
    raw: bool

    @property
    def placement(self) -> Transform:
        """The map from the template to these voxels."""
        if self.raw:
            return self.transform
        return Transform(np.eye(4), self.transform.template_grid, self.volume.grid)


class _RawStackGone(Exception):
    pass


class Scans:
    """Reads the brains of one analysis, all from their raw stacks or else none.

    A registered stack is rounded and may be coarser, which changes dim signals a little. If only
    some brains were read that way, it could pass for a difference between the groups.
    """

    def __init__(self, brains: Sequence[Brain], progress: Progress) -> None:
        self._brains, self._progress = brains, progress
        self._hash = cache(hash_stack)  # one file may hold many series
        self.warning = ""
        """Why the raw stacks are not used, if they are not."""

    @property
    def raw(self) -> bool:
        return not self.warning

    def gather[Part, Whole](
        self, reduce: Callable[[Scan], Part], combine: Callable[[Iterator[Part]], Whole]
    ) -> Whole:
        """Reduce a few brains at a time, and let `combine` take what is left of each in turn.

        `combine` starts afresh if a raw stack turns out to have changed.
        """
        try:
            for brain in self._brains:
                _raw_path(brain)
            return combine(self._reduced(reduce))
        except _RawStackGone as gone:
            self.warning = (
                f"{gone} So every brain was measured in its registered stack, which is rounded to "
                "whole numbers and may be coarser: faint or fine signals can be off. To measure "
                "the raw stacks, put them back, or register them again into the same folder."
            )
        logging.getLogger("napari_dlbr").warning(self.warning)
        return combine(self._reduced(reduce))

    def _reduced[Part](self, reduce: Callable[[Scan], Part]) -> Iterator[Part]:
        first = self._brains[0]
        voxels = prod(load_transform(first.folder).specimen_grid.shape) * len(first.report.channels)
        at_once = min(max(_VOXELS_AT_ONCE // voxels, 1), _MOST_AT_ONCE)
        for done, few in enumerate(batched(self._brains, at_once)):
            self._progress("measure", done * at_once / len(self._brains))
            yield from in_parallel(lambda brain: reduce(self._read(brain)), few)
        self._progress("measure", 1.0)

    def _read(self, brain: Brain) -> Scan:
        transform = load_transform(brain.folder)
        if not self.raw:
            return Scan(brain, read_registered(brain), transform, raw=False)
        path = _raw_path(brain)
        try:
            volume = read_same_stack(brain.report, transform.specimen_grid, path, self._hash)
        except DlbrError as error:
            raise _RawStackGone(str(error)) from error
        if volume is None:
            raise _RawStackGone(
                f"The raw stack of {brain.name}, {path}, has changed since it was registered."
            )
        return Scan(brain, volume, transform, raw=True)


def _raw_path(brain: Brain) -> Path:
    if brain.source.path is None:
        raise _RawStackGone(f"{brain.name} was registered from memory, and has no raw file.")
    if not Path(brain.source.path).exists():
        raise _RawStackGone(f"The raw stack of {brain.name} is no longer at {brain.source.path}.")
    return Path(brain.source.path)


def read_registered(brain: Brain) -> Volume:
    """The registered stack with its channels' names, and its coverage as `imaged`."""
    volume = read_stack(brain.folder / registered_file(brain.report))
    coverage = read_stack(brain.folder / COVERAGE_FILE)
    if volume.data.shape != (len(brain.report.channels), *coverage.grid.shape):
        raise DlbrError(f"The files of {brain.folder} do not agree. Register the stack again.")
    names = tuple(brain.report.channels)
    return Volume(volume.data, coverage.grid, names, brain.name, imaged=coverage.data[0] != 0)


def require_one_bit_depth(brains: Sequence[Brain]) -> None:
    """Refuse to set 8-bit values beside 16-bit ones."""
    kinds = [describe(b.folder / registered_file(b.report))[0].dtype for b in brains]
    for brain, kind in zip(brains, kinds, strict=True):
        if kind != kinds[0]:
            raise UsageError(
                f"{brain.name} has another bit depth ({kind}) than {brains[0].name} "
                f"({kinds[0]}), so their intensities do not compare. Take them separately."
            )
