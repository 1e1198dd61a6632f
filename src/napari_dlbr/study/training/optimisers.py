"""How gradients become steps."""

import ctypes
import os
import sys
from contextlib import suppress

import torch
from torch import Tensor, nn

from napari_dlbr.core.options.study import Recipe
from napari_dlbr.study.training.muon import Muon

_WARM_UP_STEPS = 30


class Optimiser:
    """Adam for every parameter, or Muon for the hidden kernels and Adam for the rest."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        _load_triton_apart()
        self._network, self._recipe = network, recipe
        kernels = [
            module.weight
            for module in network.modules()
            if isinstance(module, nn.Conv3d) and module.out_channels != 3  # not a field's head
        ]
        self._kernels = kernels if recipe.optimiser == "muon" else []
        # Muon takes matrices. These share their memory with the channels-last kernels.
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        rest = [p for p in network.parameters() if not any(p is k for k in self._kernels)]
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest)]
        if self._matrices:
            self.optimisers.append(Muon(self._matrices))

    def step(self, number: int) -> Tensor:
        """Take a step, and return the gradient's norm. One that is not finite spoils the run."""
        norm = nn.utils.clip_grad_norm_(self._network.parameters(), 5.0)
        rate = self._recipe.learning_rate * rate_factor(self._recipe, number)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        self._network.zero_grad()
        return norm


def rate_factor(recipe: Recipe, step: int) -> float:
    left = 1 - step / recipe.steps
    if recipe.schedule == "ramp":
        return min(1, (step + 1) / _WARM_UP_STEPS) * min(1, 1.5 * left)
    return left**0.9 if recipe.schedule == "polynomial" else 1.0


def _load_triton_apart() -> None:
    """torch's optimisers import triton, which crashes if it binds to the LLVM that Mesa loaded."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            with suppress(ImportError):
                import triton  # noqa: F401
        finally:
            sys.setdlopenflags(flags)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).reshape(len(kernel), -1)
