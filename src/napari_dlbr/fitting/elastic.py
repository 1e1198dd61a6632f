"""The regulariser, and the linear system that balances it against the images."""

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import along_axes
from napari_dlbr.backend.sampling import as_tensor

_STRETCH = 0.003
_SLACK = 0.1
"""Most nodes lie outside the tissue, so the solver expects far less than the mean stiffness."""


class Elastic:
    """The energy bend·|Δu|², and a little of |∇u|², on a grid of nodes one unit apart.

    Bending alone leaves turns and even growth free, so it does not pull a large, smooth
    deformation back towards the affine. The cosine transform makes both terms diagonal.
    """

    def __init__(self, shape: tuple[int, ...], bend: float, device: torch.device) -> None:
        self._forward = [as_tensor(_cosine_transform(n), device) for n in shape]
        self._backward = [matrix.T.contiguous() for matrix in self._forward]
        z, y, x = np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in shape))
        self._spectrum = as_tensor(_STRETCH * (z + y + x) + bend * (z + y + x) ** 2, device)

    def step(self, field: Tensor, stiffness: Tensor, force: Tensor, iterations: int) -> Tensor:
        """The change d with (stiffness + L) d = force − L field, by conjugate gradients.

        `stiffness` is (3, 3, z, y, x): how firmly the images hold each node, by direction.
        """
        shift = _SLACK * stiffness.diagonal().mean() + 1e-6
        inverse = 1 / (self._spectrum + shift)
        residual = force - self._filter(field, self._spectrum)
        change = torch.zeros_like(field)
        direction, pushed = torch.zeros_like(field), torch.zeros_like(field)
        previous = field.new_ones(())
        for _ in range(iterations):
            eased = self._filter(residual, inverse)
            product = _dot(residual, eased)
            keep = product / (previous + 1e-20)
            direction = eased.addcmul(direction, keep)
            # (L + shift) eased = residual, so L direction follows without another transform.
            pushed = residual.addcmul(eased, -shift).addcmul_(pushed, keep)
            response = pushed.addcmul(stiffness[0], direction[0])
            response.addcmul_(stiffness[1], direction[1]).addcmul_(stiffness[2], direction[2])
            length = product / (_dot(direction, response) + 1e-20)
            change.addcmul_(direction, length)
            residual.addcmul_(response, -length)
            previous = product
        return change

    def _filter(self, values: Tensor, spectrum: Tensor) -> Tensor:
        return along_axes(along_axes(values, self._forward).mul_(spectrum), self._backward)


def _cosine_transform(size: int) -> np.ndarray:
    """The orthonormal matrix of type II. Importing SciPy for it would cost as much as the fit."""
    rows = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a.flatten(), b.flatten())
