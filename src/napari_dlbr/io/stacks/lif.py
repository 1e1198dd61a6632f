"""Leica LIF files, through liffile."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from liffile import LifFile, LifImage

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import extra_positions, selection, spectrum_as_channels, to_czyx
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series
from napari_dlbr.io.stacks.tiles import join_tiles

_DESCRIPTION = "Data/Image/ImageDescription"


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with LifFile(path) as file:
        # The other kind holds raw photon counts, which liffile cannot decode.
        images = [image for image in file.images if isinstance(image, LifImage)]
        yield [series for image in images for series in _split(image)]


def _split(image: LifImage) -> Iterator[Series]:
    sizes = dict(zip(_axes(image), image.shape, strict=True))
    steps = [_step(image, number) for number in (3, 2, 1)]
    placement = Placement(steps, reason="the file's z step is positive" * (min(steps) > 0))
    listed = image.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
    listed.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    # Channels go by their display colours in Leica's software, and have no other name.
    colours = [] if image.dims[-1:] == ("S",) else [channel.get("LUTName") for channel in listed]
    tiles = defaultdict(list)
    for i, (name, position) in enumerate(extra_positions(image.path, sizes)):
        load = partial(_load, image, sizes, position)
        others = tuple(index for axis, index in position.items() if axis != "M")
        tile = Series(sizes, image.dtype, load, placement, colours, name, load, tiles=(i,))
        tiles[others].append(tile)
    for group in tiles.values():
        yield from join_tiles(group, _tile_positions(image), image.path)


def _tile_positions(image: LifImage) -> np.ndarray:
    """Each tile's (z, y, x) in µm, along the image's axes. Swap, then flip, as Bio-Formats does."""
    if (scan := image.tilescan) is None:
        return np.empty((0, 3))
    z, y, x = (scan.tiles[f"pos_{axis}"] * 1e6 for axis in ("zxy" if scan.swap_xy else "zyx"))
    return np.column_stack([z, -y if scan.flip_y else y, -x if scan.flip_x else x])


def _axes(image: LifImage) -> list[str]:
    """Axis letters, with a spectrum or a sequential scan's second channel axis as channels."""
    if "C1" in image.dims and "S" not in image.dims:
        return [{"C1": "C", "C": "S"}.get(axis, axis) for axis in image.dims]
    return spectrum_as_channels(image.dims, "λ")


def _step(image: LifImage, number: int) -> float:
    axis = image.xml_element.find(f"{_DESCRIPTION}/Dimensions/*[@DimID='{number}']")
    if axis is None or (count := int(axis.attrib["NumberOfElements"])) < 2:
        return 0.0
    return to_micrometres(float(axis.attrib["Length"]) / (count - 1), axis.get("Unit"))


def _load(
    image: LifImage,
    sizes: Mapping[str, int],
    position: Mapping[str, int],
    time: int,
    z: int | None = None,
) -> np.ndarray:
    # Mapping the file reads only this tile and time point, and reorders the axes in one pass.
    stored = image.asarray(mode="c", out="memmap")
    return np.array(to_czyx(stored, list(sizes), selection(position, time, z)), order="C")
