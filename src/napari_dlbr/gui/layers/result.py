"""A result as layers, each named after its brain."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

import napari_dlbr as api
from napari_dlbr.gui.layers import tags
from napari_dlbr.gui.layers.field import Drawing, error_layers, field_images, vector_layers
from napari_dlbr.gui.layers.frame import Frame
from napari_dlbr.gui.layers.images import LayerData, channel_colours, image_layer, matched_limits
from napari_dlbr.gui.layers.landmarks import ellipsoids_layer, landmarks_layer

LARGE_VOXELS = 50_000_000
"""A stack with more voxels is read a slice at a time, where its format allows."""

_PREVIEW_VOXELS = 1_500_000


@dataclass(frozen=True, eq=False)
class Brain:
    """As much of a result as it takes to show it. `moved` may be lazy."""

    name: str
    report: api.Report
    transform: api.Transform
    moved: api.Volume
    template: api.Volume
    error: api.Volume | None = None

    @classmethod
    def of_result(cls, name: str, result: api.Result, template: api.Volume) -> Brain:
        return cls(name, result.report, result.transform, result.registered, template, result.error)

    @classmethod
    def load(cls, folder: Path, like: Brain | None = None) -> Brain:
        """Read a result's folder. The template of `like` is reused if it is the same one."""
        from napari_dlbr.io.results import ERROR_FILE, TEMPLATE_FILE, registered_file

        report = api.load_report(folder)
        file = folder / registered_file(report)
        large = prod(api.describe(file)[0].shape_czyx) > LARGE_VOXELS
        checksum = report.provenance.template_sha256
        if like is not None and like.report.provenance.template_sha256 == checksum:
            template = like.template
        else:
            template = api.read_stack(folder / TEMPLATE_FILE)
        moved = api.read_stack(file, lazily=large)
        error = api.read_stack(folder / ERROR_FILE) if (folder / ERROR_FILE).exists() else None
        return cls(
            folder.absolute().name, report, api.load_transform(folder), moved, template, error
        )


def result_layers(brain: Brain, taken_colours: Collection[str] = ()) -> list[LayerData]:
    """The template, and above it the brain's channels, field, ellipsoids and landmarks."""
    report, frame = brain.report, Frame.over(brain.template.grid)
    drawing = Drawing.of(brain.transform.field, brain.template, frame)
    own = [
        *channel_layers(brain, taken_colours),
        *field_images(drawing),
        *error_layers(drawing, brain.error),
        *vector_layers(drawing),
        ellipsoids_layer(report, frame),
        landmarks_layer(report, brain.template.grid),
    ]
    name, checksum = report.provenance.template, report.provenance.template_sha256
    template = template_layer(brain.template, name, checksum)
    return [template, *(named_after(brain.name, layer) for layer in own)]


def named_after(brain: str, layer: LayerData) -> LayerData:
    data, style, kind = layer
    metadata = style["metadata"] | {tags.BRAIN: brain}
    return data, style | {"name": f"{style['name']} · {brain}", "metadata": metadata}, kind


def template_layer(template: api.Volume, name: str, checksum: str) -> LayerData:
    style = {"colormap": "magenta", "metadata": {tags.ROLE: "template", tags.TEMPLATE: checksum}}
    return image_layer(template.data[0], template.grid, f"template: {name}", **style)


def channel_layers(brain: Brain, taken_colours: Collection[str] = ()) -> list[LayerData]:
    """The reference stain in green, and then the other channels."""
    moved, names, reference = brain.moved, brain.report.channels, brain.report.channel - 1
    limits, colours = (
        matched_limits(moved, reference, brain.template),
        channel_colours(taken_colours),
    )
    layers = []
    for n in sorted(range(len(names)), key=lambda n: n != reference):
        twins = [name.casefold() for name in names[:n]].count(names[n].casefold())
        role = "reference" if n == reference else f"channel {names[n].casefold()} {twins}"
        style = {"contrast_limits": limits[n], "metadata": {tags.ROLE: role}}
        style["colormap"] = "green" if n == reference else next(colours)
        layers.append(image_layer(moved.data[n], moved.grid, f"moved: {names[n]}", **style))
    return layers


def prealigned_layer(affine: api.Transform, channel: api.Volume, template: api.Volume) -> LayerData:
    """The reference stain after the affine alone. It is coarse, so that it is there at once."""
    from scipy.ndimage import affine_transform

    whole, own = affine.template_grid, channel.grid
    pitch = (np.prod(whole.extent) / _PREVIEW_VOXELS) ** (1 / 3)
    grid, thinned = _thinned(whole, pitch), _thinned(own, pitch / 2)
    steps = np.divide(thinned.spacing, own.spacing).round().astype(int)
    data = np.asarray(channel.data[0, :: steps[0], :: steps[1], :: steps[2]], np.float32)
    matrix = np.linalg.inv(thinned.matrix) @ affine.affine @ grid.matrix
    moved = api.Volume(affine_transform(data, matrix, output_shape=grid.shape, order=1), grid)
    (limits,) = matched_limits(moved, 0, template)
    style = {"colormap": "green", "contrast_limits": limits, "metadata": {tags.ROLE: "pre-aligned"}}
    return image_layer(moved.data[0], grid, "pre-aligned", **style)


def _thinned(grid: api.Grid, pitch: float) -> api.Grid:
    """Every n-th voxel of a grid, so that they lie about `pitch` µm apart."""
    steps = np.maximum(np.round(pitch / np.array(grid.spacing)), 1)
    return api.Grid(np.ceil(grid.shape / steps), steps * grid.spacing, grid.origin, grid.direction)
