"""Keep a field invertible."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants

_LEAST_DETERMINANT = 0.05
_LOCAL_ROUNDS = 30


def unfold(field: Image) -> Image:
    """Smooth a field where it nearly folds, and nowhere else, until it no longer does."""
    tight, rounds = _tight(field), 0
    values = field.values.clone() if tight.any() else field.values
    while tight.any():
        rounds += 1
        width = 1 + rounds // 5 / 2
        # A blur reaches four widths, so nothing outside this box changes or matters.
        box = _around(tight, round(8 * width) + 1) if rounds < _LOCAL_ROUNDS else [slice(None)] * 3
        part, share = values[:, *box], (20 * blur(tight[*box].float(), width)).clamp_(max=1)
        part.lerp_(blur(part, width), share)
        if rounds >= _LOCAL_ROUNDS:
            part *= 0.9  # Shrinking towards no displacement at all is what guarantees an end.
        tight[*box] = _tight(Image(part.contiguous(), field.grid))
    return Image(values, field.grid)


def _tight(field: Image) -> Tensor:
    """The first node of each cell that nearly folds."""
    return pad(cell_determinants(field)[0] < _LEAST_DETERMINANT, (0, 1) * 3)


def _around(mask: Tensor, margin: int) -> list[slice]:
    low, high = (end.tolist() for end in torch.aminmax(mask.nonzero(), dim=0))
    return [slice(max(a - margin, 0), b + margin + 1) for a, b in zip(low, high, strict=True)]
