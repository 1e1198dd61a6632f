"""NRRD files, with the header attached or apart, through pynrrd."""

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
from napari_dlbr.io.stacks.notes import CHANNELS, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series

_TO_LPS = {
    **dict.fromkeys(("ras", "right-anterior-superior"), (-1, -1, 1)),
    **dict.fromkeys(("las", "left-anterior-superior"), (1, -1, 1)),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with path.open("rb") as file:
        header = _read_header(file)
        axes = _axes(header)

        def load(time: int) -> np.ndarray:
            array = nrrd.read_data(header, file, str(path), index_order="C")
            return to_czyx(array, axes[::-1], {"T": time})

        sizes = dict(zip(axes, header["sizes"].tolist(), strict=True))
        placement = _placement(header, axes) if "Z" in axes else Placement()
        yield [
            Series(sizes, _determine_datatype(header), load, placement, read_note(header, CHANNELS))
        ]


def files(path: Path) -> list[Path]:
    with path.open("rb") as file:
        header = _read_header(file)
    data = header.get("data file", header.get("datafile"))
    return [path, path.parent / data] if data else [path]


def write(volume: Volume, path: Path) -> None:
    data, vectors, kinds = volume.data[0], volume.grid.matrix[2::-1, 2::-1].T, ["domain"] * 3
    if len(volume.data) > 1:
        data, vectors, kinds = volume.data, np.vstack([vectors, [np.nan] * 3]), [*kinds, "list"]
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
    # Given bytes, pynrrd drops all that are not ASCII, and so takes "µm" for metres.
    return nrrd.read_header(line.decode(errors="replace") for line in file)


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
