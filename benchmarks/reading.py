"""`read_stack` beside the bare reader library. The target is a ratio of 1.2.

Files are read from the system's cache, where overhead shows most.
"""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import czifile
import liffile
import metaimageio
import nd2
import nibabel
import nrrd
import numpy as np
import tifffile
import zarr
from common import NATIVE_VOXEL, print_table, run_parts, seconds

from napari_dlbr import Grid, Volume, read_stack, write_volume

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import vendor_files


def bare_nifti(path: Path) -> np.ndarray:
    return np.asarray(nibabel.Nifti1Image.from_filename(path, mmap=False).dataobj)


def write_czi(volume: Volume, path: Path) -> None:
    planes = np.ndindex(volume.data.shape[:2])
    vendor_files.write_czi(path, ((volume.data[c, z], {"C": c, "Z": z}) for c, z in planes))


def write_lif(volume: Volume, path: Path) -> None:
    vendor_files.write_lif(path, volume.data, "CZYX", volume.grid.spacing)


def write_mha(volume: Volume, path: Path) -> None:
    """MetaImage stacks hold one channel, so the channels follow each other as slices."""
    metaimageio.write(path, np.concatenate(volume.data))


BARE: dict[str, Callable[[Path], object]] = {
    ".ome.tif": tifffile.imread,
    ".tif": tifffile.imread,
    ".czi": czifile.imread,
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
