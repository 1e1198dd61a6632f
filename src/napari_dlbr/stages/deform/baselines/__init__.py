"""The classical methods, each through its own toolkit, which is imported only when it runs."""

import numpy as np

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.methods import METHODS, load
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.stages.deform.baselines.task import Answer, Task

_LARVALIGN_LENGTH = 661.67


def run_baseline(
    method: str, moving: Volume, fixed: Volume, device: str = "cpu", progress: Progress = silent
) -> Transform:
    """Return the map from `fixed` to `moving`, which lie on one grid."""
    grid = fixed.grid
    task = Task(method, moving.data[0], fixed.data[0], _plain(grid), device, progress)
    progress(method, 0.0)
    try:
        answer: Answer = load(METHODS[method].implementation)(task)
    except RuntimeError as error:
        raise DlbrError(
            f"{method} failed on {moving.name}: {' '.join(str(error).split())[-300:]} "
            "Check the pre-alignment, or use another method."
        ) from error
    frame = grid.matrix @ np.linalg.inv(task.grid.matrix)
    if answer.displacement is None:
        return Transform(frame @ answer.affine @ np.linalg.inv(frame), grid, grid)
    vectors = np.tensordot(frame[:3, :3].astype(np.float32), answer.displacement, 1)
    return Transform(np.eye(4), grid, grid, Field(vectors.astype(np.float32), grid))


def _plain(grid: Grid) -> Grid:
    """Drop a grid's origin and direction, and make it as long as Larvalign, to suit defaults."""
    return Grid(grid.shape, np.multiply(grid.spacing, _LARVALIGN_LENGTH / grid.extent.max()))
