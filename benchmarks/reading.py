"""`read_stack` beside the bare reader library. The target is a ratio of 1.2.

Files are read from the system's cache, where overhead shows most.
"""

import struct
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import liffile
import metaimageio
import nd2
import nibabel
import nrrd
import numpy as np
import tifffile
import zarr
from common import NATIVE_VOXEL, print_table, run_parts, seconds
from pylibCZIrw import czi

from napari_dlbr import Grid, Volume, read_stack, write_volume


def bare_nifti(path: Path) -> np.ndarray:
    return np.asarray(nibabel.Nifti1Image.from_filename(path, mmap=False).dataobj)


def bare_czi(path: Path) -> np.ndarray:
    with czi.open_czi(str(path)) as file:
        channels, depths = (range(*file.total_bounding_box[axis]) for axis in "CZ")
        return np.array([file.read(plane={"C": c, "Z": z}) for c in channels for z in depths])


def write_czi(volume: Volume, path: Path) -> None:
    with czi.create_czi(str(path)) as file:
        for c, z in np.ndindex(volume.data.shape[:2]):
            file.write(volume.data[c, z], plane={"C": c, "Z": z})


def write_lif(volume: Volume, path: Path) -> None:
    """No library writes LIF. This is the least that liffile opens."""
    data = volume.data
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" Min="0" Max="1" Unit="" '
        'NameOfMeasuredQuantity="" LUTName="Gray" IsLUTInverted="0" BitInc="0" '
        f'BytesInc="{c * data.strides[0]}"/>'
        for c in range(len(data))
    )
    axes = "".join(
        f'<DimensionDescription DimID="{n}" NumberOfElements="{data.shape[-n]}" Origin="0" '
        f'Length="1e-4" Unit="m" BitInc="0" BytesInc="{data.strides[-n]}"/>'
        for n in (1, 2, 3)
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="b">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}"
        f'</Dimensions></ImageDescription></Image></Data><Memory Size="{data.nbytes}" '
        'MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    with path.open("wb") as file:
        file.write(struct.pack("<IIBI", 112, 2 * len(xml) + 5, 42, len(xml)))
        file.write(xml.encode("utf-16-le"))
        file.write(struct.pack("<IIBQBI", 112, 16, 42, data.nbytes, 42, 1) + b"M\0")
        data.tofile(file)


def write_mha(volume: Volume, path: Path) -> None:
    """MetaImage stacks hold one channel, so the channels follow each other as slices."""
    metaimageio.write(path, np.concatenate(volume.data))


BARE: dict[str, Callable[[Path], object]] = {
    ".ome.tif": tifffile.imread,
    ".tif": tifffile.imread,
    ".czi": bare_czi,
    ".lif": liffile.imread,
    ".nd2": nd2.imread,
    ".nrrd": lambda path: nrrd.read(str(path), index_order="C"),
    ".mha": metaimageio.read,
    ".nii": bare_nifti,
    ".nii.gz": bare_nifti,
    ".ome.zarr": lambda path: zarr.open_array(path / "0", mode="r")[:],
}
WRITERS = {".czi": write_czi, ".lif": write_lif, ".mha": write_mha}


def compare(files: Iterable[tuple[str, Path]], repeats: int) -> None:
    def row(extension: str, path: Path) -> list[object]:
        readers = partial(BARE[extension], path), partial(read_stack, path, voxel_size=NATIVE_VOXEL)
        # They take turns, so that a busy moment falls on both.
        theirs, ours = 1000 * np.min([list(map(seconds, readers)) for _ in range(repeats)], axis=0)
        return [f"`{extension}`", theirs, ours, ours / theirs]

    print_table(["Format", "Library, ms", "`read_stack`, ms", "Ratio"], (row(*f) for f in files))


def written(args: Namespace, shape: tuple[int, ...]) -> Iterable[tuple[str, Path]]:
    """Noise in a dark field, which compresses about as well as a brain does."""
    data = np.zeros((3, *shape), np.uint8)
    tissue = data[..., shape[-1] // 3 : -shape[-1] // 3]
    tissue[:] = np.random.default_rng(0).integers(0, 64, tissue.shape, dtype=np.uint8)
    for extension in (each for each in BARE if each != ".nd2"):
        with tempfile.TemporaryDirectory(dir=args.cache) as folder:
            path = Path(folder) / f"stack{extension}"
            WRITERS.get(extension, write_volume)(Volume(data, Grid(shape, NATIVE_VOXEL)), path)
            yield extension, path


def small(args: Namespace) -> None:
    """ND2 is a public sample of 0.8 MB, because nothing here writes that format."""
    sample = ".nd2", args.data / "formats" / "test_image.nd2"
    compare(chain(written(args, (24, 362, 248)), [sample]), 5)


def native(args: Namespace) -> None:
    compare(written(args, (78, 1432, 977)), 3)


def large(args: Namespace) -> None:
    compare(written(args, (156, 3202, 2185)), 1)


if __name__ == "__main__":
    run_parts(__doc__, small, native, large)
