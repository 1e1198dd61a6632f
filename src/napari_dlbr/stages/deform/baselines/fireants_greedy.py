"""FireANTs' greedy method, with more smoothing than its defaults, which suits these stacks."""

import numpy as np
import torch
from fireants.io import BatchedImages, Image
from fireants.registration.greedy import GreedyRegistration

from napari_dlbr.backend.itk import to_image
from napari_dlbr.stages.deform.baselines.task import Answer, Task, from_itk_vectors


def run(task: Task) -> Answer:
    moving, fixed = (
        BatchedImages([Image(to_image(array, task.grid), device=task.device)])
        for array in (task.moving, task.fixed)
    )
    fit = GreedyRegistration(
        scales=[4, 2, 1],
        iterations=[100, 50, 10],
        fixed_images=fixed,
        moving_images=moving,
        cc_kernel_size=5,
        smooth_grad_sigma=2,
        smooth_warp_sigma=1,
        progress_bar=False,
    )
    fit.optimize()
    with torch.no_grad():
        unit = fit.get_warped_coordinates(fixed, moving)[0].cpu().numpy()
    # Its coordinates run from −1 at the first voxel to 1 at the last.
    shape, spacing = (np.reshape(x, (3, 1, 1, 1)) for x in (task.grid.shape, task.grid.spacing))
    index = (from_itk_vectors(unit) + 1) * (shape - 1) / 2
    return Answer((index - np.indices(task.grid.shape)) * spacing)
