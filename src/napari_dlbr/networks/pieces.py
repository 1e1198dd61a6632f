"""Evaluate a local function of large tensors piece by piece, with gradients too."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor

from napari_dlbr.core.progress import Progress, silent

_STEP = 4
"""Pieces start at multiples of this, so that two poolings see the blocks of the whole."""
_ROUND_SHAPE = (16, 32, 32)


def in_pieces(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    halo: int,
    piece_voxels: int | None,
    parameters: Sequence[Tensor] = (),
    progress: Progress = silent,
    needed: Tensor | None = None,
) -> Tensor:
    """`function(*inputs)`, for a function that looks no further than `halo` voxels.

    Tensors are (n, c, z, y, x). The first input sets the voxel. The others, and the output, are
    1, 2 or 4 times smaller, and `halo` is a multiple of 4. The backward pass computes each piece
    again, so only the inputs are kept; `parameters` are what else needs a gradient.
    `needed` is a mask of blocks of 4 × 4 × 4 voxels. The output may be zero in the others.
    """
    if piece_voxels is None or prod(inputs[0].shape[2:]) <= piece_voxels:
        return function(*inputs)
    pieces = list(pieces_of(inputs[0].shape[2:], halo, piece_voxels))
    if needed is not None:
        pieces = [part for piece in pieces if (part := piece.around(needed.cpu(), halo))]
    plan = _Plan(function, len(inputs), pieces)
    return _InPieces.apply(plan, progress, *inputs, *parameters)


@dataclass(frozen=True)
class Piece:
    """The voxels from `start` to `stop` of a `shape`, and with their halo from `low` to `high`."""

    shape: Sequence[int]
    start: Sequence[int]
    stop: Sequence[int]
    low: Sequence[int]
    high: Sequence[int]

    def outer(self, whole: Tensor) -> Tensor:
        return _part(whole, self.low, self.high, self.shape[0] // whole.shape[-3])

    def inner(self, whole: Tensor) -> Tensor:
        return _part(whole, self.start, self.stop, self.shape[0] // whole.shape[-3])

    def trimmed(self, outer: Tensor) -> Tensor:
        """Without the halo."""
        start, stop = (
            [a - b for a, b in zip(end, self.low, strict=True)] for end in (self.start, self.stop)
        )
        return _part(outer, start, stop, self.ratio(outer))

    def around(self, needed: Tensor, halo: int) -> "Piece | None":
        """A smaller piece that holds this one's needed blocks, if it has any."""
        blocks = self.inner(needed).nonzero()
        if not len(blocks):
            return None
        corner = torch.tensor(self.start)
        start, stop = corner + _STEP * blocks.amin(0), corner + _STEP * (blocks.amax(0) + 1)
        # Every new shape needs new kernels, so there are to be few.
        size = stop - start + (start - stop) % torch.tensor(_ROUND_SHAPE)
        stop = torch.minimum(start + size, torch.tensor(self.stop))
        start = torch.maximum(stop - size, corner)
        return _with_halo(self.shape, start.tolist(), stop.tolist(), halo)

    def ratio(self, outer: Tensor) -> int:
        return (self.high[0] - self.low[0]) // outer.shape[-3]


def pieces_of(shape: Sequence[int], halo: int, piece_voxels: int) -> Iterator[Piece]:
    size = list(shape)
    counts = [1, 1, 1]
    while prod(size) > piece_voxels and max(size) > _STEP:
        longest = size.index(max(size))
        counts[longest] += 1
        size[longest] = _STEP * -(-shape[longest] // (_STEP * counts[longest]))
    for start in product(*(range(0, n, step) for n, step in zip(shape, size, strict=True))):
        stop = [min(a + step, n) for a, step, n in zip(start, size, shape, strict=True)]
        yield _with_halo(shape, start, stop, halo)


def _with_halo(shape: Sequence[int], start: Sequence[int], stop: Sequence[int], halo: int) -> Piece:
    high = [min(b + halo, n) for b, n in zip(stop, shape, strict=True)]
    return Piece(shape, start, stop, [max(a - halo, 0) for a in start], high)


def _part(tensor: Tensor, low: Sequence[int], high: Sequence[int], ratio: int) -> Tensor:
    z, y, x = (slice(a // ratio, b // ratio) for a, b in zip(low, high, strict=True))
    return tensor[..., z, y, x]


@dataclass(frozen=True)
class _Plan:
    function: Callable[..., Tensor]
    inputs: int
    pieces: list[Piece]


class _InPieces(torch.autograd.Function):
    """`torch.utils.checkpoint` would give every piece a gradient of the whole input's size."""

    @staticmethod
    def forward(ctx: Any, plan: _Plan, progress: Progress, *tensors: Tensor) -> Tensor:
        ctx.plan, ctx.precision = plan, _present_precision(tensors[0].device.type)
        ctx.parameters = tensors[plan.inputs :]
        ctx.save_for_backward(*tensors[: plan.inputs])
        output = None
        for done, piece in enumerate(plan.pieces):
            progress("piece", done / len(plan.pieces))
            values = plan.function(*map(piece.outer, tensors[: plan.inputs]))
            if output is None:
                # Channels last, like the pieces, so that copies in and out are contiguous.
                size = [n // piece.ratio(values) for n in piece.shape]
                output = values.new_zeros((len(values), *size, values.shape[1])).movedim(-1, 1)
            piece.inner(output).copy_(piece.trimmed(values))
        assert output is not None
        return output

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        inputs, count = ctx.saved_tensors, ctx.plan.inputs
        totals: list[Tensor | None] = [None] * (count + len(ctx.parameters))
        wanted = [number for number, need in enumerate(ctx.needs_input_grad[2:]) if need]
        for piece in ctx.plan.pieces:
            parts = [piece.outer(x).detach().requires_grad_(x.requires_grad) for x in inputs]
            with torch.enable_grad(), ctx.precision():
                values = piece.trimmed(ctx.plan.function(*parts))
            sources = [(*parts, *ctx.parameters)[number] for number in wanted]
            found = torch.autograd.grad(
                values, sources, piece.inner(incoming[0]), allow_unused=True
            )
            for number, gradient in zip(wanted, found, strict=True):
                if gradient is None:
                    continue
                total = totals[number]
                if total is None:
                    total = totals[number] = torch.zeros_like((*inputs, *ctx.parameters)[number])
                (piece.outer(total) if number < count else total).add_(gradient)
        return None, None, *totals


def _present_precision(kind: str) -> Callable[[], AbstractContextManager[object]]:
    dtype, enabled = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return partial(torch.autocast, kind, dtype, enabled)
