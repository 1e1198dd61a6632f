"""Our images and transforms as SimpleITK's, which orders every coordinate x, y, z."""

import numpy as np
import SimpleITK as sitk

from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.transform import Field, Transform


def to_image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A copy of a (z, y, x) array as an image, in µm."""
    # SimpleITK knows neither booleans nor half floats, nor a foreign byte order.
    dtype = {"?": np.uint8, "e": np.float32}.get(array.dtype.char, array.dtype.newbyteorder("="))
    return _placed(sitk.GetImageFromArray(array.astype(dtype, copy=False), isVector=False), grid)


def to_vector_image(field: Field, dtype: type[np.floating] = np.float64) -> sitk.Image:
    """A field as an image of x, y, z vectors."""
    vectors = np.ascontiguousarray(np.moveaxis(field.vectors[::-1], 0, -1), dtype=dtype)
    return _placed(sitk.GetImageFromArray(vectors, isVector=True), field.grid)


def affine_to_itk(affine: np.ndarray) -> sitk.AffineTransform:
    """A 4 × 4 matrix in z, y, x order as ITK's transform."""
    return sitk.AffineTransform(affine[2::-1, 2::-1].ravel().tolist(), affine[2::-1, 3].tolist())


def affine_from_itk(transform: sitk.Transform) -> np.ndarray:
    """The 4 × 4 matrix, in z, y, x order, of any linear transform, rigid or composite too."""
    if not transform.IsLinear():
        raise ValueError(f"A {transform.GetName()} that is not linear has no matrix")
    # Asking where points go serves every class, wherever its centre lies.
    probes = np.vstack([np.zeros(3), np.eye(3)])
    moved = np.array([transform.TransformPoint(p[::-1].tolist())[::-1] for p in probes])
    return make_affine((moved[1:] - moved[0]).T, moved[0])


def to_itk_transform(transform: Transform) -> sitk.Transform:
    """The map from template to specimen. It equals ours up to the edge of the field's grid.

    Beyond that edge ITK takes the displacement for zero, where we keep the border's value.
    """
    affine = affine_to_itk(transform.affine)
    if transform.field is None:
        return affine
    warp = sitk.DisplacementFieldTransform(to_vector_image(transform.field))
    return sitk.CompositeTransform([affine, warp])  # The last one listed acts first.


def _placed(image: sitk.Image, grid: Grid) -> sitk.Image:
    image.SetSpacing(grid.spacing[::-1])
    image.SetOrigin(grid.origin[::-1])
    image.SetDirection(np.array(grid.direction)[::-1, ::-1].ravel().tolist())
    return image
