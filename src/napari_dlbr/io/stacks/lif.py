"""Leica LIF files, through liffile."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from liffile import LifFile, LifImage

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import extra_positions, selection, to_czyx
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series

_DESCRIPTION = "Data/Image/ImageDescription"


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with LifFile(path) as file:
        # The other kind holds raw photon counts, which liffile cannot decode.
        images = [image for image in file.images if isinstance(image, LifImage)]
        yield [series for image in images for series in _split(image)]


def _split(image: LifImage) -> Iterator[Series]:
    sizes = dict(zip(_axes(image), image.shape, strict=True))
    placement = Placement([_step(image, number) for number in (3, 2, 1)])
    listed = image.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
    listed.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    # Channels go by their display colours in Leica's software, and have no other name.
    colours = [] if image.dims[-1:] == ("S",) else [channel.get("LUTName") for channel in listed]
    for name, position in extra_positions(image.path, sizes):
        load = partial(_load, image, sizes, position)
        yield Series(sizes, image.dtype, load, placement, colours, name, load)


def _axes(image: LifImage) -> list[str]:
    """Axis letters, with a spectrum or a sequential scan's second channel axis as channels."""
    if "C1" in image.dims and "S" not in image.dims:
        renamed = {"C1": "C", "C": "S"}
    else:
        renamed = {} if "C" in image.dims else {"λ": "C"}
    return [renamed.get(axis, axis) for axis in image.dims]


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
