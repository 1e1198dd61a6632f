"""Estimate how far off a map may be, by fitting it again in ways that could end elsewhere.

Likeness is no guide to that: another stain looks different and may be placed well, and a
segment laid on its neighbour looks right.
"""

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor, indices
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.fitting.matching import Matcher, Scale
from napari_dlbr.fitting.refine import Round, refine
from napari_dlbr.fitting.target import Target

_SCHEDULE = (Round(Scale(4), 10, 3.0), Round(Scale(2), 10, 6.0, solver_iterations=16))
_PUSHES_VOX = ((2, 2, 2), (-2, -2, 2))
_BLOCK_NODES = 2
_AS_GOOD = 1.15


def disagreement(target: Target, specimen: Image, affine: np.ndarray, field: Image) -> Tensor:
    """At the nodes of level 2, how far two other fits end from the map, in the template's µm.

    Each is pushed off the map, in another direction, and sees its own half of a chequerboard
    of the image. Where the images hold the map firmly, and both halves agree, they come back.
    """
    nodes, coarse = target.grid(2), target.grid(4)
    black = (indices(coarse.shape, target.device) // _BLOCK_NODES).sum(dim=-1)[None] % 2
    vectors = field.regridded(nodes).values
    matcher, moving = target.cached(Matcher, Scale(2)), target.moving(specimen, affine, 2)

    def misfit(candidate: Image) -> Tensor:
        match = matcher.match(moving, affine, candidate)
        left = (1 - match.correlation**2) * matcher.contrast_weight * match.imaged
        return Image(left[None], coarse).regridded(nodes, 1.5 * coarse.spacing[0]).values[0] + 1e-6

    own = misfit(field)

    def squared_gap(number: int) -> Tensor:
        push, half = _PUSHES_VOX[number], (black, 1 - black)[number]
        shift = as_tensor(np.multiply(push, target.spacing), target.device).view(3, 1, 1, 1)
        start, trust = Image(vectors + shift, nodes), Image(2 * half, coarse)
        probe = refine(target, specimen, affine, start, schedule=_SCHEDULE, trust=trust)
        # Where a probe ends in a clearly worse fit, it is the probe that has gone astray.
        credit = (_AS_GOOD * own / misfit(probe)).clamp(max=1) ** 2
        return (credit * (probe.regridded(nodes).values - vectors)).square().sum(dim=0)

    return blur(torch.stack(in_parallel(squared_gap, range(2))).mean(dim=0), 1.0).sqrt()
