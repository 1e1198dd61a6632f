"""Writing a volume in the format that a file's extension names."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.stacks.formats import extension, load_format

_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_OME_TYPES = (*_IMAGEJ_TYPES, "int8", "int16", "int32", "uint32", "float64")
_ALL_TYPES = (*_OME_TYPES, "int64", "uint64")
_WRITERS = {
    **dict.fromkeys((".ome.tif", ".ome.tiff"), ("ome_tiff", _OME_TYPES)),
    **dict.fromkeys((".tif", ".tiff"), ("imagej", _IMAGEJ_TYPES)),
    ".nrrd": ("nrrd", _ALL_TYPES),
    **dict.fromkeys((".nii", ".nii.gz"), ("nifti", _ALL_TYPES)),
    **dict.fromkeys((".ome.zarr", ".zarr"), ("ome_zarr", (*_ALL_TYPES, "float16", "bool"))),
}
_SUGGESTED = (".ome.tif", ".tif", ".nrrd", ".nii", ".nii.gz", ".ome.zarr")


def check_writable(path: str | Path, dtype: DTypeLike) -> None:
    """Raise now what `write_volume` would raise about this name and type."""
    path, kind = Path(path), np.dtype(dtype).name
    if extension(path.name) not in _WRITERS:
        raise UsageError(
            f"{path} names no format that can be written. End it in one of {', '.join(_SUGGESTED)}."
        )
    if kind not in _WRITERS[extension(path.name)][1]:
        able = ", ".join(usual for usual in _SUGGESTED if kind in _WRITERS[usual][1])
        remedy = f"End its name in one of {able}." if able else "Use integers or floats."
        raise UsageError(f"{path} cannot hold voxels of type {kind}. {remedy}")
    require_new(path)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(
            f"{path} cannot be made in {folder}. Choose a folder that you may write to."
        )


def write_volume(volume: Volume, path: str | Path, **options: bool) -> None:
    """Write a new file, whole or not at all, that `read_stack` gives back as it was.

    An OME-TIFF takes `compress=True`, which is slow for noisy images, or `mask=True`, which
    quickly packs runs of equal voxels.
    """
    path = Path(path)
    check_writable(path, volume.data.dtype)
    native = volume.data.astype(volume.data.dtype.newbyteorder("="), copy=False)
    with staged(path) as partial:
        writer = load_format(_WRITERS[extension(path.name)][0])
        writer.write(replace(volume, data=native), partial, **options)
