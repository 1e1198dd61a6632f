"""ITK's transform files, and the three files of an ANTs registration.

They are written through Python's own files. On a full disk, ITK's writers leave files cut short
without a word, and its HDF5 library crashes.
"""

from pathlib import Path

import h5py
import nibabel
import numpy as np
from scipy.io import savemat

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.exports.fields import inverted, with_margin
from napari_dlbr.io.exports.hdf5 import new_hdf5

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_SUFFIXES = (*_HDF5_SUFFIXES, ".tfm", ".txt")
_XYZ = [2, 1, 0, 3]
_LPS_TO_RAS = np.diag([-1, -1, 1, 1])

Entry = tuple[str, dict[str, np.ndarray]]
"""The name of an ITK class, with its `Parameters` and `FixedParameters`."""


def write_itk(transform: Transform, path: Path) -> list[Path]:
    """Write one file for `SimpleITK.ReadTransform`: template to specimen, in µm."""
    if path.suffix not in _SUFFIXES and not (path.suffix == ".mat" and transform.field is None):
        raise UsageError(
            f"ITK cannot keep this transform in a file named {path.name}. "
            f"End the name in one of {', '.join(_SUFFIXES)}; the first is the quickest to read."
        )
    entries = [_affine_entry(transform.affine)]
    if transform.field is not None:
        # In a composite, the last transform listed acts first.
        field = _field_entry(with_margin(transform.field, transform.template_grid))
        entries = [("CompositeTransform_double_3_3", {}), *entries, field]
    with staged(path) as partial:
        if path.suffix == ".mat":
            _write_matlab(entries[0], partial)
        else:
            (_write_hdf5 if path.suffix in _HDF5_SUFFIXES else _write_text)(entries, partial)
    return [path]


def write_ants(transform: Transform, path: Path) -> list[Path]:
    """Write a new folder with the affine and, if there is a field, the warp and its inverse.

    The numbers are µm, labelled mm: ITK would convert a NIfTI grid in µm, but not its vectors.
    """
    affine, field, template = "0GenericAffine.mat", transform.field, transform.template_grid
    warps = {}
    if field is not None:
        warps["1Warp.nii.gz"] = with_margin(field, template)
        warps["1InverseWarp.nii.gz"] = inverted(field, template, field.grid)
    with staged(path) as partial:
        partial.mkdir()
        _write_matlab(_affine_entry(transform.affine), partial / affine)
        for name, warp in warps.items():
            _write_nifti(warp, partial / name)
    return [path / name for name in (affine, *warps)]


def _affine_entry(affine: np.ndarray) -> Entry:
    parameters = np.append(affine[2::-1, 2::-1], affine[2::-1, 3])
    return "AffineTransform_double_3_3", {"Parameters": parameters, "FixedParameters": np.zeros(3)}


def _field_entry(field: Field) -> Entry:
    grid = field.grid
    geometry = np.vstack([grid.shape, grid.origin, grid.spacing, grid.direction[::-1]])[:, ::-1]
    vectors = np.moveaxis(field.vectors[::-1], 0, -1).astype(float, order="C")
    numbers = {"Parameters": vectors.ravel(), "FixedParameters": geometry.ravel()}
    return "DisplacementFieldTransform_double_3_3", numbers


def _write_hdf5(entries: list[Entry], path: Path) -> None:
    with new_hdf5(path) as file:
        for number, (name, numbers) in enumerate(entries):
            group = file.create_group(f"TransformGroup/{number}")
            group.create_dataset("TransformType", data=[name], dtype=h5py.string_dtype("ascii"))
            for key, values in numbers.items():
                group[f"Transform{key}"] = values


def _write_text(entries: list[Entry], path: Path) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        print("#Insight Transform File V1.0", file=file)
        for number, (name, numbers) in enumerate(entries):
            print(f"#Transform {number}\nTransform: {name}", file=file)
            for key, values in numbers.items():
                print(f"{key}: {' '.join(map(repr, values.tolist()))}", file=file)


def _write_matlab(affine: Entry, path: Path) -> None:
    name, numbers = affine
    matrices = {name: numbers["Parameters"], "fixed": numbers["FixedParameters"]}
    with path.open("wb") as file:
        savemat(file, matrices, format="4", oned_as="column")


def _write_nifti(field: Field, path: Path) -> None:
    """Write a field as ITK does: the grid in NIfTI's axes, and the vectors in ITK's own."""
    matrix = _LPS_TO_RAS @ field.grid.matrix[np.ix_(_XYZ, _XYZ)]
    image = nibabel.Nifti1Image(field.vectors[::-1].T[:, :, :, None].astype(np.float32), matrix)
    image.set_qform(matrix, "scanner")
    image.set_sform(matrix, "scanner")
    image.header.set_intent("vector")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
