"""ANTs SyN, deformable only: with ANTsPy's defaults, or with local correlation and more steps."""

import subprocess
import tempfile
from pathlib import Path

import SimpleITK as sitk

from napari_dlbr.backend.itk import to_image
from napari_dlbr.stages.deform.baselines.task import Answer, Task, from_itk_vectors

SYN_STAGES = {
    "ants-syn": "-m mattes[fixed.nii,moving.nii,1,32] -t SyN[0.2,3,0] "
    "-c [40x20x0,1e-7,8] -s 2x1x0 -f 4x2x1",
    "ants-syn-tuned": "-m CC[fixed.nii,moving.nii,1,2] -t SyN[0.2,3,0] "
    "-c [100x70x30x0,1e-7,8] -s 3x2x1x0 -f 8x4x2x1",
}


def run(task: Task) -> Answer:
    fixed, moving = to_image(task.fixed, task.grid), to_image(task.moving, task.grid)
    with tempfile.TemporaryDirectory() as scratch:
        run_stages(fixed, moving, SYN_STAGES[task.method], Path(scratch))
        vectors = sitk.GetArrayFromImage(sitk.ReadImage(Path(scratch, "out0Warp.nii.gz")))
    return Answer(displacement=from_itk_vectors(vectors))


def run_stages(fixed: sitk.Image, moving: sitk.Image, stages: str, folder: Path) -> None:
    """Run `antsRegistration` in a folder, where the names of its transforms begin with `out`."""
    sitk.WriteImage(fixed, folder / "fixed.nii")
    sitk.WriteImage(moving, folder / "moving.nii")
    command = f"antsRegistration -d 3 --float 1 -u 0 -z 1 -v 1 -o out {stages}"
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr or f"exit status {done.returncode}.")
