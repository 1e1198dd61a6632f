"""Stacks and result folders by drag and drop, and the sample."""

from collections.abc import Callable
from pathlib import Path

from napari import current_viewer

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, stack_layers
from napari_dlbr.gui.models.display import look_after
from napari_dlbr.gui.models.opening import read_result, read_stacks
from napari_dlbr.io.reports import REPORT_FILE
from napari_dlbr.io.stacks import is_stack


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Leave to other plugins whatever is neither a result nor a 3D stack."""
    if not isinstance(path, str):
        return None
    if (Path(path) / REPORT_FILE).is_file():
        return _read_result
    return (lambda file: read_stacks(Path(file))) if is_stack(path) else None


def _read_result(folder: str) -> list[LayerData]:
    if (viewer := current_viewer()) is not None:
        look_after(viewer)
    return read_result(Path(folder), viewer)


def sample_specimen() -> list[LayerData]:
    return stack_layers(api.sample_specimen().volume, "sample", {"template": "stand-in"})
