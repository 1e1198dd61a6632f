"""Rigid, affine, B-spline and diffeomorphic Demons, by SimpleITK."""

import numpy as np
import SimpleITK as sitk

from napari_dlbr.backend.itk import to_image
from napari_dlbr.core.methods import PAPER_SEED
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.mattes import mattes_affine
from napari_dlbr.stages.deform.baselines.task import Answer, Task, from_itk_vectors

_CONTROL_SPACING = 100
_BSPLINE_SAMPLES, _BSPLINE_ITERATIONS = 20_000, 60
_DEMONS_ITERATIONS = 50


def run(task: Task) -> Answer:
    moving, fixed = (to_image(array, task.grid) for array in (task.moving, task.fixed))
    if task.method in ("sitk-rigid", "sitk-affine"):
        pair = Volume(task.moving, task.grid), Volume(task.fixed, task.grid)
        affine = mattes_affine(*pair, task.progress, rigid=task.method == "sitk-rigid")
        return Answer(affine=affine)
    transform = _demons(moving, fixed) if task.method == "demons" else _bspline(moving, fixed)
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(fixed)
    return Answer(from_itk_vectors(sitk.GetArrayFromImage(sampler.Execute(transform))))


def _bspline(moving: sitk.Image, fixed: sitk.Image) -> sitk.Transform:
    """Quasi-Newton, and regularised by nothing but its coarse lattice."""
    mesh = np.ceil(np.multiply(fixed.GetSize(), fixed.GetSpacing()) / _CONTROL_SPACING)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    share = min(1, _BSPLINE_SAMPLES / fixed.GetNumberOfPixels())
    method.SetMetricSamplingPercentage(share, PAPER_SEED)
    method.SetOptimizerAsLBFGSB(numberOfIterations=_BSPLINE_ITERATIONS)
    method.SetInitialTransform(sitk.BSplineTransformInitializer(fixed, mesh.astype(int).tolist()))
    return method.Execute(fixed, moving)


def _demons(moving: sitk.Image, fixed: sitk.Image) -> sitk.Transform:
    demons = sitk.DiffeomorphicDemonsRegistrationFilter()
    demons.SetNumberOfIterations(_DEMONS_ITERATIONS)
    demons.SetStandardDeviations(1.0)
    return sitk.DisplacementFieldTransform(demons.Execute(fixed, moving))
