"""The memory of one training step on a whole grid, measured in a process of its own."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from napari_dlbr.backend.devices import pick_device
from napari_dlbr.backend.processes import call_in_child, peak_bytes
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.study import Recipe, Study
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.io.atomic import staged
from napari_dlbr.study.benchmark.rows import Footprint, digest
from napari_dlbr.study.training.estimate import trial_step
from napari_dlbr.study.training.plan import check_memory


def measure_footprint(
    recipe: Recipe, shape: tuple[int, ...], study: Study, folder: Path, progress: Progress
) -> Footprint:
    """A measurement is kept in `folder`. A step that does not fit is a finding, and no error."""
    device = pick_device(study.device)
    whole = recipe.model_copy(update={"grid": shape, "crop": None})
    job = {"recipe": whole.model_dump(mode="json"), "device": str(device)}
    file = folder / f"{digest(job)}.json"
    with suppress(OSError, ValueError):
        return Footprint.model_validate_json(file.read_bytes())
    facts = {"network": recipe.network, "shape": shape, "device": device.type}
    try:
        check_memory(whole, device)
        step, report = partial(_peak_gigabytes, whole, device), part_of(progress, "memory", 0, 0)
        peak = call_in_child(step, study.time_limit, report)
    except DlbrError as error:
        return Footprint.model_validate(facts | {"message": str(error)})
    footprint = Footprint.model_validate(facts | {"peak_gb": peak})
    with staged(file, replace=True) as temporary:
        temporary.write_text(footprint.model_dump_json(), "utf-8")
    return footprint


def _peak_gigabytes(recipe: Recipe, device: torch.device) -> float:
    trial_step(recipe, recipe.shape, device)()
    return (
        torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_bytes()
    ) / 1e9
