"""Pre-aligned stacks on disk, keyed by their content and by all that decides the alignment."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.methods import Prealignment
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.affine import differ
from napari_dlbr.fitting.common_grid import paper_moving
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.target import Target
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.transforms import load_transform, save_transform
from napari_dlbr.stages.assess.flags import judge
from napari_dlbr.stages.assess.regions import gather_evidence
from napari_dlbr.stages.deform.default import default_moving
from napari_dlbr.stages.prealign.pose import Search
from napari_dlbr.study.data.cases import Case
from napari_dlbr.study.synthetic.collection import truth_file
from napari_dlbr.workflows.inputs import hash_stack
from napari_dlbr.workflows.registrar import Registrar

FORMAT_VERSION = 1
"""A part of every key, so that entries of another format are passed over and made anew."""

_FACTS, _AFFINE, _TRUTH = "facts.json", "affine.safetensors", "truth.safetensors"
_MODEL_LABELLED = "model-labelled.safetensors"


@dataclass(frozen=True)
class Prealigned:
    """`aligned` is whether the affine has found the brain."""

    folder: Path
    channel: int
    aligned: bool
    seconds: float

    def transform(self) -> Transform:
        return load_transform(self.folder / _AFFINE)

    def truth(self) -> Transform | None:
        return load_transform(self.folder / _TRUTH) if (self.folder / _TRUTH).exists() else None

    def model_labelled(self) -> Transform:
        return load_transform(self.folder / _MODEL_LABELLED)

    def file(self, shape: tuple[int, ...] | None) -> Path:
        return self.folder / ("x".join(map(str, shape or ["default"])) + ".npy")

    def image(self, shape: tuple[int, ...] | None, grid: Grid) -> Volume:
        return Volume(np.load(self.file(shape)).astype(np.float32), grid)


def prealigned(
    case: Case,
    registrar: Registrar,
    how: Prealignment,
    shapes: list[tuple[int, ...] | None],
    folder: Path,
    progress: Progress = silent,
) -> Prealigned:
    """Make whatever the cache lacks. A shape of None stands for the default method's grid."""
    target, options = registrar.target, registrar.settings
    folder = folder / cache_key(case, registrar, how)
    read = cache(lambda: case.read(target.template, options))
    grid = target.template.volume.grid
    if not folder.exists():
        (stack, truth), started = read(), perf_counter()
        start = registrar.prealign(stack, progress, how)
        facts = {"channel": start.channel, "seconds": perf_counter() - started}
        facts["aligned"] = _is_aligned(stack, start, target, how)
        with _unless_made_meanwhile(folder), staged(folder) as partial:
            partial.mkdir()
            (partial / _FACTS).write_text(json.dumps(facts))
            save_transform(start.transform, partial / _AFFINE)
            # A map to another template is no truth about this one.
            if truth and np.allclose(truth.template_grid.corners(), grid.corners(), atol=1):
                save_transform(replace(truth, template_grid=grid), partial / _TRUTH)
    entry = Prealigned(folder, **json.loads((folder / _FACTS).read_text()))
    for shape in shapes:
        if entry.file(shape).exists():
            continue
        channel, affine = read()[0].select(entry.channel), entry.transform().affine
        if shape is None:
            values = default_moving(target, target.reduce(channel), affine).values.cpu().numpy()
        else:
            values = paper_moving(
                channel, affine, grid.resized(shape), progress, target.device
            ).data
        with staged(entry.file(shape), replace=True) as partial:
            np.save(partial, values.astype(np.float16))
    return entry


@contextmanager
def _unless_made_meanwhile(folder: Path) -> Iterator[None]:
    """Runs may share a cache, and another's entry is as good as ours."""
    try:
        yield
    except DlbrError:
        if not folder.exists():
            raise


def _is_aligned(stack: Volume, start: Fit, target: Target, how: Prealignment) -> bool:
    """The paper's affine fails without a word on a turned brain, which the pose search shows."""
    affine = start.transform.affine
    if how == "paper":
        mirror = bool(np.linalg.det(affine) < 0)
        found = Search(target, mirror).everywhere(start.reduced)
        if found and differ(affine, found[0].affine):
            return False
    flags = judge(gather_evidence(target, start), stack, start).flags
    return all(flag.kind != "no-brain" for flag in flags)


def label_by_model(entry: Prealigned, case: Case, registrar: Registrar) -> None:
    """Keep the default method's map beside an entry that has no true one."""
    if (entry.folder / _TRUTH).exists() or (entry.folder / _MODEL_LABELLED).exists():
        return
    stack = case.read(registrar.template, registrar.settings)[0]
    reduced = registrar.target.reduce(stack.select(entry.channel))
    fit = registrar.deform(stack, Fit(entry.transform(), entry.channel, reduced))
    with staged(entry.folder / _MODEL_LABELLED, replace=True) as partial:
        save_transform(fit.transform, partial)


def cache_key(case: Case, registrar: Registrar, how: Prealignment) -> str:
    known = case.part and truth_file(case.part.path)
    parts = [
        FORMAT_VERSION,
        case.checksum,
        case.part and case.part.key[1:],
        hash_stack(known) if known and known.exists() else None,
        registrar.template.checksum,
        registrar.settings.model_dump(
            mode="json", include={"channel", "voxel_size", "reversed_slices"}
        ),
        how,
        *filter(None, [registrar.settings.axes]),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
