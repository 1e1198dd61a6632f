"""The paper's affine stage, step for step, through SimpleITK."""

import numpy as np
import SimpleITK as sitk

from napari_dlbr.backend.itk import affine_from_itk, to_image
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.methods import PAPER_SEED
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.volume import Volume

_SHRINK, _SMOOTHING = (8, 4, 2, 1), (4, 3, 2, 1)
_ITERATIONS = 200
_SAMPLED = 0.002
_LEAST_SAMPLES = 3000
"""With fewer, as the paper's share gives at coarse levels, noise ends the descent early."""


def mattes_affine(
    moving: Volume, fixed: Volume, progress: Progress = silent, *, rigid: bool = False
) -> np.ndarray:
    """The affine from `fixed` to `moving`, from their geometric centres and with no search."""
    fixed_image, moving_image = (to_image(v.data[0], v.grid) for v in (fixed, moving))
    start = sitk.CenteredTransformInitializer(
        fixed_image,
        moving_image,
        sitk.Euler3DTransform() if rigid else sitk.AffineTransform(3),
        sitk.CenteredTransformInitializerFilter.GEOMETRY,
    )
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    shares = _LEAST_SAMPLES * np.power(_SHRINK, 3) / fixed.data.size
    method.SetMetricSamplingPercentagePerLevel(shares.clip(_SAMPLED, 1).tolist(), PAPER_SEED)
    # Whole gradient images would take gigabytes, for the sake of 0.2% of their voxels.
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    # The paper gives no step sizes. Steps start at about 4 in a larval CNS, and scale with it.
    step = float(fixed.grid.extent.max()) / 165
    method.SetOptimizerAsRegularStepGradientDescent(step, step / 400, _ITERATIONS, 0.8, 1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(_SHRINK)
    method.SetSmoothingSigmasPerLevel(_SMOOTHING)
    method.SmoothingSigmasAreSpecifiedInPhysicalUnitsOff()
    method.SetInitialTransform(start, inPlace=True)

    stopped: list[BaseException] = []

    def report() -> None:
        # An exception cannot cross ITK's C++, so it waits here until the fit has stopped.
        try:
            done = method.GetCurrentLevel() + method.GetOptimizerIteration() / _ITERATIONS
            progress("affine", done / len(_SHRINK))
        except BaseException as error:
            stopped.append(error)
            method.StopRegistration()

    method.AddCommand(sitk.sitkIterationEvent, report)
    try:
        method.Execute(fixed_image, moving_image)
    except RuntimeError as error:
        raise UnusableStack(
            f"The paper's affine stage lost {moving.name}: it no longer overlaps the template. "
            "Check the voxel size, or use the default method."
        ) from error
    finally:
        method.RemoveAllCommands()
    if stopped:
        raise stopped[0]
    return affine_from_itk(start)
