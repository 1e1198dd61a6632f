"""One method on one stack, in a process of its own.

Only a method that needs torch imports it, so that the memory reported is the method's own.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

from napari_dlbr.backend.processes import peak_bytes
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.methods import METHODS, NETWORK_NAMES, load
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.stages.deform.baselines import run_baseline


def timed_fit(
    settings: Settings, moving: Volume, fixed: Volume | None
) -> tuple[Transform, dict[str, float]]:
    """Return the map and what it cost. The default method takes a raw channel, and no `fixed`."""
    costs: dict[str, float] = {}
    work = (
        _default(moving, settings, costs) if fixed is None else _pairwise(moving, fixed, settings)
    )
    start = perf_counter()
    transform = work()  # it ends on the CPU, so a GPU has finished
    costs["seconds"] = perf_counter() - start - costs.get("prealign_seconds", 0)
    costs["peak_gb"] = peak_bytes() / 1e9
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        costs["gpu_gb"] = torch.cuda.max_memory_allocated(settings.device) / 1e9
    if fault := transform.fault():
        raise DlbrError(f"Its map is unusable: {fault}.")
    return transform, costs


def _default(stack: Volume, settings: Settings, costs: dict[str, float]) -> Callable[[], Transform]:
    from napari_dlbr.workflows.registrar import Registrar

    registrar = Registrar(None, settings)
    registrar.target  # noqa: B018 - preparing the template is no part of a stack's time

    def work() -> Transform:
        began, start = perf_counter(), registrar.prealign(stack)
        costs["prealign_seconds"] = perf_counter() - began
        return registrar.deform(stack, start).transform

    return work


def _pairwise(moving: Volume, fixed: Volume, settings: Settings) -> Callable[[], Transform]:
    """Imports and weights are loaded first, so that they are not timed."""
    method = settings.method
    if method not in NETWORK_NAMES:
        load(METHODS[method].implementation)
        return partial(run_baseline, method, moving, fixed, settings.device)
    from napari_dlbr.backend.devices import pick_device
    from napari_dlbr.io.weights import load_weights, shipped_weights
    from napari_dlbr.stages.deform.pairwise import fit_pair

    weights = load_weights(settings.weights or shipped_weights(method))
    work = partial(fit_pair, method, moving, fixed, weights, pick_device(settings.device), silent)
    if settings.device != "cpu":
        work()  # a GPU's first pass loads its kernels
    return work
