"""A drawing in the shape of a larval nervous system, for the demo, samples and tests.

It is not anatomy, and nothing registered to it is in any atlas's space.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.regions import Region, Regions, Side
from napari_dlbr.core.shapes import paint_ellipsoid, paint_tube, smooth_noise
from napari_dlbr.core.template import Landmarks
from napari_dlbr.core.volume import Volume

NAME = "stand-in (a drawing, not anatomy)"

_GRID = Grid((56, 232, 176), (3.2, 2.5, 2.5))
_MIDLINE = 219.0
_REGIONS = (
    # Name, colour, then the centre (x from the midline) and radii of an ellipsoid on each side.
    ("lobe", "#78c679", (76, 120, 62), (34, 46, 42)),
    ("cup", "#88419d", (106, 145, 128), (36, 42, 26)),
    ("stalk head", "#fd8d3c", (102, 112, 76), (11, 12, 12)),
    ("neck", "#ce1256", (62, 195, 28), (20, 28, 26)),
    ("knot 1", "#0570b0", (48, 245, 50), (12, 14, 16)),
    ("knot 2", "#74a9cf", (48, 287, 50), (12, 14, 16)),
    ("knot 3", "#008c8f", (48, 329, 50), (12, 14, 16)),
    ("cord", "#b9563e", (67, 400, 21), (16, 55, 19)),
)


def draw_stand_in() -> tuple[Volume, Volume, Landmarks]:
    """The image, its mask and 30 landmarks."""
    canvas = np.zeros(_GRID.shape, np.float32)
    marks: list[tuple[str, str, np.ndarray]] = []

    def at(z: float, y: float, x: float) -> np.ndarray:
        return np.array([z, y, _MIDLINE + x])

    def pair(zyx: tuple[float, ...], radii: tuple[float, ...], level: float, *mark: str) -> None:
        """An ellipsoid on each side of the midline, with a landmark (name, region) if named."""
        for side, sign in (("right", -1), ("left", 1)):
            centre = at(zyx[0], zyx[1], sign * zyx[2])
            paint_ellipsoid(canvas, _GRID, centre, radii, level)
            if mark:
                marks.append((f"{side} {mark[0]}", mark[1], centre))

    def tubes(path: Sequence[tuple[float, ...]], radii: ArrayLike, level: float) -> None:
        for sign in (-1, 1):
            points = [at(z, y, sign * x) for z, y, x in path]
            paint_tube(canvas, _GRID, points, radii, level)

    cord = [(56, 190, 0), (56, 300, 0), (60, 400, 0), (48, 510, 0)]
    tubes(cord, [(34, 50, 80), (34, 50, 88), (30, 40, 60), (22, 30, 36)], 0.08)
    pair((92, 125, 98), (70, 82, 88), 0.08)
    mask = canvas > 0.04

    neuropil = [(62, 175, 30), (64, 300, 28), (68, 400, 21), (50, 515, 12)]
    tubes(neuropil, [(20, 26, 28), (20, 26, 27), (16, 20, 19), (10, 12, 10)], 0.3)
    pair((76, 120, 62), (34, 46, 42), 0.4)
    tubes([(68, 112, 0), (72, 108, 40)], 9, 0.55)
    pair((106, 145, 128), (36, 42, 26), 0.9)
    pair((116, 145, 134), (26, 27, 24), 0.15, "lobe cup", "lobes")
    pair((108, 146, 166), (20, 26, 7), 0.5, "lobe rim", "lobes")
    tubes([(62, 122, 14), (64, 120, 56), (70, 78, 62)], 6, 0.85)
    tubes([(64, 120, 56), (100, 112, 76)], 4, 0.7)
    pair((70, 78, 62), (8, 8, 8), 0.95, "stalk tip", "lobes")
    pair((62, 122, 14), (8, 8, 8), 0.95, "stalk foot", "lobes")
    pair((102, 112, 76), (11, 12, 12), 0.75, "stalk head", "lobes")
    pair((54, 152, 50), (9, 11, 10), 0.7, "lower knot", "lobes")
    pair((50, 195, 22), (8, 12, 10), 0.5, "neck knot", "thorax")
    for number, y in enumerate((245, 287, 329), 1):
        pair((48, y, 50), (12, 14, 16), 0.95, f"knot {number}", "thorax")
        tubes([(48, y, 55), (44, y - 16, 80)], 2.5, 0.45)
    for y in range(225, 500, 22):
        z = float(np.interp(y, [300, 400, 515], [66, 68, 50]))
        tubes([(z + 4, y, 0), (z + 4, y, 20)], 3.5, 0.45)
    for number, (z, y, x) in enumerate([(64, 372, 38), (64, 415, 34), (58, 455, 29)], 4):
        pair((z, y, x), (7, 8, 7), 0.5, f"knot {number}", "cord")
    pair((52, 495, 21), (6, 6, 6), 0.7, "last knot", "cord tip")
    pair((50, 519, 9), (5, 5, 5), 0.6, "cord end", "cord tip")

    canvas *= 1 + 0.12 * smooth_noise(np.random.default_rng(0), _GRID, 4.0)
    image = np.round(230 * canvas).clip(0, 255).astype(np.uint8)
    names, regions, points = zip(*marks, strict=True)
    return (
        Volume(image, _GRID, ("neuropil",), NAME),
        Volume(mask.astype(np.uint8), _GRID),
        Landmarks(names, np.array(points), regions, "stand-in"),
    )


def draw_stand_in_regions() -> Regions:
    """Eight regions of the drawing, each with a left and a right half."""
    labels = np.zeros(_GRID.shape, np.uint8)
    axes = np.ix_(
        *(np.arange(n) * step for n, step in zip(_GRID.shape, _GRID.spacing, strict=True))
    )
    halves: tuple[tuple[Side, int, int], ...] = (("left", 1, 100), ("right", -1, 200))
    table = []
    for number, (name, colour, (z, y, x), radii) in enumerate(_REGIONS, 1):
        table.append(Region(number, name, name, colour=colour))
        for side, sign, offset in halves:
            around = zip(axes, (z, y, _MIDLINE + sign * x), radii, strict=True)
            labels[sum(((axis - c) / r) ** 2 for axis, c, r in around) <= 1] = number + offset
            key, title = f"{name} {side[0].upper()}", f"{side} {name}"
            table.append(Region(number + offset, key, title, None, side, colour, number))
    credit = "The regions are parts of a drawing, not anatomy."
    return Regions(Volume(labels, _GRID, ("regions",), "regions"), tuple(table), credit)
