"""Refuse a stack whose voxel size cannot be right."""

from typing import NoReturn

import numpy as np

from napari_dlbr.backend.image import Image
from napari_dlbr.core.errors import NotAVolume, UnusableStack
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.affine import Pose
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.prealign.pose import relative_size

# Brains are squashed under the coverslip, and immersion media distort depth, so z has more room.
_FIELD_OF_VIEW = ((0.08, 0.2, 0.2), (12, 12, 12))
_FITTED_SIZE = ((0.33, 0.5, 0.5), (3, 2, 2))
_CONVINCING_SCORE = 0.75
_SEARCHED = (0.3, 3.3)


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
    if pose.score < _CONVINCING_SCORE and not _SEARCHED[0] < ratio < _SEARCHED[1]:
        _refuse(stack, f"its signal spreads {ratio:.2g} times as widely as the template's")


def check_fitted_size(stack: Volume, pose: Pose) -> None:
    """A brain that clearly is one, but only at an impossible size."""
    stretch = stack.grid.stretch(pose.affine)
    possible = ((stretch >= _FITTED_SIZE[0]) & (stretch <= _FITTED_SIZE[1])).all()
    if pose.score > _CONVINCING_SCORE and not possible:
        _refuse(stack, f"the brain is {_triple(stretch.round(2))} times the template's size")


def _refuse(stack: Volume, reason: str) -> NoReturn:
    raise UnusableStack(
        f"{stack.name} has an implausible voxel size: at {_triple(stack.grid.spacing)} µm "
        f"(z, y, x), {reason}. Give the true size with `voxel_size`, or check the template."
    )


def _triple(values: np.ndarray | tuple[float, ...]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)
