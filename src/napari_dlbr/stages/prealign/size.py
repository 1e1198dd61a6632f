"""Refuse a stack whose voxel size cannot be right."""

from typing import NoReturn

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.errors import NotAVolume, UnusableStack
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.centres import relative_size
from napari_dlbr.stages.prealign.pose import Pose

# Brains are squashed under the coverslip, and immersion media distort depth, so z has more room.
_FIELD_OF_VIEW = ((0.04, 0.1, 0.1), (12, 12, 12))
_FITTED_SIZE = (0.22, 2)
_FITTED_DEPTH = (0.33, 3)
"""Beside the size within the slices."""
_CONVINCING_CORRELATION, _CONVINCING_COVERED = 0.75, 0.6
_SEARCHED = (0.1, 3.3)


def check_field_of_view(stack: Volume, target: Target) -> None:
    if min(stack.grid.shape) < 2:
        raise NotAVolume(f"{stack.name} is a single plane. Registration needs a 3D stack.")
    extent, expected = stack.grid.extent, target.box.extent
    ratios = np.sort(extent) / np.sort(expected)
    if not ((ratios >= _FIELD_OF_VIEW[0]) & (ratios <= _FIELD_OF_VIEW[1])).all():
        _refuse(stack, f"it spans {_triple(extent)} µm, and the template about {_triple(expected)}")


def check_spread(stack: Volume, target: Target, image: Image, pose: Pose) -> None:
    """No brain was found, and the signal is too widely or narrowly spread for the search."""
    ratio = relative_size(target, image)[1]
    if not convinces(pose) and not _SEARCHED[0] < ratio < _SEARCHED[1]:
        _refuse(stack, f"its signal spreads {ratio:.2g} times as widely as the template's")


def check_fitted_size(stack: Volume, pose: Pose) -> None:
    """A brain that clearly is one, but only at an impossible size."""
    stretch = stack.grid.stretch(pose.affine)
    size = stretch[1:].mean()
    possible = (
        _FITTED_SIZE[0] <= size <= _FITTED_SIZE[1]
        and _FITTED_DEPTH[0] <= stretch[0] / size <= _FITTED_DEPTH[1]
    )
    if convinces(pose) and not possible:
        _refuse(stack, f"the brain is {_triple(stretch.round(2))} times the template's size")


def convinces(pose: Pose) -> bool:
    """Whether this clearly is a brain, and most of one."""
    return pose.correlation > _CONVINCING_CORRELATION and pose.covered > _CONVINCING_COVERED


def _refuse(stack: Volume, reason: str) -> NoReturn:
    raise UnusableStack(
        f"{stack.name} has an implausible voxel size: at {_triple(stack.grid.spacing)} µm "
        f"(z, y, x), {reason}. Give the true size with `voxel_size`, or check the template."
    )


def _triple(values: np.ndarray | tuple[float, ...]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)
