"""Zeiss CZI files, through czifile, which also joins the tiles of a scene."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from czifile import CziDirectoryEntryDV as Block
from czifile import CziFile, CziImage

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.errors import STOPPED_EARLY, UnsupportedFile, logged_damage_raises
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series
from napari_dlbr.io.stacks.tiles import covered

_SERIES_AXES = {"B": "block", "V": "view", "R": "rotation", "I": "light", "H": "phase"}
_DIMENSIONS = "Metadata/Information/Image/Dimensions"


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with ExitStack() as stack:
        with logged_damage_raises():
            file = stack.enter_context(CziFile(path))
            header, groups = fromstring(file.metadata()), defaultdict(list)
            # Go by the list of blocks, since scenes may differ in depth and in channels.
            for block in file.filtered_subblock_directory:
                key = (block.scene_index, *(_span(block, axis).start for axis in _SERIES_AXES))
                groups[key].append(block)
        varies = np.ptp(list(groups), axis=0) > 0 if groups else np.empty(0)
        yield [_series(file, header, groups[k], _name(header, k, varies)) for k in sorted(groups)]


def _span(block: Block, axis: str) -> range:
    """The indices that a block of pixels covers along an axis."""
    i = block.dims.index(axis) if axis in block.dims else None
    return range(1) if i is None else range(block.start[i], block.stop[i])


def _name(header: Element, key: tuple[int, ...], varies: np.ndarray) -> str:
    words = [f"{w} {i + 1}" for w, i in zip(["scene", *_SERIES_AXES.values()], key, strict=True)]
    scene = header.find(f"{_DIMENSIONS}/S/Scenes/Scene[@Index='{key[0]}']")
    words[0] = (scene is not None and scene.get("Name")) or words[0]
    return " ".join(np.compress(varies, words))


def _series(file: CziFile, header: Element, blocks: list[Block], name: str) -> Series:
    whole = CziImage(file, tuple(blocks), squeeze=False)
    times = sorted({_span(block, "T").start for block in blocks})
    samples = dict(sorted({_span(b, "C").start: b.pixel_type.samples for b in blocks}.items()))
    first = min(_span(block, "Z").start for block in blocks)
    depth, height, width = (whole.sizes.get(axis, 1) for axis in "ZYX")
    sizes = {"T": len(times), "C": sum(samples.values()), "Z": depth, "Y": height, "X": width}

    def load(time: int, only: int | None = None) -> np.ndarray:
        slices = range(first, first + depth) if only is None else [first + only]
        data = np.zeros((sizes["C"], len(slices), height, width), whole.dtype)
        outputs = np.split(data, np.cumsum(list(samples.values()))[:-1])
        now = [b for b in blocks if times[time] in _span(b, "T") and _span(b, "Z").start in slices]
        for channel, out in zip(samples, outputs, strict=True):
            own = tuple(block for block in now if channel in _span(block, "C"))
            if len({z for block in own for z in _span(block, "Z")}) < len(slices):
                raise UnsupportedFile(STOPPED_EARLY)
            image = CziImage(file, own, squeeze=False, roi=whole.bbox)
            # Threads would let any of two overlapping tiles end up on top.
            workers = 1 if len(own) > len(slices) else None
            with logged_damage_raises():
                image.asarray(out=np.moveaxis(out, 0, -1), fillvalue=None, maxworkers=workers)
        return data

    def load_imaged(time: int) -> np.ndarray | None:
        left, top, _, _ = whole.bbox
        boxes = defaultdict(list)
        for block in (block for block in blocks if times[time] in _span(block, "T")):
            z, y, x = (_span(block, axis) for axis in "ZYX")
            box = ((z.start - first, y.start - top, x.start - left), (len(z), len(y), len(x)))
            boxes[_span(block, "C").start].append(box)
        masks = [covered(own, (depth, height, width)) for own in set(map(tuple, boxes.values()))]
        gaps = [mask for mask in masks if mask is not None]
        return reduce(np.logical_and, gaps) if gaps else None

    names = dict(enumerate(c.get("Name") for c in header.iterfind(f"{_DIMENSIONS}/Channels/*")))
    named = [names.get(channel) for channel in samples]
    return Series(sizes, whole.dtype, load, _placement(header), named, name, load, load_imaged)


def _placement(header: Element) -> Placement:
    z, y, x = (
        to_micrometres(header.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value"), "m")
        for a in "ZYX"
    )
    sign, reason = _slice_order(header, z)
    # The sign goes in the direction, where it also holds for a file with no z step.
    return Placement((abs(z), y, x), direction=np.diag([sign, 1, 1]), reason=reason)


def _slice_order(header: Element, step: float) -> tuple[int, str]:
    """1 if the slices run forwards and -1 if backwards, with the reason.

    As Zeiss's libCZI defines them, XYZHandedness is that of columns, rows and slice numbers,
    which is the very question. ZAxisDirection is only the way in which focus positions count.
    Seen from the objective, slices that lead away from it are right-handed.
    """

    def field(name: str) -> str:
        return (header.findtext(f"{_DIMENSIONS}/Z/{name}") or "").strip()

    if hand := {"RightHanded": "right", "LeftHanded": "left"}.get(field("XYZHandedness")):
        return 1 if hand == "right" else -1, f"the file calls its axes {hand}-handed"
    listed = [float(position) for position in field("Positions/List/Offsets").split()]
    increment = listed[-1] - listed[0] if listed else field("Positions/Interval/Increment")
    sign = -1 if min(float(increment or 0), step) < 0 else 1
    axis = {"FromObjectiveToSpecimen": 1, "FromSpecimenToObjective": -1}
    if counting := axis.get(field("ZAxisDirection")):
        way = "away from" if sign == counting else "towards"
        return sign * counting, f"the file says that they lead {way} the objective"
    return sign, ""
