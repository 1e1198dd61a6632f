"""The landmarks, and the ellipsoids in which they are scored."""

from functools import partial

import numpy as np
from napari.utils.colormaps import Colormap

import napari_dlbr as api
from napari_dlbr.gui.geometry import UNITS
from napari_dlbr.gui.layers import tags
from napari_dlbr.gui.layers.frame import Frame
from napari_dlbr.gui.layers.images import LayerData

NMI_RANGE = (0.0, 0.7)
"""The same for every brain, so that colours and bars compare."""

ELLIPSOID_OPACITY = {2: 0.4, 3: 0.8}
"""In 2D, where an outline covers itself, and in 3D, where only the rims are that strong."""

# Every colour is bright enough to show on black.
_NMI_COLOURS = Colormap(
    ["#e0201c", "#f4743b", "#ffd93b", "#58dcb0", "#38b0ff", "#4a6bff"],
    controls=[0, 0.22, 0.42, 0.62, 0.8, 1],
    name="local NMI",
)
_NOT_IMAGED = (0.45, 0.45, 0.45, 1.0)
_AROUND, _ALONG = 48, 32

type Mesh = tuple[np.ndarray, np.ndarray, np.ndarray]


def landmark_points(report: api.Report) -> np.ndarray:
    return np.array([(mark.z, mark.y, mark.x) for mark in report.landmarks])


def nmi_colours(scores: list[float | None]) -> np.ndarray:
    """An RGBA colour for each local NMI, and grey where there is none."""
    values = np.array(scores, float)
    colours = _NMI_COLOURS.map(np.interp(np.nan_to_num(values), NMI_RANGE, (0, 1)))
    return np.where(np.isnan(values)[:, None], _NOT_IMAGED, colours)


def landmarks_layer(report: api.Report, template: api.Grid) -> LayerData:
    """Numbered points, all of which show on every slice."""
    marks, points = report.landmarks, landmark_points(report)
    scale = landmark_scale(template.extent.max(), 0)
    size = template.extent.max() / 70
    style = {
        "name": f"landmarks ({report.landmark_kind})",
        "scale": scale,
        "units": UNITS,
        "features": {
            "number": np.arange(1, len(marks) + 1),
            "name": [mark.name for mark in marks],
            "region": [mark.region for mark in marks],
            "local_nmi": np.array([mark.local_nmi for mark in marks], float),
            "local_mse": np.array([mark.local_mse for mark in marks], float),
            **dict(zip(("z_um", "y_um", "x_um"), points.T, strict=True)),
        },
        "face_color": nmi_colours([mark.local_nmi for mark in marks]),
        "border_color": "black",
        "size": size,
        "canvas_size_limits": (3, 13),
        "text": {
            "string": "{number}",
            "color": "white",
            "size": 8,
            "translation": (0, -1.2 * size, 0),
        },
        "blending": "translucent_no_depth",
        "metadata": {tags.ROLE: "landmarks", "size": size, "extent": template.extent.max()},
    }
    return points / scale, style, "points"


def landmark_scale(extent: float, axis: int | None) -> np.ndarray:
    """The scale of the landmarks' layer while the slider runs along `axis`, or in 3D for None.

    napari shows the points within half a unit of the slider. A unit that is twice the template's
    extent therefore shows them all, and leaves their positions in the world exact.
    """
    return np.where(np.arange(3) == axis, 2 * extent, 1.0)


def ellipsoids_layer(report: api.Report, frame: Frame) -> LayerData:
    """Surfaces in 3D, and their outlines in 2D. A landmark that was not imaged has none."""
    scores = np.array([mark.local_nmi for mark in report.landmarks], float)
    centres = frame.grid.to_index(landmark_points(report))[~np.isnan(scores)]
    radii = np.divide(report.landmark_radii_um_zyx, frame.unit)
    draw = partial(_ellipsoids, frame, centres, radii, scores[~np.isnan(scores)])
    style = {
        "name": "ellipsoids (local NMI)",
        "colormap": _NMI_COLOURS,
        "contrast_limits": NMI_RANGE,
        "blending": "translucent_no_depth",
        "shading": "none",
        "opacity": ELLIPSOID_OPACITY[2],
        "metadata": {tags.ROLE: "ellipsoids", tags.REDRAW: draw},
    }
    return draw(0), style | frame.placement, "surface"


def glass_opacity(vertices: np.ndarray, view: np.ndarray) -> np.ndarray:
    """For each vertex of the 3D surfaces, an opacity that is high only at the rim seen from `view`.

    Thirty evenly translucent surfaces would add up to a fog that hides the lobes.
    """
    first = vertices[: _AROUND * _ALONG]  # the others have the same shape
    normals = (first - first.mean(axis=0)) / np.ptp(first, axis=0) ** 2
    facing = np.abs(normals @ view) / np.linalg.norm(normals, axis=1) / np.linalg.norm(view)
    return np.resize(0.012 + 0.75 * (1 - facing) ** 4, len(vertices))


def _ellipsoids(
    frame: Frame, centres: np.ndarray, radii: np.ndarray, scores: np.ndarray, axis: int | None
) -> Mesh:
    turn = np.linspace(0, 2 * np.pi, _AROUND, endpoint=False)
    circle = np.insert(np.stack([np.cos(turn), np.sin(turn)], axis=1), axis or 0, 0, axis=1)
    if axis is None:
        latitude = np.linspace(1e-3, np.pi - 1e-3, _ALONG)[:, None, None]
        sphere = np.sin(latitude) * circle + np.cos(latitude) * (1, 0, 0)
        return _join_rings(centres[:, None, None] + radii * sphere, scores)
    # A surface shows nothing in a slice, so each cut through an ellipsoid becomes a flat ring.
    planes = frame.planes(axis)
    heights = (planes - centres[:, axis, None]) / radii[axis]
    ellipsoid, plane = np.nonzero(np.abs(heights) < 1)
    middles = centres[ellipsoid]
    middles[:, axis] = planes[plane]
    cuts = np.sqrt(1 - heights[ellipsoid, plane, None] ** 2) * radii
    # Running back and forth covers the middle of the line thrice, which softens its edges.
    edges = cuts[:, None] + np.array([[0.4], [-1], [1], [-0.4]]) * frame.size / 750
    return _join_rings(middles[:, None, None] + edges[:, :, None] * circle, scores[ellipsoid])


def _join_rings(rings: np.ndarray, values: np.ndarray) -> Mesh:
    """Triangulate (shapes, rings, corners, 3) vertices, with one value for each shape."""
    index = np.arange(rings[..., 0].size, dtype=np.int32).reshape(rings.shape[:3])
    beside = np.roll(index, 1, axis=2)
    a, b, c, d = index[:, :-1], beside[:, :-1], index[:, 1:], beside[:, 1:]
    faces = np.stack([a, b, c, c, b, d], axis=-1).reshape(-1, 3)
    return rings.reshape(-1, 3), faces, np.repeat(values, np.prod(rings.shape[1:3]))
