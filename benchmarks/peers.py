"""The peers, through their own toolkits. ANTs' programs must be on PATH."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import napari_dlbr as dlbr
from napari_dlbr.backend.itk import to_image, to_itk_transform
from napari_dlbr.fitting import common_grid as paper
from napari_dlbr.fitting.mattes import mattes_affine
from napari_dlbr.stages.deform.baselines.ants import SYN_STAGES, run_stages

SYN_GRID = (64, 256, 128)
# What ANTsPy's "SyN" runs before its deformable stage.
ANTS_AFFINE = (
    "-r [fixed.nii,moving.nii,1] -m mattes[fixed.nii,moving.nii,1,32,regular,0.2] "
    "-t Affine[0.25] -c 2100x1200x1200x0 -s 3x2x1x0 -f 4x2x2x1"
)


def default_syn_labels(fixed: Path, moving: Path, labels: Path) -> np.ndarray:
    """Carry labels onto the fixed grid by ANTs SyN, with its affine stage and default settings."""
    images = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (fixed, moving))
    with tempfile.TemporaryDirectory() as scratch:
        run_stages(*images, f"{ANTS_AFFINE} {SYN_STAGES['ants-syn']}", Path(scratch))
        command = "antsApplyTransforms -r fixed.nii -n NearestNeighbor -o labels.nii"
        transforms = "-t out1Warp.nii.gz -t out0GenericAffine.mat"
        arguments = [*command.split(), *transforms.split(), "-i", labels.resolve()]
        subprocess.run(arguments, cwd=scratch, check=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(Path(scratch, "labels.nii")))


def prepared(template: dlbr.Template) -> tuple[dlbr.Volume, dlbr.Volume]:
    """The normalised template, on its own grid and on the small one."""
    return paper.paper_normalised(template.volume), paper.paper_fixed(
        dlbr.Registrar(template).target, SYN_GRID
    )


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
    images = to_image(small.data[0], small.grid), sitk.Clamp(resampled, sitk.sitkFloat32, 0, 1)
    with tempfile.TemporaryDirectory() as scratch:
        run_stages(*images, SYN_STAGES["ants-syn"], Path(scratch))


def resample_and_save(stack: dlbr.Volume, transform: dlbr.Transform, folder: Path) -> None:
    """Every channel through the same map as ours, linearly, into uncompressed files."""
    grid, itk = transform.template_grid, to_itk_transform(transform)
    reference = to_image(np.zeros(grid.shape, np.uint8), grid)
    for number, channel in enumerate(stack.data):
        moved = sitk.Resample(to_image(channel, stack.grid), reference, itk, sitk.sitkLinear)
        sitk.WriteImage(moved, folder / f"{number}.mha")
