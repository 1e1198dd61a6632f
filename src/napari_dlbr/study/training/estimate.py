"""How long a run will take, from a step on a small part of its grid."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from time import perf_counter

import torch

from napari_dlbr.backend.devices import DEVICES, Processor
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks.registry import build_network, network_class
from napari_dlbr.study.training import plan
from napari_dlbr.study.training.fine_tuning import completed
from napari_dlbr.study.training.objective import Objective
from napari_dlbr.study.training.views import View

_COST_OF_PIECES = 1.8


def plan_training(recipe: Recipe, device: str = "auto") -> plan.Plan:
    """Estimate a run's memory and time. One that cannot fit is refused."""
    return Processor(device).run(partial(_estimate, completed(recipe)))


def _estimate(recipe: Recipe, where: torch.device) -> plan.Plan:
    plan.check_memory(recipe, where)
    shape, free = plan.step_shape(recipe), plan.free_gigabytes(where)
    probe = [n // 2 * 2 for n in map(min, shape, DEVICES[where.type].trial_shape)]
    step = trial_step(recipe, probe, where)
    step()  # the first sets up the kernels
    start = perf_counter()
    step()
    seconds = (perf_counter() - start) * prod(shape) / prod(probe) * recipe.steps
    if plan.piece_voxels(prod(shape), where, network_class(recipe.network)):
        seconds *= _COST_OF_PIECES
    return plan.Plan(plan.gigabytes_for(recipe, where), free, seconds)


def trial_step(recipe: Recipe, shape: Sequence[int], device: torch.device) -> Callable[[], float]:
    """A forward and a backward pass on noise, in the last stage of training."""
    view = View(torch.rand(2, *shape, device=device), Grid(shape, (1, 1, 1)), None, torch.ones(()))
    objective = Objective(build_network(recipe).to(device), recipe)

    def step() -> float:
        loss = objective(view, recipe.steps + recipe.sketch_steps)
        loss.backward()
        return float(loss.item())

    return step
