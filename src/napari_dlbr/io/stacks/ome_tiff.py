"""The metadata of OME-TIFF files."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPageSeries, imwrite

from napari_dlbr.core.volume import Volume
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.limits import check_count
from napari_dlbr.io.stacks.notes import DIRECTION, ORIGIN, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement

_CLASSIC_TIFF_BYTES = 2**32 - 2**25
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

# A file's series share one header, which can be long.
_parse = lru_cache(maxsize=1)(ElementTree.fromstring)


def check_plane_limit(file: TiffFile) -> None:
    """Refuse too many planes now, since tifffile lists them all before it looks for any."""
    planes = 0
    for pixels in _parse(file.ome_metadata or "").iterfind("{*}Image/{*}Pixels"):
        counts = (data.get("PlaneCount", 1) for data in pixels.iterfind("{*}TiffData"))
        planes += max(prod(int(pixels.attrib[f"Size{a}"]) for a in "TCZ"), sum(map(int, counts)))
    check_count(planes, "planes")


def metadata(file: TiffFile, series: TiffPageSeries) -> tuple[Placement, Sequence[str | None]]:
    root = _parse(file.ome_metadata or "")
    images = root.findall("{*}Image")
    if len(images) != len(file.series):
        # tifffile passes over an image with no planes, so that the rest no longer match up.
        raise ValueError(f"it holds {len(file.series)} of the {len(images)} images that it lists")
    image = images[file.series.index(series)]
    pixels = image.findall("{*}Pixels")[0]
    steps = [
        to_micrometres(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm"))
        for a in "ZYX"
    ]
    linked = {link.get("ID") for link in image.iterfind("{*}AnnotationRef")}
    notes = {
        entry.get("K", ""): entry.text
        for annotation in root.iterfind(".//{*}MapAnnotation")
        if annotation.get("ID") in linked
        for entry in annotation.iterfind(".//{*}M")
    }
    channels = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
    return Placement(steps, read_note(notes, ORIGIN), read_note(notes, DIRECTION)), channels


def linked_files(file: TiffFile, path: Path) -> list[Path]:
    """The other files that hold planes. A renamed file knows itself by its UUID."""
    root = _parse(file.ome_metadata or "")
    links = root.iterfind(".//{*}TiffData/{*}UUID[@FileName]")
    names = {link.attrib["FileName"] for link in links if link.text != root.get("UUID")}
    return [path.parent / name for name in sorted(names - {path.name})]


def write(volume: Volume, path: Path, *, compress: bool = False, mask: bool = False) -> None:
    header: dict[str, object] = {
        "axes": "CZYX",
        "Channel": {"Name": [_NOT_IN_XML.sub(" ", name) for name in volume.channels]},
        "MapAnnotation": {"Namespace": "napari-dlbr", **make_notes(volume, ORIGIN, DIRECTION)},
    }
    for axis, step in zip("ZYX", volume.grid.spacing, strict=True):
        header |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": "µm"}
    imwrite(
        path,
        volume.data,
        ome=True,
        photometric="minisblack",
        bigtiff=volume.data.nbytes > _CLASSIC_TIFF_BYTES,
        metadata=header,
        compression="zlib" if compress else "packbits" if mask else None,
        compressionargs={"level": 1} if compress else None,
    )
