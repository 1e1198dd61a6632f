"""Our grids as napari's layer transforms, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Layer

import napari_dlbr as api
from napari_dlbr.core.grid import make_affine

UNITS = ("um",) * 3

_MOST_CHANNELS = 8
"""An axis without a label is taken for channels only if it is this short."""


def placement(grid: api.Grid) -> dict[str, Any]:
    """The keywords that put a layer on a grid."""
    linear = grid.matrix[:3, :3]
    if np.allclose(linear, np.diag(linear.diagonal())):
        return {"scale": tuple(linear.diagonal()), "translate": grid.origin, "units": UNITS}
    return {"affine": grid.matrix, "units": UNITS}


@dataclass(frozen=True, eq=False)
class LayerStack:
    """An image layer's voxels as (z, y, x) arrays, one for each channel. They may be lazy.

    Pixels are taken for µm in `grid` unless the layer is `calibrated`. `axes` says which of the
    layer's axes are z, y and x, counted from its end as napari aligns them.
    """

    channels: list[Any]
    grid: api.Grid
    calibrated: bool
    axes: tuple[int, ...]

    @classmethod
    def of(cls, layer: Layer) -> LayerStack:
        data, axes = finest_data(layer), _spatial_axes(layer)
        others = [axis for axis in range(data.ndim) if axis - layer.ndim not in axes]
        channels = []
        for position in np.ndindex(*(data.shape[axis] for axis in others)):
            at = dict(zip(others, position, strict=True))
            channels.append(
                data[*(at.get(n, slice(None)) for n in range(data.ndim))] if at else data
            )
        grid = api.Grid.of_matrix(channels[0].shape, to_micrometres(layer, axes))
        return cls(channels, grid, _micrometres_per_unit(layer, axes) is not None, axes)


def finest_data(layer: Layer) -> Any:
    """The full-size array, which may be lazy."""
    return layer.data[0] if layer.multiscale else layer.data


def to_micrometres(layer: Layer, axes: tuple[int, ...]) -> np.ndarray:
    """The 4 × 4 matrix from three of a layer's own coordinates."""
    unit = _micrometres_per_unit(layer, axes)
    probes = np.zeros(layer.ndim), *np.eye(layer.ndim)[list(axes)]
    world = np.array([layer.data_to_world(probe) for probe in probes])[:, axes]
    origin, *ends = world * (1 if unit is None else unit)
    return make_affine(np.transpose(ends - origin), origin)


def _spatial_axes(layer: Layer) -> tuple[int, ...]:
    """Leave out axes of length 1, and one of channels. Three must remain."""
    shape = finest_data(layer).shape[: layer.ndim]
    labels = [str(label).casefold() for label in layer.axis_labels]
    axes = [axis for axis in range(-layer.ndim, 0) if shape[axis] > 1]
    named = [axis for axis in axes if labels[axis] in ("c", "ch", "channel", "channels")]
    short = [a for a in axes if shape[a] <= _MOST_CHANNELS and labels[a] not in ("z", "y", "x")]
    if named or (len(axes) == 4 and len(short) == 1):
        axes.remove((named or short)[0])
    has_time = any(labels[n] in ("t", "time") and shape[n] > 1 for n in range(layer.ndim))
    if len(axes) != 3 or has_time:
        problem = "is no 3D stack" if len(axes) < 3 else "has more axes than z, y, x and channels"
        raise api.UsageError(
            f"The layer {layer.name} {problem}: its shape is {' × '.join(map(str, shape))}. "
            "Open the stack with File…, or split the layer with its right-click menu."
        )
    return tuple(axes)


def _micrometres_per_unit(layer: Layer, axes: tuple[int, ...]) -> np.ndarray | None:
    """For each of these axes; or None where their units are pixels, which are no length."""
    sizes = [1 * layer.units[axis] for axis in axes]
    if not all(size.check("[length]") for size in sizes):
        return None
    return np.array([size.to("micrometer").magnitude for size in sizes])
