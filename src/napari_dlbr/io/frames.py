"""Points as Fiji and napari give them, and in the coordinates of an image's header.

The header puts a voxel at origin + direction · (index × voxel size). Fiji and BigWarp know no
direction, and mostly no origin: to them, z is (slice − 1) × the z step.
"""

from typing import Literal

import numpy as np

from napari_dlbr.core.grid import Grid

Coordinates = Literal["auto", "file", "fiji", "voxels"]

_NAMES = {"fiji": "Fiji's coordinates", "voxels": "voxel indices"}
# Fiji's coordinates are chosen when the image holds most points by them, and few by its header.
_MOST, _FEW = 0.9, 0.5


def to_file_frame(
    points: np.ndarray, grid: Grid, coordinates: Coordinates = "auto", *, from_napari: bool = False
) -> tuple[np.ndarray, str]:
    """A user's (n, 3) points in the coordinates of `grid`, and a note for her or "".

    With "auto", points are in the header's coordinates unless they only fit the image otherwise.
    """
    if coordinates == "file" or not len(points):
        return points, ""

    def share_inside(placed: np.ndarray) -> float:
        return float(grid.contains(placed).mean())

    # Fiji keeps the origin of x and y for some formats, and not for others.
    shifted = (points, points - (0, *grid.origin[1:]))
    options = {
        "fiji": max((grid.to_world(p / grid.spacing) for p in shifted), key=share_inside),
        "voxels": grid.to_world(points),
    }
    if coordinates != "auto":
        return options[coordinates], ""
    other = "voxels" if from_napari else "fiji"
    if np.abs(options[other] - points).max() <= max(grid.spacing):
        return points, ""
    as_file, as_other = share_inside(points), share_inside(options[other])
    if from_napari:
        # A new points layer takes its image's scale, and a click puts a point on a whole slice.
        clicked = not (points[:, 0] % 1).any() and (points[:, 1:] % 1).any()
        better = as_other > as_file or (clicked and as_other == as_file)
    else:
        better = as_file < _FEW
    if better and as_other >= _MOST:
        return options[other], (
            f"The points were taken for {_NAMES[other]}, which fit the image. If they are µm "
            "in the coordinates of its header, give `coordinates=file`."
        )
    return points, (
        f"The points were taken for µm in the coordinates of the image's header. If they are "
        f"{_NAMES[other]}, which differ here, give `coordinates={other}`."
    ) * (as_other >= _MOST)


def from_file_frame(points: np.ndarray, grid: Grid, coordinates: Coordinates) -> np.ndarray:
    """Points of `grid` in the coordinates asked for. "auto" leaves them in the header's."""
    if coordinates in ("auto", "file"):
        return points
    return grid.to_index(points) * (grid.spacing if coordinates == "fiji" else 1)
