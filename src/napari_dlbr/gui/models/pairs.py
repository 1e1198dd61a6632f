"""Pairs of points, clicked on the template and on the raw specimen beside it."""

import numpy as np
from napari.layers import Points

import napari_dlbr as api
from napari_dlbr.gui.geometry import UNITS
from napari_dlbr.gui.layers import LayerData, image_layer


class Pairing:
    """The first point on the template goes with the first on the specimen, and so on.

    The specimen is shown raw, because a fit that went wrong may have moved the part out of sight.
    """

    def __init__(self, channel: api.Volume, template: api.Grid) -> None:
        low, high = template.corners().min(axis=0), template.corners().max(axis=0)
        self._border = high[2] + 0.02 * (high[2] - low[2])
        origin = (low[0], low[1], 2 * self._border - high[2])
        self._own = channel.grid
        self.shown = api.Grid(channel.grid.shape, channel.grid.spacing, origin)
        style = {
            "name": "pairs",
            "ndim": 3,
            "units": UNITS,
            "size": template.extent.max() / 60,
            "face_color": "transparent",
            "border_color": "yellow",
            "border_width": 0.15,
            "blending": "translucent_no_depth",
        }
        look = {"colormap": "green", "blending": "translucent"}
        specimen = image_layer(channel.data[0], self.shown, "specimen", **look)
        self.layers: list[LayerData] = [specimen, (None, style, "points")]

    def number(self, layer: Points) -> None:
        """Write each point's pair beside it."""
        right = layer.data[:, 2] > self._border
        numbers = np.where(right, np.cumsum(right), np.cumsum(~right))
        shift = (0, -1.3 * layer.current_size, 0)
        layer.text = {"string": [str(n) for n in numbers], "color": "yellow", "translation": shift}

    def pairs(self, layer: Points) -> tuple[np.ndarray, np.ndarray]:
        right = layer.data[:, 2] > self._border
        points, partners = layer.data[~right], layer.data[right]
        if len(points) != len(partners) or not len(points):
            raise api.UsageError(
                f"There are {len(points)} points on the template and {len(partners)} on the "
                "specimen. Click each place once on both."
            )
        return points, self._own.to_world(self.shown.to_index(partners))
