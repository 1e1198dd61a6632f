"""NiftyReg's free-form deformation, with its defaults."""

import subprocess
import tempfile
from pathlib import Path

import nibabel
import numpy as np

from napari_dlbr.stages.deform.baselines.task import Answer, Task, from_itk_vectors

_COMMANDS = (
    "reg_f3d -ref fixed.nii -flo moving.nii -cpp spline.nii -res warped.nii -pad 0 -voff",
    "reg_transform -ref fixed.nii -disp spline.nii field.nii",
)


def run(task: Task) -> Answer:
    with tempfile.TemporaryDirectory() as scratch:
        folder, matrix = Path(scratch), np.diag([*task.grid.spacing[::-1], 1])
        for name, array in (("fixed", task.fixed), ("moving", task.moving)):
            nibabel.Nifti1Image(array.T, matrix).to_filename(folder / f"{name}.nii")
        for command in _COMMANDS:
            done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr or f"exit status {done.returncode}.")
        field = np.asarray(
            nibabel.Nifti1Image.from_filename(folder / "field.nii", mmap=False).dataobj
        )
    return Answer(from_itk_vectors(field[:, :, :, 0].transpose(2, 1, 0, 3)))
