"""Send another layer through a result, either way."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from napari.layers import Labels, Layer, Points

import napari_dlbr as api
from napari_dlbr.core.grid import apply_affine
from napari_dlbr.gui import geometry
from napari_dlbr.gui.layers import LayerData, tags

Space = Literal["template", "specimen"]


def sending(
    layer: Layer, transform: api.Transform, shown: api.Grid, axes: tuple[int, ...], to: Space
) -> Callable[[api.Progress], list[LayerData]]:
    """Make the job for a thread.

    `shown` is the stack's grid in the viewer, perhaps in pixels, and `axes` are its z, y and x.
    """
    to_stack = transform.specimen_grid.matrix @ np.linalg.inv(shown.matrix)
    name = f"{layer.name} in {to}"
    if isinstance(layer, Points):
        if layer.ndim < 3:
            raise api.UsageError(f"The points of {layer.name} are not 3D. Place them on a stack.")
        axes = axes if to == "template" and layer.ndim >= -min(axes) else (-3, -2, -1)
        points = apply_affine(geometry.to_micrometres(layer, axes), layer.data[:, axes])
        features = layer.features.copy()
        style = {"name": name, "units": geometry.UNITS, "size": shown.extent.max() / 80}

        def map_points(_: api.Progress) -> list[LayerData]:
            if to == "template":
                own = apply_affine(to_stack, points)
                fixed, found = transform.invert(own)
            else:
                fixed, own = points, transform.to_specimen(points)
                found = np.ones(len(points), bool)
            inside = transform.template_grid.contains(fixed) & transform.specimen_grid.contains(own)
            features["dlbr_outside"] = ~(inside & found)
            moved = fixed if to == "template" else apply_affine(np.linalg.inv(to_stack), own)
            return [(moved, style | {"features": features}, "points")]

        return map_points

    home = transform.specimen_grid if to == "template" else transform.template_grid
    stack, labels = geometry.LayerStack.of(layer), isinstance(layer, Labels)
    if (grid := stack.grid).shape == home.shape and not stack.calibrated:
        grid = home
    elif to == "template":
        grid = api.Grid.of_matrix(grid.shape, to_stack @ grid.matrix)
    style = geometry.placement(transform.template_grid if to == "template" else shown)
    style |= {"name": name, "metadata": {tags.SENT: True}}
    if not labels:
        style |= {"contrast_limits": layer.contrast_limits, "colormap": layer.colormap}
        style |= {"blending": "additive", "rgb": False}

    def warp(progress: api.Progress) -> list[LayerData]:
        volume = api.Volume(np.stack([np.asarray(data) for data in stack.channels]), grid)
        options = api.ApplyOptions(to=to, labels=labels)
        moved = api.warp_volume(transform, volume, options, progress=progress)
        return [(data, style, "labels" if labels else "image") for data in moved.data]

    return warp
