"""Stacks and results as napari layer data. No viewer is touched, so threads may call it."""

from itertools import cycle
from typing import Any

import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap

import napari_dlbr as api
from napari_dlbr.gui.geometry import UNITS, placement

LayerData = tuple[Any, dict[str, Any], str]

OURS = "dlbr result"
"""In the metadata of layers that the next result replaces."""

_COLOURS = ("cyan", "yellow", "gray", "bop orange", "bop blue")
_CONTRAST_SAMPLES = 500_000
_ARROWS_ALONG = 40
_ELLIPSOID_VOXELS = _PREVIEW_VOXELS = 2_000_000


def image_layer(data: np.ndarray, grid: api.Grid, name: str, **more: Any) -> LayerData:
    step = max(1, round((data.size / _CONTRAST_SAMPLES) ** (1 / 3)))
    # Of a lazy stack, each slice that is looked at must be read.
    slices = slice(None, None, step) if isinstance(data, np.ndarray) else len(data) // 2
    sample = np.asarray(data[slices, ::step, ::step], np.float32)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    low = float(np.percentile(sample, 20))
    high = float(np.percentile(sample[sample >= min(sample.mean(), sample.max())], 99.9))
    limits = (low, high if high > low else low + 1)
    style = {"name": name, "blending": "additive", "contrast_limits": limits, "rgb": False}
    return data, style | placement(grid) | more, "image"


def stack_layers(volume: api.Volume, name: str, metadata: dict[str, Any]) -> list[LayerData]:
    """One layer for each channel. `metadata["stack"]` lets the dock put them together again."""
    colours = cycle(_COLOURS if len(volume.data) > 1 else ["gray"])
    return [
        image_layer(
            data,
            volume.grid,
            f"{name}: {channel}",
            colormap=next(colours),
            metadata=metadata
            | {"stack": name, "channel": channel, "key": number, "as_read": id(data)},
        )
        for number, (data, channel) in enumerate(zip(volume.data, volume.channels, strict=True))
    ]


def result_layers(result: api.Result, template: api.Volume | None = None) -> list[LayerData]:
    """The template first. Only it, the moved reference and the landmarks start out visible."""
    report, moved, template = result.report, result.registered, template or result.template
    layers = [template_layer(template, report.provenance.template)]
    colours = cycle(_COLOURS)
    for number, (data, channel) in enumerate(zip(moved.data, report.channels, strict=True), 1):
        reference = number == report.channel
        colour = "green" if reference else next(colours)
        layers.append(
            image_layer(data, moved.grid, f"moved: {channel}", colormap=colour, visible=reference)
        )
    layers += [*_field_images(result), _deformation(result)]
    return [*layers, _ellipsoids(report, template.grid), _landmarks(report)]


def template_layer(template: api.Volume, name: str) -> LayerData:
    return image_layer(template.data[0], template.grid, f"template: {name}", colormap="magenta")


def prealigned_layer(affine: api.Transform, channel: api.Volume) -> LayerData:
    """Coarse, so that it is there at once."""
    grid = affine.template_grid
    pitch = np.maximum((np.prod(grid.extent) / _PREVIEW_VOXELS) ** (1 / 3), grid.spacing)
    options = api.ApplyOptions(to="template", device="cpu", output_voxel_size=tuple(pitch))
    own = channel.grid
    steps = np.maximum(pitch.min() / np.array(own.spacing) / 2, 1).astype(int)
    data = channel.data[0, :: steps[0], :: steps[1], :: steps[2]]
    thinned = api.Grid(data.shape, steps * own.spacing, own.origin, own.direction)
    moved = api.warp_volume(affine, api.Volume(data, thinned), options)
    return image_layer(moved.data[0], moved.grid, "pre-aligned", colormap="green")


def _field_images(result: api.Result) -> list[LayerData]:
    if (field := result.transform.field) is None:
        return []
    style = placement(field.grid) | {"visible": False, "opacity": 0.7, "interpolation2d": "linear"}
    length = {"name": "displacement (µm)", "colormap": "inferno"}
    volume = {"name": "Jacobian", "colormap": "PiYG", "contrast_limits": (0, 2)}
    return [
        (np.linalg.norm(field.vectors, axis=0), style | length | {"rgb": False}, "image"),
        (field.jacobian(), style | volume | {"rgb": False}, "image"),
    ]


def _deformation(result: api.Result) -> LayerData:
    """Arrows, over the bright tissue, for what the map does beyond its affine."""
    template, field = result.template, result.transform.field
    grid = template.grid
    steps = np.maximum(grid.extent.max() / _ARROWS_ALONG / np.array(grid.spacing), 1).astype(int)
    # In every slice, so that stepping through the stack always shows some.
    steps[0] = 1
    values = template.data[0, :: steps[0], :: steps[1], :: steps[2]]
    points = grid.to_world(np.argwhere(values > values.mean()) * steps)
    arrows = np.zeros_like(points) if field is None else field.at(points)
    style = {
        "name": "deformation",
        "units": UNITS,
        "edge_color": "white",
        "edge_width": grid.extent.max() / 500,
        "vector_style": "arrow",
        "features": {"length_um": np.linalg.norm(arrows, axis=1)},
        "visible": False,
    }
    return np.stack([points, arrows], axis=1), style, "vectors"


def landmark_points(report: api.Report) -> np.ndarray:
    return np.array([(mark.z, mark.y, mark.x) for mark in report.landmarks])


def score_range(report: api.Report) -> tuple[float, float]:
    scores = [mark.local_nmi for mark in report.landmarks if mark.local_nmi is not None]
    return np.floor(10 * min(scores) - 0.01) / 10, np.ceil(10 * max(scores) + 0.01) / 10


def _ellipsoids(report: api.Report, template: api.Grid) -> LayerData:
    """Shells in an image, because a surface shows nothing in a 2D slice."""
    pitch = (np.prod(template.extent) / _ELLIPSOID_VOXELS) ** (1 / 3)
    grid = template.respaced(pitch)
    shells = np.full(grid.shape, -1, np.float32)
    sphere = np.random.default_rng(0).normal(size=(40_000, 3))
    sphere *= report.landmark_radii_um_zyx / np.linalg.norm(sphere, axis=1, keepdims=True)
    for mark, centre in zip(report.landmarks, landmark_points(report), strict=True):
        index = grid.to_index((centre + sphere)[grid.contains(centre + sphere)])
        shells[*index.astype(int).T] = mark.local_nmi or 0
    colours = Colormap(ensure_colormap("viridis").colors, name="local NMI", low_color=[0, 0, 0, 0])
    style = {
        "name": "ellipsoids (local NMI)",
        "colormap": colours,
        "contrast_limits": score_range(report),
        "blending": "translucent",
        "rgb": False,
        "visible": False,
    }
    return shells, style | placement(grid), "image"


def _landmarks(report: api.Report) -> LayerData:
    marks = report.landmarks
    low, high = score_range(report)
    scores = np.array([mark.local_nmi for mark in marks], dtype=float)
    style = {
        "name": f"landmarks ({report.landmark_kind})",
        "units": UNITS,
        "features": {
            "name": [mark.name for mark in marks],
            "region": [mark.region for mark in marks],
            "local_nmi": scores,
            "local_mse": np.array([mark.local_mse for mark in marks], dtype=float),
        },
        "face_color": ensure_colormap("viridis").map(np.nan_to_num((scores - low) / (high - low))),
        "border_color": "white",
        "size": min(report.landmark_radii_um_zyx) / 4,
        "blending": "translucent_no_depth",
    }
    return landmark_points(report), style, "points"
