"""Our grids as napari's layer transforms, and back."""

from typing import Any

import numpy as np
from napari.layers import Layer

import napari_dlbr as api

UNITS = ("um",) * 3


def placement(grid: api.Grid) -> dict[str, Any]:
    """The keywords that put a layer on a grid."""
    linear = grid.matrix[:3, :3]
    if np.allclose(linear, np.diag(linear.diagonal())):
        return {"scale": tuple(linear.diagonal()), "translate": grid.origin, "units": UNITS}
    return {"affine": grid.matrix, "units": UNITS}


def micrometres_per_unit(layer: Layer) -> np.ndarray | None:
    """For each axis of a layer; or None where its units are pixels, which are no length."""
    sizes = [1 * unit for unit in layer.units]
    if not all(size.check("[length]") for size in sizes):
        return None
    return np.array([size.to("micrometer").magnitude for size in sizes])


def grid_of(layer: Layer) -> api.Grid:
    """Where a 3D image layer's voxels lie. Pixels are taken for µm: check `is_calibrated`."""
    if layer.ndim != 3 or getattr(layer, "rgb", False):
        raise api.UsageError(
            f"The layer {layer.name} is not a 3D stack of one channel. Split its channels into "
            "layers, or open its file with this plugin."
        )
    return api.Grid.of_matrix(layer.level_shapes[0], to_micrometres(layer))


def to_micrometres(layer: Layer) -> np.ndarray:
    """The 4 × 4 matrix from a 3D layer's own coordinates."""
    unit = micrometres_per_unit(layer)
    probes = np.array([layer.data_to_world(p) for p in (np.zeros(3), *np.eye(3))])
    origin, *ends = probes * (1 if unit is None else unit)
    return np.vstack([np.transpose([*(ends - origin), origin]), (0, 0, 0, 1)])


def is_calibrated(layer: Layer) -> bool:
    return micrometres_per_unit(layer) is not None


def finest_data(layer: Layer) -> Any:
    """The full-size array, which may be lazy."""
    return layer.data[0] if layer.multiscale else layer.data
