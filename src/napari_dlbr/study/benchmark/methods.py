"""The methods of a study, each with its settings and weights."""

import logging
from dataclasses import dataclass
from pathlib import Path

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import METHODS, NETWORK_NAMES, MethodName
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.options.study import Study
from napari_dlbr.core.template import Template
from napari_dlbr.io.weights import load_weights, weights_for
from napari_dlbr.study.training.loop import MODEL_FILE


@dataclass(frozen=True)
class StudyMethod:
    """`shape` is the grid that it runs on, and None for the default, which takes the raw stack."""

    name: str
    settings: Settings
    shape: tuple[int, ...] | None
    weights_sha256: str | None = None
    stacks_seen: frozenset[str] = frozenset()


def choose_methods(study: Study, template: Template) -> list[StudyMethod]:
    """List a study's methods. Several runs of one network are named after their folders."""
    runs = _runs(study.weights)
    compared = []
    for method in dict.fromkeys(study.methods or METHODS):
        problem = METHODS[method].missing()
        if method in NETWORK_NAMES and not (method in runs or METHODS[method].weights_ship):
            problem = f"{method} needs weights. Train it, and name the folder with `weights`."
        if problem and study.methods:
            raise UsageError(problem)
        if problem:
            logging.getLogger("napari_dlbr").warning("Left out: %s", problem)
            continue
        files = runs.get(method, [None])
        for file in files:
            name = f"{method}: {file.parent.name}" if file and len(files) > 1 else method
            compared.append(study_method(name, method, study, template, file))
    return compared


def study_method(
    name: str, method: MethodName, study: Study, template: Template, file: Path | None = None
) -> StudyMethod:
    settings = Settings(
        **study.model_dump(include={*TemplateOptions.model_fields, "reversed_slices"}),
        method=method,
        weights=file,
        device="cpu",
    )
    if (weights := weights_for(settings, template)) is None:
        return StudyMethod(name, settings, study.shape)
    shape = None if method == "default" else weights.recipe.shape
    return StudyMethod(name, settings, shape, weights.checksum, frozenset(weights.stacks_seen))


def _runs(weights: Path | None) -> dict[str, list[Path | None]]:
    if weights is None:
        return {}
    folder = weights.is_dir()
    files = sorted([*weights.glob(MODEL_FILE), *weights.glob(f"[!.]*/{MODEL_FILE}")])
    if folder and not files:
        raise UsageError(f"{weights} holds no {MODEL_FILE}. Name a folder that training wrote.")
    runs: dict[str, list[Path | None]] = {}
    for file in files if folder else [weights]:
        runs.setdefault(load_weights(file).recipe.network, []).append(file.absolute())
    return runs
