"""The memory of one training step on a whole grid, measured in a process of its own."""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from napari_dlbr.backend.devices import pick_device
from napari_dlbr.backend.processes import peak_bytes
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.study import Recipe, Study
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.io.atomic import staged
from napari_dlbr.study.benchmark.child import COSTS_FILE, JOB_FILE
from napari_dlbr.study.benchmark.isolation import run_module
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
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / JOB_FILE).write_text(json.dumps(job))
        try:
            check_memory(whole, device)
            run_module(__name__, Path(scratch), study.time_limit, part_of(progress, "memory", 0, 0))
        except DlbrError as error:
            return Footprint.model_validate(facts | {"message": str(error)})
        costs = json.loads((Path(scratch) / COSTS_FILE).read_bytes())
    footprint = Footprint.model_validate(facts | costs)
    with staged(file, replace=True) as partial:
        partial.write_text(footprint.model_dump_json(), "utf-8")
    return footprint


def _main(folder: Path) -> None:
    job = json.loads((folder / JOB_FILE).read_bytes())
    recipe, device = Recipe.model_validate(job["recipe"]), pick_device(job["device"])
    trial_step(recipe, recipe.shape, device)()
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_bytes()
    (folder / COSTS_FILE).write_text(json.dumps({"peak_gb": peak / 1e9}))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
