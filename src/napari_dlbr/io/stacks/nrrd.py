"""NRRD files, with the header attached or apart, through pynrrd."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np
from nrrd.reader import _determine_datatype

from napari_dlbr.core.volume import Volume
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile
from napari_dlbr.io.stacks.limits import check_count
from napari_dlbr.io.stacks.notes import CHANNELS, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series

_TO_LPS = {
    **dict.fromkeys(("ras", "right-anterior-superior"), (-1, -1, 1)),
    **dict.fromkeys(("las", "left-anterior-superior"), (1, -1, 1)),
}
_DATA_FILES = "names of data files"
_SPATIAL_KINDS = ("domain", "space", "???", "none")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with path.open("rb") as file:
        header = _read_header(file)
        axes = _axes(header)

        def load(time: int) -> np.ndarray:
            array = _read_data(header, file, path)
            return to_czyx(array, axes[::-1], {"T": time})

        sizes = dict(zip(axes[::-1], header["sizes"].tolist()[::-1], strict=True))
        placement = _placement(header, axes) if "Z" in axes else Placement()
        yield [
            Series(sizes, _determine_datatype(header), load, placement, read_note(header, CHANNELS))
        ]


def files(path: Path) -> list[Path]:
    with path.open("rb") as file:
        return [path, *(path.parent / name for name in _read_header(file)[_DATA_FILES])]


def write(volume: Volume, path: Path) -> None:
    data, vectors, kinds = volume.data[0], volume.grid.matrix[2::-1, 2::-1].T, ["domain"] * 3
    if len(volume.data) > 1:
        # Bio-Formats takes only the first axis for channels. ITK puts them there too.
        data, kinds = np.moveaxis(volume.data, 0, -1), ["list", *kinds]
        vectors = np.vstack([[np.nan] * 3, vectors])
    header = {
        "space": "left-posterior-superior",
        "space directions": vectors,
        "space origin": volume.grid.origin[::-1],
        "space units": ["microns"] * 3,
        "kinds": kinds,
        **make_notes(volume, CHANNELS),
    }
    # Higher levels take several times as long, and gain little on noisy images.
    nrrd.write(str(path), data, header, compression_level=1, index_order="C")


def _read_header(file: BinaryIO) -> dict[str, Any]:
    """The header's fields, with the names of any data files, which pynrrd does not list."""
    # Given bytes, pynrrd drops all that are not ASCII, and so takes "µm" for metres.
    lines = (line.decode(errors="replace") for line in file)
    is_list = re.compile(r"data ?file: +LIST\b").match
    fields: list[str] = []
    names: list[str] = []
    for line in lines:
        if not fields and not line.startswith("NRRD"):
            raise ValueError("it does not begin with NRRD")
        if is_list(line):
            names = [name.strip() for name in lines if name.strip()]
        elif line.strip():
            fields.append(line)
        else:
            break
    header = nrrd.read_header(fields)
    if data := header.pop("data file", header.pop("datafile", None)):
        names = [data]
        if numbered := re.fullmatch(r"(.*%\d*d\S*) (-?\d+) (-?\d+) (-?\d+)( \d+)?", data):
            first, last, step = map(int, numbered.groups()[1:4])
            numbers = range(first, last + np.sign(step), step)
            check_count(len(numbers), "planes")
            names = [numbered[1] % number for number in numbers]
    return header | {_DATA_FILES: names}


def _read_data(header: dict[str, Any], file: BinaryIO, path: Path) -> np.ndarray:
    if not (names := header[_DATA_FILES]):
        return nrrd.read_data(header, file, str(path), index_order="C")
    share = {"dimension": 1, "sizes": np.array([header["sizes"].prod() // len(names)])}
    parts = [nrrd.read_data(header | share | {"data file": n}, None, str(path)) for n in names]
    return (np.concatenate(parts) if parts[1:] else parts[0]).reshape(header["sizes"][::-1])


def _axes(header: dict[str, Any]) -> list[str]:
    """A letter for each axis, fastest first."""
    count = len(header["sizes"])
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * count)]
    spatial = np.isin(kinds, _SPATIAL_KINDS)
    steps = header.get("space directions", header.get("spacings"))
    if steps is not None and ("space directions" in header or spatial.sum() > 3):
        spatial &= np.isfinite(np.reshape(steps, (count, -1))).all(axis=1)
    space, other = list("XYZT"), list("CS")
    try:
        return [
            "T" if kind == "time" else (space if is_space else other).pop(0)
            for kind, is_space in zip(kinds, spatial, strict=True)
        ]
    except IndexError:
        raise UnsupportedFile(
            f"has {count} axes. Save it with x, y, z, channels and time only."
        ) from None


def _placement(header: dict[str, Any], axes: list[str]) -> Placement:
    spatial = [axes.index(axis) for axis in "XYZ"]
    if "space directions" in header:
        vectors = header["space directions"][spatial, :3].T
        units = header.get("space units", [""] * 3)[:3]
        origin = np.nan_to_num(header.get("space origin", np.zeros(3))[:3])
    else:
        absent = np.full(len(axes), np.nan)
        steps = np.nan_to_num(header.get("spacings", absent)[spatial])
        vectors = np.diag(steps)
        is_edge = np.array(header.get("centerings", ["cell"] * len(axes)))[spatial] != "node"
        origin = np.nan_to_num(header.get("axis mins", absent)[spatial] + is_edge * steps / 2)
        units = [header.get("units", [""] * len(axes))[i] for i in spatial]
    signs = np.array(_TO_LPS.get(header.get("space", "").lower(), (1, 1, 1)))
    factors = [to_micrometres(1, unit or "µm") for unit in units]
    return Placement.from_xyz(vectors * signs[:, None], origin * signs, factors)
