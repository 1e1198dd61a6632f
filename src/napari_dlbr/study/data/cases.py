"""Which stacks a data set holds, with their strata and whatever is known to be true of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.settings import StackOptions
from napari_dlbr.core.options.study import DataOptions
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import find_stacks, read_stack, stack_name
from napari_dlbr.io.tables import read_table
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.study.synthetic.collection import truth_file
from napari_dlbr.study.synthetic.specimens import make_specimen
from napari_dlbr.study.synthetic.tiers import TIERS
from napari_dlbr.workflows.batch.planning import Part, parts_of
from napari_dlbr.workflows.inputs import hash_stack

SYNTHETIC = "synthetic"
NO_STRATUM = "unsorted"

_LABELS = ".labels"
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Case:
    """One volume of a file, or else a specimen that is made from its `seed` when it is needed."""

    name: str
    stratum: str
    part: Part | None = None
    labels: Path | None = None
    seed: int = 0
    upright: bool = False

    @cached_property
    def checksum(self) -> str:
        if self.part is None:
            return f"{SYNTHETIC}-{self.stratum}-{self.seed}" + "-upright" * self.upright
        return hash_stack(self.part.path)

    def read(self, template: Template, options: StackOptions) -> tuple[Volume, Transform | None]:
        """The stack, and its true map if that is known."""
        if self.part is None:
            made = make_specimen(template, self.stratum, self.seed, upright=self.upright)
            return made.volume, made.truth
        part, known = self.part, truth_file(self.part.path)
        stack = read_stack(
            part.path,
            series=part.series,
            time_point=part.time_point,
            voxel_size=options.voxel_size,
            axes=options.axes,
        )
        return stack, load_transform(known) if known.exists() else None


def find_cases(
    data: str | Path, options: DataOptions, *, first_seed: int, upright: bool
) -> list[Case]:
    """`data` is a folder, whose subfolders name the strata; a CSV of stacks; or `synthetic`."""
    path = Path(data)
    if str(data) == SYNTHETIC and not path.exists():
        tiers = [list(TIERS)[number % len(TIERS)] for number in range(options.count)]
        return [
            Case(f"{tier}-{seed}", tier, seed=seed, upright=upright)
            for seed, tier in enumerate(tiers, first_seed)
        ]
    if not path.exists():
        raise UsageError(f"There is no {data}. Name a folder of stacks, a CSV, or {SYNTHETIC}.")
    if path.is_dir():
        path = next((p for p in path.iterdir() if p.name.casefold() == "strata.csv"), path)
    listed = _listed(path) if path.suffix.lower() in (".csv", ".tsv") else _found(path)
    cases: dict[str, Case] = {}
    for stack, stratum, labels in listed:
        for part in parts_of(stack, options):
            name, number = part.name, 1
            while name.casefold() in cases:
                name = f"{part.name}-{(number := number + 1)}"
            cases[name.casefold()] = Case(name, stratum or NO_STRATUM, part, labels)
    return list(cases.values())


def _found(folder: Path) -> list[tuple[Path, str, Path | None]]:
    """A file named like `brain.labels.nrrd` holds the labels of the stack `brain` beside it."""
    found = find_stacks([folder])
    labels = {
        (path.parent, stack_name(path).removesuffix(_LABELS)): path
        for path in found
        if stack_name(path).endswith(_LABELS)
    }
    return [
        (
            path,
            "".join(path.relative_to(folder).parent.parts[:1]),
            labels.get((path.parent, stack_name(path))),
        )
        for path in found
        if path not in labels.values()
    ]


def _listed(path: Path) -> list[tuple[Path, str, Path | None]]:
    table = read_table(path, ("file",))
    spelling: dict[str, str] = {}
    rows = []
    for file, stratum, labels in zip(*map(table.text, ("file", "stratum", "labels")), strict=True):
        if not file:
            raise UsageError(f"{path} has a row that names no file. Fill it in, or delete the row.")
        stratum = spelling.setdefault(stratum.casefold(), stratum)
        rows.append((path.parent / file, stratum, path.parent / labels if labels else None))
    return rows


def split(strata: Sequence[str], seed: int) -> tuple[list[int], list[int]]:
    """The positions to train on and to validate on: a tenth of each stratum, and at least one."""
    order = np.random.default_rng(seed).permutation(len(strata)).tolist()
    held_out = []
    for stratum in sorted(set(strata)):
        members = [index for index in order if strata[index] == stratum]
        held_out += members[: int(len(members) * _VALIDATION_SHARE + 0.5)]
    held_out = held_out or order[:1]
    return sorted(set(order) - set(held_out)), sorted(held_out)
