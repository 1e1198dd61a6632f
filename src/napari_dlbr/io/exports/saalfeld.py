"""The Saalfeld lab's HDF5 deformation fields, which navis and BigWarp read.

Readers disagree on the order of `spacing`, and navis ignores `offset`. Our fields therefore
have cubic voxels and begin at zero, which every reader takes the same way.
"""

from pathlib import Path

import h5py
import numpy as np

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.exports.fields import (
    TOLERANCE_UM,
    covering,
    displaced_outline,
    inverted,
    resampled,
)
from napari_dlbr.io.exports.hdf5 import new_hdf5

_CHUNK_VOX = 32


def write_saalfeld(transform: Transform, path: Path) -> list[Path]:
    """Write `dfield`, from template to specimen, and `invdfield`, in µm."""
    field, template, affine = transform.field, transform.template_grid, transform.affine
    if field is None:
        forward = backward = _no_displacement(template)
    else:
        _require_positive(template, path)
        # `invdfield` is looked up where the field has moved the template, which can be below
        # zero. Moving a shift from the affine into the field keeps the map and avoids that.
        shift = np.maximum(0, -displaced_outline(field, template).min(axis=0)).astype(np.float32)
        field = Field(field.vectors + shift[:, None, None, None], field.grid)
        affine = affine @ make_affine(np.eye(3), -shift)
        lattice = _cubic(np.cbrt(np.prod(field.grid.spacing)))
        forward, backward = resampled(field, template, lattice), inverted(field, template, lattice)
    with staged(path) as partial, new_hdf5(partial) as file:
        _write_field(file, "dfield", forward, affine)
        _write_field(file, "invdfield", backward, np.linalg.inv(affine))
    return [path]


def _cubic(spacing: float) -> Grid:
    return Grid((1, 1, 1), (spacing,) * 3)


def _no_displacement(template: Grid) -> Field:
    grid = covering(np.abs(template.corners()), _cubic(template.extent.max() / 8), 0)
    return Field(np.zeros((3, *grid.shape), np.float32), grid)


def _require_positive(template: Grid, path: Path) -> None:
    centres = template.to_world(
        np.array(list(np.ndindex(2, 2, 2))) * np.subtract(template.shape, 1)
    )
    lowest = centres.min(axis=0)
    if lowest.min() < -TOLERANCE_UM:
        raise UsageError(
            f"{path.name} cannot be written as h5: this template reaches {'zyx'[lowest.argmin()]} "
            f"= {lowest.min():.6g} µm, and navis misreads fields with negative coordinates. "
            "Export as itk or ants, or map the points themselves."
        )


def _write_field(file: h5py.File, name: str, field: Field, affine: np.ndarray) -> None:
    start = np.rint(np.divide(field.grid.origin, field.grid.spacing)).astype(int)
    shape = (start + field.grid.shape).tolist()
    chunks = [min(_CHUNK_VOX, count) for count in shape]
    # Chunks that are never written take no room, so a template far from zero costs nothing.
    dataset = file.create_dataset(name, (*shape, 3), np.float32, chunks=(*chunks, 3))
    z, y, x = np.maximum(-start, 0)
    vectors_xyz = np.moveaxis(field.vectors[::-1, z:, y:, x:], 0, -1)
    dataset[tuple(slice(first, None) for first in np.maximum(start, 0))] = vectors_xyz
    dataset.attrs["spacing"] = field.grid.spacing
    dataset.attrs["affine"] = affine[np.ix_((2, 1, 0), (2, 1, 0, 3))].ravel()
