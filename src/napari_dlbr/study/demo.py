"""A whole registration with nothing to download."""

from dataclasses import dataclass, replace
from pathlib import Path

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.summary import Outcome
from napari_dlbr.io.templates import load_template
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.study.synthetic.collection import save_specimen
from napari_dlbr.study.synthetic.specimens import Specimen, make_specimen
from napari_dlbr.workflows.batch import register_batch


@dataclass(frozen=True)
class Demo:
    """The errors are mean distances from the true map, in µm."""

    outcome: Outcome
    folder: Path
    affine_error: float
    error: float


def sample_specimen() -> Specimen:
    """A turned, two-channel specimen of the stand-in, which is a drawing and not anatomy."""
    template = load_template("stand-in")
    return make_specimen(template, "medium", 1, channels=2, voxel_size=(2.5, 1.6, 1.6))


def demo(out: str | Path, *, progress: Progress = silent) -> Demo:
    """Write the sample specimen into `out`, register it, and compare the map with the truth."""
    progress("synth", 0.0)
    specimen, path = sample_specimen(), Path(out) / "specimen.ome.tif"
    if not (path.is_file() and (read_stack(path).data.tobytes() == specimen.volume.data.tobytes())):
        save_specimen(specimen, path)
    (outcome,) = register_batch([path], out, Settings(template="stand-in"), progress=progress)
    if not outcome.result:
        raise DlbrError(outcome.message)
    folder = Path(out) / outcome.result
    transform = load_transform(folder)
    errors = (specimen.errors(t).mean() for t in (replace(transform, field=None), transform))
    return Demo(outcome, folder, *map(float, errors))
