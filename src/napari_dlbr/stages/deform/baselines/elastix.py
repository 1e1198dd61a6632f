"""elastix, with its default parameter maps or with those of the larvalign pipeline."""

import tempfile
from typing import Any

import itk
import numpy as np

from napari_dlbr.core.grid import make_affine
from napari_dlbr.stages.deform.baselines.task import Answer, Task, from_itk_vectors

# ITK loads its parts on first use, which takes seconds that are not the fit's.
_PARAMETERS = itk.ParameterObject
_STAGES = {
    "elastix-rigid": ["rigid"],
    "elastix-affine": ["affine"],
    "elastix-bspline": ["bspline"],  # its default map includes the bending energy
    "elastix-cascade": ["affine", "bspline"],
    "elastix-larvalign": ["bspline"],
}
# larvalign goes on to lattices of 24 and 12 µm, with no penalty on bending. Its correlation knows
# one gain for the whole stack, so those levels move tissue to explain uneven brightness.
_LARVALIGN = {
    "Registration": "MultiResolutionRegistration",
    "Metric": "AdvancedNormalizedCorrelation",
    "NumberOfResolutions": "3",
    "GridSpacingSchedule": "4 2 1",
    "FinalGridSpacingInPhysicalUnits": "48",
    "MaximumNumberOfIterations": "500",
    "NumberOfSpatialSamples": "2048",
    "ImageSampler": "RandomSparseMask",
    "ErodeMask": "false",
    "RequiredRatioOfValidSamples": "0.05",
}


def run(task: Task) -> Answer:
    # The default maps were made for voxels of about 1 mm, so they get lengths in mean voxels.
    unit = (
        1.0 if task.method == "elastix-larvalign" else float(np.prod(task.grid.spacing) ** (1 / 3))
    )

    def image(array: np.ndarray) -> Any:
        made = itk.image_from_array(np.ascontiguousarray(array))
        made.SetSpacing([step / unit for step in task.grid.spacing[::-1]])
        return made

    parameters, options, values = _PARAMETERS.New(), {}, task.moving
    for stage in _STAGES[task.method]:
        parameters.AddParameterMap(parameters.GetDefaultParameterMap(stage))
    if task.method == "elastix-larvalign":
        for name, value in _LARVALIGN.items():
            parameters.SetParameter(0, name, value.split())
        # larvalign darkens what lies below the stack's mean, and samples the template's tissue.
        values = values * (values > values.mean())
        options["fixed_mask"] = image((task.fixed > task.fixed.mean() / 2).astype(np.uint8))
    parameters.SetParameter("WriteResultImage", "false")
    _, found = itk.elastix_registration_method(
        image(task.fixed), image(values), parameter_object=parameters, **options
    )
    moving = image(task.moving)
    with tempfile.TemporaryDirectory() as scratch:
        field = itk.transformix_deformation_field(moving, found, output_directory=scratch)
    displacement = unit * from_itk_vectors(itk.array_from_image(field))

    if "bspline" in _STAGES[task.method]:
        return Answer(displacement)
    # Where a corner and its three neighbours go says all there is to a linear map.
    ends = np.diag(np.subtract(task.grid.shape, 1))
    shift = displacement[:, 0, 0, 0]
    slopes = (displacement[:, *ends] - shift[:, None]) / (ends.diagonal() * task.grid.spacing)
    return Answer(affine=make_affine(np.eye(3) + slopes, shift))
