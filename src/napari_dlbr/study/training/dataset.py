"""The cache of pre-aligned stacks, as one recipe uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from napari_dlbr.backend.image import Image
from napari_dlbr.core.errors import MissingVoxelSize, NotAVolume, UnreadableFile, UnusableStack
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.study.data.cache import Prealigned, label_by_model, prealigned
from napari_dlbr.study.data.cases import Case
from napari_dlbr.study.training.examples import Example, displacement_after, fixed_image
from napari_dlbr.workflows.registrar import Registrar


class CachedDataset:
    """`usable` and `left_out`, with the reasons, fill as cases are prepared."""

    def __init__(self, registrar: Registrar, recipe: Recipe, folder: Path) -> None:
        self._registrar, self._recipe, self._folder = registrar, recipe, folder
        self._shape = None if recipe.network == "default" else recipe.shape
        self._fixed = fixed_image(registrar.target, recipe)
        self.usable: dict[Case, Prealigned] = {}
        self.left_out: dict[Case, str] = {}

    def prepare(self, cases: list[Case], progress: Progress) -> None:
        how = self._registrar, self._recipe.prealign
        for done, case in enumerate(cases):
            report = part_of(progress, "prealign", done / len(cases), done / len(cases))
            report("", 0.0)
            try:
                entry = prealigned(case, *how, [self._shape], self._folder, report)
                if not entry.aligned:
                    raise UnusableStack(
                        f"{case.name} could not be aligned. Check its channel and voxel size, and "
                        "that it lies upright if the affine is the paper's."
                    )
                if self._recipe.self_taught:
                    label_by_model(entry, case, self._registrar)
                self.usable[case] = entry
            except (UnreadableFile, NotAVolume, MissingVoxelSize, UnusableStack) as error:
                self.left_out[case] = str(error)

    def examples(self, cases: list[Case]) -> Sequence[Example]:
        return _Examples(self, cases)

    def example(self, case: Case) -> Example:
        entry, fixed = self.usable[case], self._fixed
        # Copy on write, because torch takes no array that is read-only.
        voxels = torch.from_numpy(np.load(entry.file(self._shape), mmap_mode="c"))
        known = entry.truth() or (entry.model_labelled() if self._recipe.self_taught else None)
        truth = displacement_after(entry.transform().affine, known, fixed.device) if known else None
        return Example(Image(voxels, fixed.grid), np.eye(4), fixed, self._registrar.target, truth)


@dataclass(frozen=True, eq=False)
class _Examples(Sequence[Example]):
    """Read when they are asked for, so that memory does not grow with the data set."""

    dataset: CachedDataset
    cases: list[Case]

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> Example:  # type: ignore[override]
        return self.dataset.example(self.cases[index])
