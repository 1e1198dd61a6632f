"""Train on a data set."""

import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

from napari_dlbr.backend.devices import Processor
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.options.study import DataOptions, Recipe
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.io.atomic import claimed, require_new
from napari_dlbr.io.table_writing import has_header, write_table
from napari_dlbr.study.data.cases import Case, find_cases, split
from napari_dlbr.study.training.comparison import COMPARISON_FILE, save_comparison
from napari_dlbr.study.training.dataset import CachedDataset
from napari_dlbr.study.training.fine_tuning import completed, starting_weights
from napari_dlbr.study.training.loop import CHECKPOINT_FILE, MODEL_FILE, train_network
from napari_dlbr.study.training.plan import check_memory
from napari_dlbr.study.training.process_group import join_process_group
from napari_dlbr.workflows.inputs import template_for
from napari_dlbr.workflows.registrar import Registrar

STACKS_FILE = "stacks.csv"
FIRST_SEED = 100_000
"""Of the specimens that training makes. Studies use those far below."""


def train(
    data: str | Path,
    out: str | Path,
    recipe: Recipe | None = None,
    options: DataOptions | None = None,
    *,
    progress: Progress = silent,
) -> Path:
    """Train on the stacks in `data`, a tenth of them held out, and return the weights' file.

    A stack with a true map beside it, as `synthesise` writes them, is supervised by it.
    """
    recipe, options = completed(recipe or Recipe()), options or DataOptions()
    # If the GPU fails, the CPU goes on from the last checkpoint.
    return Processor(options.device).run(
        partial(_train, data, Path(out), recipe, options, progress)
    )


def _train(
    data: str | Path,
    out: Path,
    recipe: Recipe,
    options: DataOptions,
    progress: Progress,
    device: torch.device,
) -> Path:
    start = starting_weights(recipe)
    cases = find_cases(data, options, first_seed=FIRST_SEED, upright=recipe.prealign == "paper")
    _require_two(len(cases), data)
    with join_process_group(device) as group:
        check_memory(recipe, group.device, group.sharing_memory)
        settings = Settings.from_stack_options(options, device=str(group.device))
        registrar = Registrar(template_for(options, progress), settings)
        with claimed(out) if group.is_main else nullcontext():
            if not (out / CHECKPOINT_FILE).exists():
                require_new(out / MODEL_FILE)
                require_new(out / COMPARISON_FILE)
            dataset = CachedDataset(registrar, recipe, options.cache or out / "cache")
            if group.size > 1:
                dataset.prepare(cases[group.rank :: group.size], progress)
                group.wait()
            dataset.prepare(cases, progress)
            for reason in dataset.left_out.values() if group.is_main else ():
                logging.getLogger("napari_dlbr").warning("Left out: %s", reason)
            kept = [case for case in cases if case in dataset.usable]
            _require_two(len(kept), data)
            positions = split([case.stratum for case in kept], recipe.seed)
            training, validation = ([kept[i] for i in part] for part in positions)
            # A run resumes only on the same stacks, so its list stays as it is.
            if group.is_main and not (out / CHECKPOINT_FILE).exists():
                _list_stacks(out / STACKS_FILE, training, validation, dataset.left_out)
            record = {
                "template": registrar.template.name,
                "template_sha256": registrar.template.checksum,
                "stack_options": options.model_dump(
                    mode="json", include={"channel", "voxel_size", "reversed_slices"}
                ),
                "training_stacks": [case.checksum for case in training],
                "validation_stacks": [case.checksum for case in validation],
                "earlier_stacks": [] if start is None else start.stacks_seen,
            }
            examples = dataset.examples(training), dataset.examples(validation)
            if group.is_main:
                (out / COMPARISON_FILE).unlink(missing_ok=True)
            weights = train_network(*examples, recipe, out, record, progress, group)
            if group.is_main:
                held_out = {case: dataset.usable[case] for case in validation}
                save_comparison(weights, recipe, registrar, held_out, progress)
            return weights


def _require_two(count: int, data: str | Path) -> None:
    if count < 2:
        raise UsageError(f"Training needs two usable stacks or more, and {data} has {count}.")


def _list_stacks(
    path: Path, training: list[Case], validation: list[Case], left_out: dict[Case, str]
) -> None:
    uses = {"training": training, "validation": validation, "left out": list(left_out)}
    rows = [(c.name, c.stratum, use, left_out.get(c, "")) for use in uses for c in uses[use]]
    header = ("case", "stratum", "use", "message")
    write_table(path, header, rows, replace=has_header(path, header))
