"""The paper's two ablations: train a network again with one thing changed, and compare."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import GRIDS, METHODS, NETWORK_NAMES, format_shape
from napari_dlbr.core.options.study import DataOptions, Recipe, Study
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.study.benchmark.footprint import measure_footprint
from napari_dlbr.study.benchmark.methods import study_method
from napari_dlbr.study.benchmark.rows import Row
from napari_dlbr.study.benchmark.runner import run_study, study_cases
from napari_dlbr.study.training.fine_tuning import completed
from napari_dlbr.study.training.folder import train
from napari_dlbr.workflows.inputs import absolute, template_for

FEATURED = "featured"


def ablate(
    training: str | Path,
    test: str | Path,
    out: str | Path,
    vary: Sequence[str],
    recipe: Recipe | None = None,
    study: Study | None = None,
    *,
    progress: Progress = silent,
) -> list[Row]:
    """Train `recipe` and each variation of it, and compare the runs on `test` as `benchmark` does.

    A variation is `grids`, `settings`, or one change such as `diffusion=0.1`. Networks among the
    study's methods are trained too, and its baselines run on every grid.
    """
    recipe, out = recipe or Recipe(), Path(out).absolute()
    if not (recipe.grid or recipe.preset or recipe.start_from or recipe.network == "default"):
        recipe = recipe.model_copy(update={"preset": "coarse"})  # whole, so that grids compare
    recipe = completed(recipe)
    recipes = variations(recipe, vary)
    study = absolute(study or Study())
    if study.weights is not None:
        raise UsageError("An ablation trains its own networks. Leave out `weights`.")
    shared = {"grid": recipe.shape, "prealign": recipe.prealign}
    study = study.model_copy(update=shared | {"cache": study.cache or out / "cache"})
    methods = dict.fromkeys([recipe.network, *(study.methods or ())])
    for method in methods:
        if problem := METHODS[method].missing():
            raise UsageError(problem)
    cases, template = study_cases(test, study), template_for(study, progress)

    options = DataOptions(**study.model_dump(include=set(DataOptions.model_fields)))
    shapes = dict.fromkeys(each.shape for each in recipes.values())
    compared = []
    for method in methods:
        if method == "default" != recipe.network:
            compared.append(study_method(method, method, study, template))
        elif method in NETWORK_NAMES:
            for change, each in recipes.items():
                folder = out / "runs" / re.sub(r"[^\w.]+", "-", f"{method} {change}")
                wanted = Recipe.checked(each.model_dump() | {"network": method})
                file = train(training, folder, wanted, options, progress=progress)
                compared.append(study_method(f"{method}: {change}", method, study, template, file))
        else:
            for shape in shapes:
                name = f"{method}: {format_shape(shape)}"
                there = study.model_copy(update={"grid": shape})
                compared.append(study_method(name, method, there, template))
    footprints = [
        measure_footprint(recipe, shape, study, out / "cases", progress)
        for shape in shapes
        if len(shapes) > 1
    ]
    return run_study(cases, compared, study, template, out, None, progress, footprints)


def variations(recipe: Recipe, vary: Sequence[str]) -> dict[str, Recipe]:
    """The featured recipe, and then each that differs from it, by name."""

    def meaning(each: Recipe) -> dict[str, object]:
        return dict(each) | {"grid": each.shape, "preset": None, "diffusion": each.smoothness}

    found = {FEATURED: recipe}
    for name, value in _changes(recipe, vary):
        unset = {"grid": None, "preset": None} if name in ("grid", "preset") else {}
        changed = completed(Recipe.checked(recipe.model_dump() | unset | {name: value}))
        if meaning(changed) not in map(meaning, found.values()):
            on_grid = name in ("grid", "preset", "crop")
            shape = changed.crop if name == "crop" else changed.shape
            shown = format_shape(shape or ()) if on_grid else getattr(changed, name)
            found[f"{name.replace('preset', 'grid').replace('_', '-')}={shown}"] = changed
    if len(found) == 1:
        raise UsageError("Nothing differs from the featured run. Give `vary` another value.")
    return found


def _changes(recipe: Recipe, vary: Sequence[str]) -> Iterator[tuple[str, object]]:
    for text in vary:
        name, _, value = (part.strip().casefold() for part in text.partition("="))
        name = name.replace("-", "_")
        if name == "grids":
            yield from (("preset", preset) for preset in GRIDS)
        elif name == "settings":
            yield "similarity", "mse" if recipe.similarity == "lncc" else "lncc"
            yield "diffusion", float(f"{recipe.smoothness / 10:g}")
            yield "diffusion", float(f"{recipe.smoothness * 10:g}")
            yield "integration", "on" if recipe.integration == "off" else "off"
            yield "learning_rate", float(f"{recipe.learning_rate / 3:.2g}")
            yield "augment", not recipe.augment
        elif value and name in Recipe.model_fields.keys() - {"network", "start_from"}:
            yield name, re.split(r"[x×,\s]+", value) if name in ("grid", "crop") else value
        else:
            raise UsageError(
                f"`vary` cannot be {text}. Give grids, settings, or an option of training with "
                "its value, as in diffusion=0.1 or grid=32x128x64."
            )
