"""The training loop."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from math import isfinite
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from napari_dlbr.backend.devices import CPU, tuned_kernels
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.io.atomic import require_new
from napari_dlbr.io.weights import save_weights
from napari_dlbr.networks.registry import build_network
from napari_dlbr.networks.weights import Weights
from napari_dlbr.study.training.checkpoints import History, restore_checkpoint, save_checkpoint
from napari_dlbr.study.training.curves import CURVES_FILE, Curves
from napari_dlbr.study.training.examples import Example
from napari_dlbr.study.training.fine_tuning import starting_weights
from napari_dlbr.study.training.objective import Objective
from napari_dlbr.study.training.optimisers import Optimiser
from napari_dlbr.study.training.process_group import ProcessGroup
from napari_dlbr.study.training.views import View, random_view

MODEL_FILE, CHECKPOINT_FILE = "model.safetensors", "checkpoint.safetensors"

_SECONDS_BETWEEN_CHECKPOINTS, _SECONDS_BETWEEN_CURVES = 60, 3
_MAY_CHANGE = {"steps", "validate_every", "start_from", "paper_settings"}


def train_network(
    training: Sequence[Example],
    validation: Sequence[Example],
    recipe: Recipe,
    folder: Path,
    data: dict[str, Any],
    progress: Progress = silent,
    group: ProcessGroup | None = None,
) -> Path:
    """Train, or resume, and return the file of the weights that validated best.

    `data` describes the examples. It goes into the weights, and a run resumes only on the same.
    A step's randomness comes from its number, so a resumed run ends like an unbroken one.
    """
    group = group or ProcessGroup(training[0].fixed.device)
    run = _Run(recipe, folder, data, validation, group)
    objective, optimiser = group.wrap(run.objective), run.optimiser
    with ExitStack() as stack:
        stack.enter_context(closing(run))
        stack.enter_context(torch.random.fork_rng([group.device] * (group.device.type == "cuda")))
        views = stack.enter_context(closing(random_views(training, recipe, run.step, group)))
        stack.enter_context(tuned_kernels())
        for step in range(run.step, recipe.steps):
            progress("train", step / recipe.steps)
            view = next(views)
            if recipe.similarity == "none" and (view.truth is None or not recipe.supervision):
                raise UsageError(
                    "Without true maps there is nothing to learn. Give a `similarity`."
                )
            loss = objective(view, step)
            del view
            loss.backward()
            norm = optimiser.step(step)
            # Reading a number waits for a GPU, so that comes last.
            mean = group.mean(loss)
            if not isfinite(mean + norm.item()):
                raise run.diverged()
            if step < recipe.sketch_steps:
                run.network.initialise_fine_layers()  # so that every checkpoint is usable
            run.record(mean)
    progress("train", 1.0)
    return folder / MODEL_FILE


def random_views(
    examples: Sequence[Example], recipe: Recipe, first: int, group: ProcessGroup
) -> Generator[View, None, None]:
    """Each step's view. The next examples are read from disk meanwhile."""
    for_default = recipe.network == "default"

    def fetch(step: int) -> tuple[View | Callable[[], View], np.random.Generator]:
        rng = np.random.default_rng([recipe.seed, step, group.rank])
        one, another = rng.integers(len(examples), size=2).tolist()
        other = examples[another] if recipe.augment and not for_default and one != another else None
        how = {"augment": recipe.augment, "for_default": for_default}
        make = partial(random_view, examples[one], recipe.crop, rng, other=other, **how)
        # A GPU waits for Python, so it gets its view ahead too. A CPU has no core to spare.
        return make if group.device == CPU else make(), rng

    with ThreadPoolExecutor(1, "dlbr-read") as reader:
        ahead = reader.submit(fetch, first)
        for step in range(first, recipe.steps):
            view, rng = ahead.result()
            ahead = reader.submit(fetch, step + 1)
            views = [view() if callable(view) else view]
            torch.manual_seed(int(rng.integers(2**31)))  # for dropout
            # On a large grid, it may not outlast its use.
            del view
            yield views.pop()


class _Run:
    """A run's state, and the files that keep it."""

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        data: dict[str, Any],
        validation: Sequence[Example],
        group: ProcessGroup,
    ) -> None:
        self._recipe, self._folder, self._validation = recipe, folder, validation
        self.network, start = build_network(recipe).to(group.device), starting_weights(recipe)
        self._data = data | {"started_from": start and start.checksum, "processes": group.size}
        self._identity = recipe.model_dump(mode="json", exclude=_MAY_CHANGE) | self._data
        self.objective, self.optimiser = (
            Objective(self.network, recipe),
            Optimiser(self.network, recipe),
        )
        self._history: History = []
        resumed = (folder / CHECKPOINT_FILE).exists()
        if resumed:
            self._history = restore_checkpoint(
                folder / CHECKPOINT_FILE, self.network, self.optimiser, self._identity
            )
        else:
            for name in (MODEL_FILE, CURVES_FILE):
                require_new(folder / name)
            if start is not None:
                self.network.load_state_dict(start.network.state_dict())
            elif recipe.sketch_steps:
                self.network.start_coarse_training()
        group.wait()
        self._curves = Curves(folder, self.step + 1) if group.is_main else None
        self._saved = self._drawn = monotonic()
        if group.is_main and not resumed:
            self._save()
        # Fine-tuning must beat its start, or that is kept.
        if start is not None and not self._history:
            self._add({"step": 0}, validate=True)

    @property
    def step(self) -> int:
        return int(self._history[-1]["step"]) if self._history else 0

    def record(self, loss: float) -> None:
        step = self.step + 1
        due = step % self._recipe.validate_every == 0 or step == self._recipe.steps
        self._add({"step": step, "loss": loss}, validate=due)

    def diverged(self) -> DlbrError:
        model = self._folder / MODEL_FILE
        kept = f" The last good weights stay in {model}." if model.exists() else ""
        return DlbrError(
            f"The loss stopped being finite at step {self.step + 1}.{kept} "
            "Start a new run with a lower `learning_rate`."
        )

    def close(self) -> None:
        if self._curves is not None:
            self._curves.close()

    def _add(self, row: dict[str, float], *, validate: bool) -> None:
        if self._curves is None:
            self._history.append(row)
            return
        if validate:
            row |= self.objective.validate(self._validation)
            if not isfinite(row["validation_loss"]):
                raise self.diverged()
            earlier = (
                _validation_score(each) for each in self._history if "validation_loss" in each
            )
            if all(_validation_score(row) > merit for merit in earlier):
                weights = Weights(self.network, self._recipe, self._data | {"scores": row})
                save_weights(weights, self._folder / MODEL_FILE)
        self._history.append(row)
        self._curves.log(row)
        if validate or monotonic() - self._saved > _SECONDS_BETWEEN_CHECKPOINTS:
            self._save()
        # Rewriting a long run's table at every step would take longer than the step.
        if validate or monotonic() - self._drawn > _SECONDS_BETWEEN_CURVES + self.step / 2000:
            self._curves.write(self._history)
            self._drawn = monotonic()

    def _save(self) -> None:
        path = self._folder / CHECKPOINT_FILE
        save_checkpoint(path, self.network, self.optimiser, self._identity, self._history)
        self._saved = monotonic()


def _validation_score(row: dict[str, float]) -> float:
    """The true error decides where it is known, and otherwise local NMI."""
    if "validation_error_um" in row:
        return -row["validation_error_um"]
    return row["local_nmi"] if isfinite(row["local_nmi"]) else -row["validation_loss"]
