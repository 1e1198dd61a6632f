"""Stacks and results as napari layer data. No viewer is touched, so threads may call this."""

from napari_dlbr.gui.layers.images import LayerData, image_layer, stack_layers

__all__ = ["LayerData", "image_layer", "stack_layers"]
