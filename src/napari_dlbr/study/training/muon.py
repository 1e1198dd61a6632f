"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

That matters when a CPU affords only a few thousand steps. torch's own Muon always multiplies in
bfloat16, and on a CPU that lacks it, one step of a large network then takes most of a minute.
"""

import torch
from torch import Tensor

from napari_dlbr.backend.devices import quick_precision

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.01
_ADAM_RMS = 0.2
"""Updates are scaled to about the size of Adam's, so that one rate serves both."""
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_BLOCK_ROWS = 64
"""A taller matrix is treated in blocks, because the work grows with the square of its rows."""


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            state = self.state[matrix]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
            ahead = matrix.grad.lerp(momentum, _MOMENTUM)
            matrix.mul_(1 - group["lr"] * _WEIGHT_DECAY)
            blocks = zip(matrix.split(_BLOCK_ROWS), ahead.split(_BLOCK_ROWS), strict=True)
            for block, update in blocks:
                size = group["lr"] * _ADAM_RMS * max(block.shape) ** 0.5
                block.sub_(_orthogonalised(update), alpha=size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    with quick_precision(matrix.device):
        for _ in range(_ITERATIONS):
            gram = matrix @ matrix.T
            gram = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
            matrix = torch.addmm(matrix, gram, matrix, beta=linear)
    return matrix
