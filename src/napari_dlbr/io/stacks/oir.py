"""Olympus and Evident OIR files, through oirfile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from xml.etree.ElementTree import fromstring

import numpy as np
from oirfile import METADATA, OirFile

from napari_dlbr.io.stacks.axes import extra_positions, spectrum_as_channels, to_czyx
from napari_dlbr.io.stacks.errors import STOPPED_EARLY, UnsupportedFile, logged_damage_raises
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with ExitStack() as stack:
        with logged_damage_raises():
            file = stack.enter_context(OirFile(path))
        axes = spectrum_as_channels(file.dims, "L")
        sizes = dict(zip(axes, file.shape, strict=True))

        def load(position: dict[str, int], time: int) -> np.ndarray:
            # oirfile gives zeros for a plane that is absent, and has no public way to tell.
            if len(file._pixel_map) != prod(file.shape[:-2]):
                raise UnsupportedFile(STOPPED_EARLY)
            with logged_damage_raises():
                return to_czyx(file.asarray(), axes, position | {"T": time})

        names = [str(name) for name in file.coords.get("C", ())]
        yield [
            Series(sizes, file.dtype, partial(load, position), _placement(file), names, name)
            for name, position in extra_positions("", sizes)
        ]


def files(path: Path) -> list[Path]:
    """A large scan goes on in files named as in brain_00001."""
    with OirFile(path) as file:
        return [path, *(path.with_name(Path(name).name) for name in file.companion_files)]


def _placement(file: OirFile) -> Placement:
    """The steps. oirfile sorts the focus positions, so the sign comes from the frames' own."""
    z, y, x = (file.coord_scales.get(axis, 0.0) for axis in "ZYX")
    first = None
    for frame in file.xml_metadata.get(METADATA.FRAMEPROPERTIES, ()):
        for value in fromstring(frame).iterfind(".//{*}axisValue"):
            if (value.findtext("{*}axisType") or "").strip() == "ZSTACK":
                position = float(value.findtext("{*}position") or 0)
                if first not in (None, position):
                    return Placement((np.copysign(z, position - first), y, x))
                first = position
    return Placement((z, y, x))
