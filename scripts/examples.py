"""The specimens that shipped weights learn from. All cores make them, and a folder keeps them."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import torch
from procedural import procedural_template

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.threads import usable_cores
from napari_dlbr.fitting.affine import AFFINE, AffineFitter, polish_pose
from napari_dlbr.fitting.common_grid import paper_normalised
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.templates import load_template
from napari_dlbr.stages.deform.default import NETWORK_LEVEL
from napari_dlbr.study.synthetic.specimens import make_specimen
from napari_dlbr.study.synthetic.tiers import TIERS
from napari_dlbr.study.training.examples import Example, displacement_after, fixed_image
from napari_dlbr.study.training.folder import FIRST_SEED

DAMAGE = ("bent", None, "bent", "torn", "bent", None, "bent", "cut-off", None, "bent", None)


@dataclass(frozen=True)
class Sources:
    """How many specimens come from the template, and how many from each of some random shapes.

    The default method's network takes them reduced, and every other one at their own voxel size.
    """

    for_default: bool
    from_template: int
    shapes: int = 0
    from_shape: int = 0
    lifelike: bool = True
    """Whether every second specimen of the template is."""

    def batches(self) -> list[tuple[int, range]]:
        """The number of a shape, or 0 for the template, with the seeds of some specimens."""
        seeds = range(FIRST_SEED + 1, 10 * FIRST_SEED)
        batches = [(0, seeds[number : number + 1]) for number in range(self.from_template)]
        for number in range(self.shapes):
            first = self.from_template + number * self.from_shape
            batches.append((number + 1, seeds[first : first + self.from_shape]))
        return batches


def make_files(sources: Sources, template: Path, folder: Path) -> list[Path]:
    """Make whatever the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    kind = "reduced" if sources.for_default else "raw"
    kind += "" if sources.lifelike else "-plain"
    files = {folder / f"{kind}-{n}-{seeds[0]}.pt": (n, seeds) for n, seeds in sources.batches()}
    if missing := [file for file in files if not file.exists()]:
        work = partial(_save_batch, sources, template)
        with ProcessPoolExecutor(usable_cores(), get_context("spawn"), _in_background) as pool:
            list(pool.map(work, missing, map(files.get, missing)))
    return list(files)


def load_examples(files, template: Path, recipe, device: torch.device) -> list[Example]:
    """On a GPU they stay in its memory, and on a CPU they are mapped from their files."""
    examples, own = [], prepare_target(load_template(template), device)
    fixed = cache(lambda target: fixed_image(target, recipe))
    for file in files:
        shape, specimens = torch.load(file, mmap=True, weights_only=False)
        target = own if shape is None else prepare_target(shape, device)
        for affine, *images in specimens:
            moving, truth = (replace(each, values=each.values.to(device)) for each in images)
            examples.append(Example(moving, affine, fixed(target), target, truth))
    return examples


def _in_background() -> None:
    torch.set_num_threads(1)
    os.nice(10)


@cache
def _prepared(template: Path):
    return prepare_target(load_template(template), CPU)


def _save_batch(sources: Sources, template: Path, file: Path, batch: tuple[int, range]) -> None:
    number, seeds = batch
    shape = procedural_template(FIRST_SEED + number) if number else None
    target = _prepared(template) if shape is None else prepare_target(shape, CPU)
    lifelike = sources.lifelike and not number and seeds[0] % 2 == 0
    specimens = [_specimen(target, seed, sources.for_default, lifelike) for seed in seeds]
    with staged(file, replace=True) as temporary, temporary.open("wb") as stream:
        torch.save((shape, specimens), stream)


def _specimen(target, seed: int, for_default: bool, lifelike: bool):
    how = {"voxel_size": (4.0, 4.0, 4.0), "upright": True, "damage": DAMAGE[seed % len(DAMAGE)]}
    tier = list(TIERS)[seed % 3]
    specimen = make_specimen(target, tier, seed, lifelike=lifelike, **how if for_default else {})
    # A random shape can be too symmetric for a search, so the affine starts from the truth.
    reduced, affine = target.reduce(specimen.volume), specimen.truth.affine
    fitter = target.cached(AffineFitter, 4, 0.5)
    (affine,) = fitter.fit(target.moving(reduced, affine, 4), affine[None], 16, AFFINE)
    affine = polish_pose(target, reduced, affine)
    if for_default:
        moving = target.moving(reduced, affine, NETWORK_LEVEL)
    else:
        moving = Image.of_volume(paper_normalised(specimen.volume), CPU)
    moving = Image(moving.values.half(), moving.grid)
    return affine, moving, displacement_after(affine, specimen.truth, CPU)
