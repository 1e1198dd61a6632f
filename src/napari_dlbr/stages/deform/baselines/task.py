"""What a toolkit is given, and what it gives back."""

from dataclasses import dataclass, field

import numpy as np

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress


@dataclass(frozen=True, eq=False)
class Task:
    """Two float32 (z, y, x) images in [0, 1], on a grid with no origin and no direction."""

    method: str
    moving: np.ndarray
    fixed: np.ndarray
    grid: Grid
    device: str
    progress: Progress


@dataclass(frozen=True, eq=False)
class Answer:
    """A (3, z, y, x) displacement, or else an affine; in the grid's units and z, y, x order."""

    displacement: np.ndarray | None = None
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))


def from_itk_vectors(vectors: np.ndarray) -> np.ndarray:
    """From (z, y, x, 3) with components x, y, z."""
    return np.moveaxis(vectors, -1, 0)[::-1].astype(np.float32)
