"""The peers, through their own toolkits. They need the `rivals` extra."""

from pathlib import Path

import ants
import numpy as np
import SimpleITK as sitk

import napari_dlbr as dlbr
from napari_dlbr.backend.itk import to_image, to_itk_transform
from napari_dlbr.stages.prealign import paper
from napari_dlbr.stages.prealign.mattes import mattes_affine

SYN_GRID = (64, 256, 128)


def to_ants(volume: dlbr.Volume) -> ants.ANTsImage:
    grid = volume.grid
    return ants.from_numpy(
        volume.data[0].astype("float32").T,
        origin=grid.origin[::-1],
        spacing=grid.spacing[::-1],
        direction=np.array(grid.direction)[::-1, ::-1],
    )


def default_syn_labels(fixed: Path, moving: Path, labels: Path) -> np.ndarray:
    """Labels on the fixed grid, by ANTs SyN with its own affine stage and all its defaults."""
    target, image, ids = (ants.image_read(str(path)) for path in (fixed, moving, labels))
    transforms = ants.registration(target, image, "SyN")["fwdtransforms"]
    return ants.apply_transforms(target, ids, transforms, "nearestNeighbor").numpy().T


def prepared(template: dlbr.Template) -> tuple[dlbr.Volume, dlbr.Volume]:
    """The normalised template, on its own grid and on the small one."""
    return paper.paper_normalised(template.volume), paper.paper_fixed(template, SYN_GRID)


def quickest_fit(channel: dlbr.Volume, fixed: dlbr.Volume, small: dlbr.Volume) -> None:
    """The paper's pre-alignment, then ANTs SyNOnly on a small grid.

    The stack is resampled once, straight onto the small grid, which favours the peer.
    """
    moving = paper.paper_normalised(channel)
    affine = dlbr.Transform(mattes_affine(moving, fixed), small.grid, channel.grid)
    resampled = sitk.Resample(
        to_image(moving.data[0], moving.grid),
        to_image(small.data[0], small.grid),
        to_itk_transform(affine),
        sitk.sitkBSpline,
    )
    moving = dlbr.Volume(sitk.GetArrayFromImage(resampled).clip(0, 1), small.grid)
    ants.registration(to_ants(small), to_ants(moving), "SyNOnly")


def resample_and_save(stack: dlbr.Volume, transform: dlbr.Transform, folder: Path) -> None:
    """Every channel through the same map as ours, linearly, into uncompressed files."""
    grid, itk = transform.template_grid, to_itk_transform(transform)
    reference = to_image(np.zeros(grid.shape, np.uint8), grid)
    for number, channel in enumerate(stack.data):
        moved = sitk.Resample(to_image(channel, stack.grid), reference, itk, sitk.sitkLinear)
        sitk.WriteImage(moved, folder / f"{number}.mha")
