"""How much a displacement field stretches space."""

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.grid import Grid


def cofactors(field: Image) -> tuple[Tensor, Tensor]:
    """At each node: the cofactors (3, 3, ...) and the determinant of the Jacobian of p + u(p).

    Their quotient is the inverse of its transpose.
    """
    slopes = torch.stack(torch.gradient(field.values, dim=(1, 2, 3)), dim=1)
    to_index = as_tensor(np.linalg.inv(field.grid.matrix)[:3, :3], field.device)
    rows = (to_index.T @ slopes.flatten(2)).view(slopes.shape)
    rows.diagonal().add_(1)
    minors = torch.empty_like(rows)
    for i, j in np.ndindex(3, 3):
        a, b = rows[i - 2], rows[i - 1]
        torch.mul(a[j - 2], b[j - 1], out=minors[i, j]).addcmul_(a[j - 1], b[j - 2], value=-1)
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
    least, total = None, None
    for z, y, x in np.ndindex(2, 2, 2):
        a = edges[0][:, :, ends[y], ends[x]]
        b = edges[1][:, ends[z], :, ends[x]]
        c = edges[2][:, ends[z], ends[y], :]
        value = sum(a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3))
        assert isinstance(value, Tensor)
        least = value if least is None else torch.minimum(least, value)
        total = value if total is None else total + value
    assert least is not None and total is not None
    return least, total / 8
