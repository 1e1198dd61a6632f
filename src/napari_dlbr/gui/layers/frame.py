"""The coordinates that arrows, grids and ellipsoids are drawn in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import napari_dlbr as api
from napari_dlbr.gui.geometry import placement

_MOST_PLANES = 100


@dataclass(frozen=True, eq=False)
class Frame:
    """A grid of cubes over the template, each as thick as a slice.

    napari steps its slider by the finest scale of any layer, and shows what lies within half a
    unit of the slider. In these units the slider keeps one step for each slice, and every step
    shows exactly one plane of the drawing.
    """

    grid: api.Grid
    last: np.ndarray
    """The position of the template's last voxel."""

    @classmethod
    def over(cls, template: api.Grid) -> Frame:
        unit = max(template.spacing[0], template.extent[0] / _MOST_PLANES)
        last = np.subtract(template.shape, 1) * template.spacing / unit
        return cls(
            api.Grid(last.round() + 1, [unit] * 3, template.origin, template.direction), last
        )

    @property
    def unit(self) -> float:
        """The side of a cube, in µm."""
        return self.grid.spacing[0]

    @property
    def size(self) -> float:
        """The longest side, in units. Line widths and spacings are shares of it."""
        return float(max(self.grid.shape))

    @property
    def placement(self) -> dict[str, Any]:
        return placement(self.grid)

    def planes(self, axis: int) -> np.ndarray:
        """The positions along an axis at which something must be drawn."""
        return np.minimum(np.arange(self.grid.shape[axis]), self.last[axis])
