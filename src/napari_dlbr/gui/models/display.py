"""Keeps a viewer's result layers readable as the user slices, zooms and turns to 3D."""

from textwrap import fill

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer, Points, Surface
from napari.utils.events import Event

from napari_dlbr.gui.layers import tags
from napari_dlbr.gui.layers.landmarks import ELLIPSOID_OPACITY, glass_opacity, landmark_scale

_DRAWN_FOR = "dlbr drawn for"
_WITH_LEGEND = ("ellipsoids", "displacement (µm)", "estimated error (µm)", "Jacobian")
_NAMES_FROM_PIXELS = 2000
"""All landmarks show their names once the template is this long on the screen."""


def look_after(viewer: ViewerModel) -> None:
    """Start following a viewer, unless we do already."""
    for callback in viewer.layers.events.inserted.callbacks:
        if isinstance(callback, Display):
            return
    Display(viewer)


def with_role(viewer: ViewerModel, *roles: str) -> list[Layer]:
    return [layer for layer in viewer.layers if layer.metadata.get(tags.ROLE) in roles]


def sliced_axis(viewer: ViewerModel) -> int | None:
    """Which of z, y and x the slider runs along, or None in 3D."""
    dims = viewer.dims
    if dims.ndisplay == 3 or dims.ndim < 3:
        return None if dims.ndisplay == 3 else 0
    return max(dims.order[-3] - (dims.ndim - 3), 0)


def frame_template(viewer: ViewerModel, points: np.ndarray) -> None:
    """Show the whole template, at the usual depth of `points`."""
    viewer.fit_to_view(layers=with_role(viewer, "template", "specimen") or None)
    if (axis := sliced_axis(viewer)) is not None:
        viewer.dims.set_point(axis - 3, float(np.median(points[:, axis])))


def world_points(layer: Points) -> np.ndarray:
    return layer.data * layer.scale


def go_to_landmark(viewer: ViewerModel, layer: Points, number: int) -> None:
    for index in np.flatnonzero(layer.features["number"] == number):
        point = world_points(layer)[index]
        viewer.dims.set_point((-3, -2, -1), point)
        viewer.scene.camera.center = point[np.array(viewer.dims.order[-3:]) - viewer.dims.ndim]
        layer.selected_data = {int(index)}


def redraw(viewer: ViewerModel, layer: Layer, new_data: object = None) -> None:
    """Give a layer the form that suits the view. `new_data` is drawn for the usual slices."""
    axis, role = sliced_axis(viewer), layer.metadata.get(tags.ROLE)
    if role and (new_data is not None or layer.metadata.get(_DRAWN_FOR, 0) != axis):
        layer.metadata[_DRAWN_FOR] = axis
        if draw := layer.metadata.get(tags.REDRAW):
            if role == "ellipsoids" and layer.vertex_colors is not None:
                layer.vertex_colors = None
            layer.data = new_data if new_data is not None and axis == 0 else draw(axis)
        elif role == "landmarks":
            points, scale = world_points(layer), landmark_scale(layer.metadata["extent"], axis)
            # In this order, the points never leave the volume, which would move the slider.
            layer.scale = np.minimum(layer.scale, scale)
            layer.data = points / scale
            layer.scale = scale
    if role == "landmarks":
        label_landmarks(viewer, layer)
    elif role == "ellipsoids":
        shade_ellipsoids(viewer, layer)


def shade_ellipsoids(viewer: ViewerModel, layer: Surface) -> None:
    """In 3D, make the surfaces look like glass from where the camera is."""
    if layer.metadata.get(_DRAWN_FOR, 0) is None and layer.visible and len(layer.vertices):
        view = np.zeros(3)
        view[np.array(viewer.dims.displayed) - viewer.dims.ndim] = (
            viewer.scene.camera.view_direction
        )
        view = layer.world_to_data(view) - layer.world_to_data(np.zeros(3))
        colours = layer.colormap.map(np.interp(layer.vertex_values, layer.contrast_limits, (0, 1)))
        colours[:, 3] = glass_opacity(layer.vertices, view)
        layer.vertex_colors = colours


