"""The classical methods, each through its own toolkit, which is imported only when it runs."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from shutil import which
from types import ModuleType

import numpy as np

from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.stages.deform.baselines.task import Answer, Task

_LARVALIGN_LENGTH = 661.67
_EXTRA = 'In the project\'s folder, run: pip install ".[rivals]"'


@dataclass(frozen=True)
class _Toolkit:
    """`module` is ours. `needs` is the toolkit's, or its program if it has no `package`."""

    module: str
    methods: tuple[str, ...]
    needs: str
    package: str | None
    remedy: str = _EXTRA


_TOOLKITS = (
    _Toolkit(
        "simpleitk",
        ("sitk-rigid", "sitk-affine", "sitk-bspline", "demons"),
        "SimpleITK",
        "SimpleITK",
    ),
    _Toolkit(
        "elastix",
        tuple(f"elastix-{x}" for x in ("rigid", "affine", "bspline", "cascade", "larvalign")),
        "itk",
        "itk-elastix",
    ),
    _Toolkit("antspy", ("ants-syn", "ants-syn-tuned"), "ants", "antspyx"),
    _Toolkit(
        "niftyreg",
        ("niftyreg-f3d",),
        "reg_f3d",
        None,
        "Put NiftyReg on PATH, as with: conda install -c conda-forge niftyreg",
    ),
    _Toolkit(
        "fireants_greedy",
        ("fireants",),
        "fireants",
        "fireants",
        "Read its licence, and run: pip install --no-deps fireants",
    ),
)
_BY_METHOD = {method: toolkit for toolkit in _TOOLKITS for method in toolkit.methods}


def missing_toolkit(method: str) -> str | None:
    """What is missing for a method and how to get it, or None if nothing is."""
    toolkit = _BY_METHOD.get(method)
    if toolkit is None or (find_spec if toolkit.package else which)(toolkit.needs):
        return None
    return f"{method} needs {toolkit.package or toolkit.needs}. {toolkit.remedy}"


def require_toolkit(method: str) -> None:
    if problem := missing_toolkit(method):
        raise UsageError(problem)


def toolkit_packages(method: str) -> list[str]:
    toolkit = _BY_METHOD.get(method)
    return [toolkit.package] if toolkit and toolkit.package else []


def load_toolkit(method: str) -> ModuleType:
    return import_module(f"{__name__}.{_BY_METHOD[method].module}")


def run_baseline(
    method: str, moving: Volume, fixed: Volume, device: str = "cpu", progress: Progress = silent
) -> Transform:
    """The map from `fixed` to `moving`, which lie on one grid."""
    if method == "identity":
        return Transform(np.eye(4), fixed.grid, fixed.grid)
    return as_transform(ask(method, moving, fixed, device, progress), fixed.grid)


def ask(method: str, moving: Volume, fixed: Volume, device: str, progress: Progress) -> Answer:
    task = Task(method, moving.data[0], fixed.data[0], _plain(fixed.grid), device, progress)
    progress(method, 0.0)
    try:
        answer: Answer = load_toolkit(method).run(task)
    except RuntimeError as error:
        raise DlbrError(
            f"{method} failed on {moving.name}: {' '.join(str(error).split())[-300:]} "
            "Check the pre-alignment, or use another method."
        ) from error
    return answer


def as_transform(answer: Answer, grid: Grid) -> Transform:
    frame = grid.matrix @ np.linalg.inv(_plain(grid).matrix)
    if answer.displacement is None:
        return Transform(frame @ answer.affine @ np.linalg.inv(frame), grid, grid)
    vectors = np.tensordot(frame[:3, :3].astype(np.float32), answer.displacement, 1)
    return Transform(np.eye(4), grid, grid, Field(vectors.astype(np.float32), grid))


def _plain(grid: Grid) -> Grid:
    """With no origin or direction, and as long as Larvalign: toolkits' defaults are lengths."""
    return Grid(grid.shape, np.multiply(grid.spacing, _LARVALIGN_LENGTH / grid.extent.max()))
