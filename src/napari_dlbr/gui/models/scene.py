"""The layers that a dock has put into the viewer, and how the user likes to see them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_dlbr.gui.layers import LayerData, tags
from napari_dlbr.gui.models.display import look_after, redraw

type Step = Callable[[], object]

_LOOK = ("visible", "opacity", "blending", "colormap", "contrast_limits", "gamma")
_AS_MADE = "dlbr as made"
_FITS = "dlbr fits"


class Scene:
    """Shows one brain at a time. The slice, the camera and each layer's look outlast the brain.

    Docks share a viewer's scene layers: whichever shows a brain replaces those of the others.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._looks: dict[str, dict[str, Any]] = {}
        self._view: tuple[tuple[float, ...], dict[str, Any]] | None = None
        look_after(viewer)

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in self._viewer.layers if tags.OWNER in layer.metadata]

    def layer(self, role: str) -> Layer | None:
        """The layer with this role, if it is there and this scene put it there."""
        own = (x for x in self.layers if x.metadata[tags.OWNER] == id(self))
        return next((layer for layer in own if layer.metadata[tags.ROLE] == role), None)

    def replace(self, layers: list[LayerData]) -> Iterator[Step]:
        """The steps that show these layers in place of the present ones."""
        if [x.metadata[_FITS] for x in self.layers] == [_fits(*layer) for layer in layers]:
            yield partial(self._refill, layers)
            return
        yield self.clear
        for number, layer in enumerate(layers):
            yield partial(self._add_first if number == 0 else self.add, layer)

    def add(self, layer: LayerData) -> None:
        data, style, kind = layer
        own = {tags.OWNER: id(self), _FITS: _fits(*layer)}
        look = self._looks.get(style["metadata"][tags.ROLE], {})
        made = Layer.create(data, style | {"metadata": style["metadata"] | own}, kind)
        made.metadata[_AS_MADE] = _look(made)
        for name, value in look.items():
            setattr(made, name, value)
        self._viewer.add_layer(made)

    def clear(self) -> None:
        """Remove the layers in one go: with Mesa, napari can crash if it draws between two."""
        viewer, layers = self._viewer, self.layers
        if not layers:
            return
        camera = viewer.scene.camera.model_dump(include={"center", "zoom", "angles"})
        self._view = viewer.dims.point[-3:], camera
        self._remember_looks()
        viewer.layers.selection.clear()
        with viewer.layers.batched_update():
            for layer in layers:
                viewer.layers.remove(layer)

    def start_afresh(self) -> None:
        """Remove the layers and forget their looks. The user's own layers are hidden."""
        self.clear()
        self._looks, self._view = {}, None
        self.show_only([])

    def hide_others(self) -> None:
        """Hide the user's own layers, which lie in a specimen's space."""
        self.show_only([layer for layer in self.layers if layer.visible])

    def show_only(self, layers: list[Layer]) -> None:
        for layer in self._viewer.layers:
            if layer.visible != (layer in layers):
                layer.visible = layer in layers

    def _add_first(self, layer: LayerData) -> None:
        """napari resets the view when an empty viewer gets a layer."""
        self.add(layer)
        if self._view is not None:
            self._viewer.dims.set_point((-3, -2, -1), self._view[0])
            self._viewer.scene.camera.update(self._view[1])

    def _remember_looks(self) -> None:
        """Keep what the user changed, and always a reporter's contrast, so that brains compare."""
        for layer in self.layers:
            role, made = layer.metadata[tags.ROLE], layer.metadata[_AS_MADE]
            changed = {name: v for name, v in _look(layer).items() if v != made[name]}
            if role.startswith("channel"):
                changed["contrast_limits"] = layer.contrast_limits
            if role == "ellipsoids":
                changed.pop("opacity", None)  # it follows 2D and 3D
            if layer.metadata[tags.OWNER] == id(self):
                self._looks[role] = changed

    def _refill(self, layers: list[LayerData]) -> None:
        """Give the present layers new data, which is much quicker than making layers."""
        self._remember_looks()
        for layer, (data, style, kind) in zip(self.layers, layers, strict=False):
            role = style["metadata"][tags.ROLE]
            layer.name = style["name"]
            layer.metadata.update(style["metadata"] | {tags.OWNER: id(self)})
            if kind == "points":
                layer.selected_data = set()
                layer.features, layer.face_color = style["features"], style["face_color"]
            elif kind != "image":
                redraw(self._viewer, layer, data)
            elif role != "template":
                layer.data = data
                if "contrast_limits" not in self._looks.get(role, {}):
                    layer.contrast_limits = style["contrast_limits"]
                    layer.metadata[_AS_MADE]["contrast_limits"] = layer.contrast_limits


def _look(layer: Layer) -> dict[str, Any]:
    look = {name: getattr(layer, name) for name in _LOOK if hasattr(layer, name)}
    return look | ({"colormap": layer.colormap.name} if "colormap" in look else {})


def _fits(data: Any, style: dict[str, Any], kind: str) -> tuple[object, ...]:
    """What two layers must share for one to take the other's data."""
    metadata = style["metadata"]
    place = [np.ravel(style.get(key, ())).tolist() for key in ("scale", "translate", "affine")]
    content = (data.shape, data.dtype) if kind == "image" else None
    points = np.ravel(data).tolist() if kind == "points" else None
    return metadata[tags.ROLE], metadata.get(tags.TEMPLATE), place, content, points