def label_landmarks(viewer: ViewerModel, layer: Points) -> None:
    """Number the landmarks, name those that are selected or magnified, and shrink far ones."""
    axis, size, extent = sliced_axis(viewer), layer.metadata["size"], layer.metadata["extent"]
    away = np.zeros(len(layer.data))
    if axis is not None:
        away = np.abs(world_points(layer)[:, axis] - viewer.dims.point[axis - 3])
    # Seen along the brain's length or width, far landmarks would pile up on the near ones.
    near, in_sight = away < size, (away < 4 * size) | (axis == 0)
    named = near & (viewer.scene.camera.zoom * extent > _NAMES_FROM_PIXELS)
    named[[index for index in layer.selected_data if index < len(named)]] = True
    marks = zip(layer.features["number"], layer.features["name"], named, strict=True)
    labels = [fill(f"{number} {name}", 20) if full else str(number) for number, name, full in marks]
    if not np.array_equal(layer.size, sizes := np.where(near, size, 0.6 * size)):
        layer.size = sizes
    if not np.array_equal(layer.shown, in_sight):
        layer.shown = in_sight
    if labels != list(layer.text.values):
        layer.text.string = {"array": labels, "default": ""}
    upwards = np.arange(3) == (0 if axis == 1 else 1)
    if not np.array_equal(layer.text.translation, shift := -1.2 * size * upwards):
        layer.text.translation = shift


class Display:
    """Lives as long as its viewer, whose list of layers holds it as a callback."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer, self._ndisplay = viewer, viewer.dims.ndisplay
        viewer.layers.events.inserted.connect(self, position="last")
        viewer.dims.events.ndisplay.connect(self._view_changed, position="last")
        viewer.dims.events.order.connect(self._view_changed, position="last")
        viewer.dims.events.point.connect(self._relabel)
        viewer.scene.camera.events.zoom.connect(self._relabel)
        viewer.scene.camera.events.angles.connect(self._reshade)

    def __call__(self, inserted: Event) -> None:
        """Set up a layer that has just been added."""
        viewer, layer = self._viewer, inserted.value
        if (role := layer.metadata.get(tags.ROLE)) is None:
            return
        viewer.canvas.overlays.scale_bar.visible = True
        if role in _WITH_LEGEND:
            layer.colorbar.visible = True
        if role == "ellipsoids":
            layer.opacity = ELLIPSOID_OPACITY[viewer.dims.ndisplay]
            for changed in (
                layer.events.visible,
                layer.events.colormap,
                layer.events.contrast_limits,
            ):
                changed.connect(self._reshade)
        redraw(viewer, layer)
        if role == "landmarks":
            layer.selected_data.events.items_changed.connect(self._relabel)
            self._make_room_for(layer)

    def _make_room_for(self, landmarks: Points) -> None:
        """Hide the overlay of other brains, and frame the first. Their other channels stay."""
        viewer, brain = self._viewer, landmarks.metadata[tags.BRAIN]
        shown = with_role(viewer, "reference", "ellipsoids", "landmarks")
        others = [layer for layer in shown if layer.metadata.get(tags.BRAIN) != brain]
        for layer in others:
            layer.visible = False
        if not others and tags.OWNER not in landmarks.metadata:
            frame_template(viewer, world_points(landmarks))

    def _view_changed(self) -> None:
        viewer = self._viewer
        if self._ndisplay != viewer.dims.ndisplay:
            self._ndisplay = viewer.dims.ndisplay
            for layer in with_role(viewer, "ellipsoids"):
                layer.opacity = ELLIPSOID_OPACITY[self._ndisplay]
        point = viewer.dims.point
        for layer in viewer.layers:
            redraw(viewer, layer)
        viewer.dims.point = point

    def _reshade(self) -> None:
        for layer in with_role(self._viewer, "ellipsoids"):
            shade_ellipsoids(self._viewer, layer)

    def _relabel(self) -> None:
        for layer in with_role(self._viewer, "landmarks"):
            label_landmarks(self._viewer, layer)
