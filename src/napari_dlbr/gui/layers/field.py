"""What a map does beyond its affine: as arrows, as a warped grid, and as images."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap

import napari_dlbr as api
from napari_dlbr.core.transform import Field
from napari_dlbr.gui.layers import tags
from napari_dlbr.gui.layers.frame import Frame
from napari_dlbr.gui.layers.images import LayerData, image_layer

_CELLS = 36
"""Arrows, and cells of the grid, along the template's longest side."""
_PIECES = 3
"""Straight pieces in each side of a cell."""
_ERROR_RANGE = (0, 10)

# Each is clear where there is nothing to report, so that the brain stays in sight.
_JACOBIAN_COLOURS = Colormap(
    [(0.1, 0.45, 1, 0.9), (0.1, 0.45, 1, 0), (1, 0.45, 0, 0), (1, 0.45, 0, 0.9)],
    controls=[0, 0.49, 0.51, 1],
    name="shrinks or grows",
)
_LENGTH_COLOURS = Colormap(
    np.c_[ensure_colormap("plasma").colors[:, :3], np.minimum(np.linspace(0, 8, 256), 0.8)],
    name="length",
)


@dataclass(frozen=True, eq=False)
class Drawing:
    """A field over the template's tissue, which is given for each cube of the frame."""

    field: Field | None
    frame: Frame
    tissue: np.ndarray

    @classmethod
    def of(cls, field: Field | None, template: api.Volume, frame: Frame) -> Drawing:
        values = _nearest(template.data[0], template.grid, frame.grid)
        return cls(field, frame, values > values.mean())

    def shifts(self, points: np.ndarray) -> np.ndarray:
        """The displacement at each of (n, 3) points, in the frame's units."""
        grid = self.frame.grid
        if self.field is None:
            return np.zeros_like(points)
        return self.field.at(grid.to_world(points)) @ np.asarray(grid.direction) / self.frame.unit

    def over_tissue(self, points: np.ndarray, axis: int | None) -> np.ndarray:
        """Which points lie in the tissue, or in line with some along `axis`."""
        mask = self.tissue if axis is None else self.tissue.any(axis=axis, keepdims=True)
        return mask[*points.round().astype(int).clip(0, np.subtract(mask.shape, 1)).T]

    def lattice(self, steps: list[float], axis: int | None) -> np.ndarray:
        """Points at these distances apart, and on every plane along `axis`, as (z, y, x, 3)."""
        ticks = [np.arange(0, end + 1e-6, s) for end, s in zip(self.frame.last, steps, strict=True)]
        if axis is not None:
            ticks[axis] = self.frame.planes(axis)
        return np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1)


def vector_layers(drawing: Drawing) -> list[LayerData]:
    frame, layers = drawing.frame, []
    for name, draw, look, width in (
        ("warped grid", partial(_warped_grid, drawing), "line", 1 / 700),
        ("deformation", partial(_arrows, drawing), "arrow", 1 / 330),
    ):
        style = {
            "name": name,
            "edge_color": "#ffd34d",
            "edge_width": width * frame.size,
            "vector_style": look,
            "opacity": 0.9,
            "blending": "translucent_no_depth",
            "visible": False,
            "metadata": {tags.ROLE: name, tags.REDRAW: draw},
        }
        layers.append((draw(0), style | frame.placement, "vectors"))
    return layers


def field_images(drawing: Drawing) -> list[LayerData]:
    """How far the field moves each place, and by what factor it changes the volume there."""
    if (field := drawing.field) is None:
        return []
    length = np.sqrt(np.einsum("c...,c...->...", field.vectors, field.vectors))
    reach = float(f"{drawing.frame.grid.extent.max() / 22:.1g}")
    return [
        _tissue_image(
            drawing, length, field.grid, "displacement (µm)", 0, _LENGTH_COLOURS, (0, reach)
        ),
        _tissue_image(
            drawing, field.jacobian(), field.grid, "Jacobian", 1, _JACOBIAN_COLOURS, (0.5, 1.5)
        ),
    ]


