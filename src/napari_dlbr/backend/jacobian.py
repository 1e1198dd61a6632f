"""How much a displacement field stretches space."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.jacobian import cross, determinant


def cofactors(field: Image) -> tuple[Tensor, Tensor]:
    """At each node: the cofactors (3, 3, ...) and the determinant of the Jacobian of p + u(p).

    Their quotient is the inverse of its transpose.
    """
    slopes = torch.stack(torch.gradient(field.values, dim=(1, 2, 3)), dim=1)
    to_index = as_tensor(np.linalg.inv(field.grid.matrix)[:3, :3], field.device)
    rows = (to_index.T @ slopes.flatten(2)).view(slopes.shape)
    rows.diagonal().add_(1)
    minors = torch.stack([torch.stack(cross(rows[i - 2], rows[i - 1])) for i in range(3)])
    return minors, (rows[0] * minors[0]).sum(dim=0)


def cells_of(nodes: Grid) -> Grid:
    return nodes.cropped((0.5, 0.5, 0.5), [n - 1 for n in nodes.shape])


def cell_determinants(field: Image) -> tuple[Tensor, Tensor]:
    """The least and the mean Jacobian determinant of p + u(p) over each cell's eight corners.

    A cell lies between eight nodes, so each axis is one shorter than the field's. Central
    differences would miss a fold between two neighbours.
    """
    to_index = as_tensor(np.linalg.inv(field.grid.matrix)[:3, :3], field.device)
    in_voxels = (to_index @ field.values.flatten(1)).view(field.values.shape)
    edges = [in_voxels.diff(dim=axis + 1) for axis in range(3)]
    for axis in range(3):
        edges[axis][axis] += 1
    ends = (slice(None, -1), slice(1, None))
    least, total = torch.full((), torch.inf, device=field.device), 0.0
    for z, y, x in product(ends, repeat=3):
        value = determinant(edges[0][:, :, y, x], edges[1][:, z, :, x], edges[2][:, z, y, :])
        least, total = torch.minimum(least, value), value + total
    return least, torch.div(total, 8)
