"""Pairs of points, clicked on the template and on the raw specimen beside it."""

import numpy as np
from napari.layers import Points

import napari_dlbr as api
from napari_dlbr.gui.geometry import UNITS
from napari_dlbr.gui.layers import LayerData, image_layer, tags
from napari_dlbr.gui.layers.landmarks import landmark_scale
from napari_dlbr.gui.models.display import world_points


class Pairing:
    """The first point on the template goes with the first on the specimen, and so on.

    The specimen is shown raw, because a fit that went wrong may have moved the part out of sight.
    """

    def __init__(self, channel: api.Volume, transform: api.Transform, points: np.ndarray) -> None:
        """Shift the specimen in depth, so that `points` lie on about the same slices in both."""
        template, self._own = transform.template_grid, channel.grid
        low, high = template.corners().min(axis=0), template.corners().max(axis=0)
        self._border = high[2] + 0.02 * (high[2] - low[2])
        slices = self._own.to_index(transform.to_specimen(points))[:, 0].clip(0, self._own.shape[0])
        depth = np.median(points[:, 0]) - np.median(slices) * self._own.spacing[0]
        origin = (depth, low[1], 2 * self._border - high[2])
        self.shown = api.Grid(self._own.shape, self._own.spacing, origin)
        style = {
            "name": "pairs",
            "ndim": 3,
            "units": UNITS,
            "scale": landmark_scale(2 * template.extent.max(), 0),
            "size": template.extent.max() / 40,
            "face_color": "transparent",
            "border_color": "yellow",
            "border_width": 0.15,
            "blending": "translucent_no_depth",
            "metadata": {tags.ROLE: "pairs"},
        }
        look = {"colormap": "green", "metadata": {tags.ROLE: "specimen"}}
        specimen = image_layer(channel.data[0], self.shown, "specimen", **look)
        self.layers: list[LayerData] = [specimen, (None, style, "points")]

    def label(self, layer: Points) -> None:
        """Write each point's pair beside it, in letters, because the landmarks have numbers."""
        right = world_points(layer)[:, 2] > self._border
        numbers = np.where(right, np.cumsum(right), np.cumsum(~right))
        shift = (0, -1.3 * layer.current_size, 0)
        letters = [chr(ord("A") + (n - 1) % 26) + "'" * ((n - 1) // 26) for n in numbers]
        layer.text = {"string": letters, "color": "yellow", "translation": shift}

    def pairs(self, layer: Points | None) -> tuple[np.ndarray, np.ndarray]:
        """The points on the template, and their partners in the specimen's own space."""
        if layer is None:
            raise api.UsageError("The layer of pairs was deleted. Stop placing, and start again.")
        right = world_points(layer)[:, 2] > self._border
        points, partners = world_points(layer)[~right], world_points(layer)[right]
        if len(points) != len(partners) or not len(points):
            raise api.UsageError(
                f"There are {len(points)} points on the template and {len(partners)} on the "
                "specimen. Click each place once on both."
            )
        return points, self._own.to_world(self.shown.to_index(partners))