def error_layers(drawing: Drawing, error: api.Volume | None) -> list[LayerData]:
    """How far off the map may be, if the result says. Where there is no estimate it is clear."""
    if error is None:
        return []
    values, name = np.nan_to_num(error.data[0]), "estimated error (µm)"
    return [_tissue_image(drawing, values, error.grid, name, 0, _LENGTH_COLOURS, _ERROR_RANGE)]


def _tissue_image(
    drawing: Drawing,
    values: np.ndarray,
    grid: api.Grid,
    name: str,
    neutral: float,
    colormap: Colormap,
    limits: tuple[float, float],
) -> LayerData:
    # Every slice is kept. Within a slice, voxels need be no finer than those of `values`.
    cubes = drawing.frame.grid
    step = max(1, round(min(*grid.spacing, 2 * cubes.spacing[0]) / cubes.spacing[0]))
    tissue = drawing.tissue[:, ::step, ::step]
    shown = api.Grid(
        tissue.shape, np.multiply(cubes.spacing, (1, step, step)), cubes.origin, cubes.direction
    )
    data = np.where(tissue, _linear(values, grid, shown), np.float32(neutral))
    style: dict[str, Any] = {"blending": "translucent_no_depth", "visible": False}
    style |= {"colormap": colormap, "contrast_limits": limits, "metadata": {tags.ROLE: name}}
    return image_layer(data, shown, name, **style)


def _arrows(drawing: Drawing, axis: int | None) -> np.ndarray:
    frame = drawing.frame
    apart = frame.size / _CELLS * (1.5 if axis is None else 1)
    points = drawing.lattice([apart] * 3, axis).reshape(-1, 3)
    points = points[drawing.over_tissue(points, axis)]
    # An arrow that left the volume would lengthen the slider.
    tips = np.clip(points + drawing.shifts(points), 0, frame.last)
    return np.stack([points, tips - points], axis=1)


def _warped_grid(drawing: Drawing, axis: int | None) -> np.ndarray:
    """Lines that are straight in the template, as they fall in the specimen after its affine.

    In 2D each slice has its own grid, flattened into it. In 3D there is one, at half depth.
    """
    across, cell, pieces = axis or 0, drawing.frame.size / _CELLS, []
    for along in {0, 1, 2} - {across}:
        lines = drawing.lattice([cell / _PIECES if n == along else cell for n in range(3)], across)
        if axis is None:
            lines = lines[len(lines) // 2, None]
        lines = np.moveaxis(lines, along, 0)
        inside = drawing.over_tissue(lines.reshape(-1, 3), across).reshape(lines.shape[:3])
        lines[inside] += drawing.shifts(lines[inside]) * (np.arange(3) != axis)
        drawn = inside[:-1] & inside[1:]
        pieces.append(np.stack([lines[:-1][drawn], np.diff(lines, axis=0)[drawn]], axis=1))
    return np.concatenate(pieces)


def _positions(source: api.Grid, target: api.Grid) -> list[np.ndarray]:
    """For each axis that two grids share, where the target's voxels lie among the source's."""
    starts, steps = source.to_index(target.origin), np.divide(target.spacing, source.spacing)
    return [
        np.clip(start + step * np.arange(count), 0, size - 1)
        for start, step, count, size in zip(starts, steps, target.shape, source.shape, strict=True)
    ]


def _nearest(values: np.ndarray, source: api.Grid, target: api.Grid) -> np.ndarray:
    return values[np.ix_(*(along.round().astype(int) for along in _positions(source, target)))]


def _linear(values: np.ndarray, source: api.Grid, target: api.Grid) -> np.ndarray:
    for axis, along in reversed(list(enumerate(_positions(source, target)))):
        below, above = (values.take(f(along).astype(int), axis) for f in (np.floor, np.ceil))
        share = np.expand_dims(along % 1, [n for n in range(3) if n != axis]).astype(np.float32)
        values = below + share * (above - below)
    return values
