"""The files that ITK writes: its own transform file, and the three of an ANTs registration."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from napari_dlbr.backend.itk import affine_to_itk, to_itk_transform, to_vector_image
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.exports.fields import inverted, with_margin

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".tfm", ".txt")


def write_itk(transform: Transform, path: Path) -> list[Path]:
    """Write one file for `SimpleITK.ReadTransform`: template to specimen, in µm."""
    if path.suffix not in _SUFFIXES and not (path.suffix == ".mat" and transform.field is None):
        raise UsageError(
            f"ITK cannot keep this transform in a file named {path.name}. "
            f"End the name in one of {', '.join(_SUFFIXES)}; the first is the quickest to read."
        )
    if transform.field is not None:
        transform = replace(transform, field=with_margin(transform.field, transform.template_grid))
    with staged(path) as partial, _ascii_path(partial) as plain:
        _write_transform(to_itk_transform(transform), plain)
    return [path]


def write_ants(transform: Transform, path: Path) -> list[Path]:
    """Write a new folder with the affine and, if there is a field, the warp and its inverse.

    The numbers are µm, labelled mm: ITK would convert a NIfTI grid in µm, but not its vectors.
    """
    names = ["0GenericAffine.mat"]
    field, template = transform.field, transform.template_grid
    with staged(path) as partial:
        partial.mkdir()
        with _ascii_path(partial / names[0]) as plain:
            _write_transform(affine_to_itk(transform.affine), plain)
        if field is not None:
            warps = {
                "1Warp.nii.gz": with_margin(field, template),
                "1InverseWarp.nii.gz": inverted(field, template, field.grid),
            }
            for name, warp in warps.items():
                with _ascii_path(partial / name) as plain:
                    sitk.WriteImage(to_vector_image(warp, np.float32), str(plain))
            names += warps
    return [path / name for name in names]


def _write_transform(transform: sitk.Transform, path: Path) -> None:
    sitk.WriteTransform(transform, str(path))
    # ITK does not notice when a full disk cuts its text and MATLAB files short.
    if sitk.ReadTransform(str(path)).GetParameters() != transform.GetParameters():
        raise RuntimeError("the file is incomplete")


@contextmanager
def _ascii_path(path: Path) -> Iterator[Path]:
    """Yield an ASCII path that is then moved to `path`. On Windows, ITK writes to no other."""
    beside = path.parent if str(path.parent).isascii() else None
    with tempfile.TemporaryDirectory(dir=beside) as folder:
        plain = Path(folder, "export" + (".nii.gz" if path.suffix == ".gz" else path.suffix))
        try:
            yield plain
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DlbrError(
                f"ITK could not write {path.name} ({cause}). Check that the disk has room."
            ) from error
        shutil.move(plain, path)
