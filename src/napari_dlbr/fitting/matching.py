"""What the images say about a field: local regressions of the specimen on the template."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import along_axes, blur, regrid_matrices
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.fitting.normalise import near_signal
from napari_dlbr.fitting.target import BLUR_VOX, Target

COVERED_POWER = 0.15

_LEAST_VARIANCE = 2e-5
_LEAST_MISFIT = 0.05
_INVERTED, _INVERTED_NODES = -0.3, 0.8
_HALF_WEIGHT_VARIANCE = 1e-3


@dataclass(frozen=True)
class Scale:
    """A level of the template, the blur of both images there, and the width of a local fit."""

    level: int
    blur_vox: float = BLUR_VOX
    window_nodes: float = 0.7


@dataclass(frozen=True, eq=False)
class Match:
    """At each node: the local fit `moved ≈ gain · template + offset`, and how good it is."""

    gain: Tensor
    offset: Tensor
    misfit: Tensor
    """The variance that the fit leaves, with a floor."""
    correlation: Tensor
    imaged: Tensor
    """1 where the node's whole block lies inside the scan, and otherwise 0."""
    brightness: Tensor
    slope: Tensor
    """The block mean of the moved image times the template's gradient, (3, ...)."""


class Matcher:
    """One level of the template, cut into blocks of 2 × 2 × 2 voxels, one for each node.

    Only block means of a few products are taken at the size of the image; all else happens
    on the nodes, which are eight times fewer.
    """

    def __init__(self, target: Target, scale: Scale) -> None:
        fixed = target.fixed(scale.level, scale.blur_vox)
        device, values = target.device, fixed.values
        self.nodes = target.grid(2 * scale.level)
        self._window = partial(blur, sigma_vox=scale.window_nodes)
        self._may_invert = scale.level <= 2
        self._grid = fixed.grid
        self._points = grid_points(fixed.grid, device).movedim(-1, 0).contiguous()
        self._down = regrid_matrices(fixed.grid, self.nodes, device)
        self._up = regrid_matrices(self.nodes, fixed.grid, device)
        # Per node spacing, so that the regulariser's weights mean the same at every scale.
        axes = as_tensor(2 * np.array(fixed.grid.direction), device)
        gradient = torch.tensordot(axes, torch.stack(torch.gradient(values[0])), 1)
        self._factors = torch.cat([values, gradient])
        self._moments = self._blocks(torch.cat([values, values**2]))
        self._gradient = self._blocks(gradient)
        self._lit_gradient = self._blocks(gradient * values)
        self._structure = self._blocks(gradient[:, None] * gradient[None])
        self.brightness = self._moments[0]
        mean, square = self._window(self._moments)
        variance = (square - mean**2).clamp(min=0)
        self.tissue = target.tissue.regridded(self.nodes).values[0]
        self.contrast_weight = self.tissue * variance / (variance + _HALF_WEIGHT_VARIANCE)
        """How much each node's correlation says: nothing where the template is flat."""

    def match(self, moving: Image, affine: np.ndarray, field: Image) -> Match:
        """Compare the template with `moving` under an affine and a field."""
        if field.grid == self.nodes:
            points = along_axes(field.values, self._up)
        else:
            points = field.regridded(self._grid).values
        moved, inside = moving.at(points.add_(self._points).movedim(0, -1), affine)
        imaged = (self._blocks(inside.float()) > 0.99).float()
        mean, square = self._blocks(moved), self._blocks(moved * moved)
        products = self._blocks(moved * self._factors)
        sums = self._window(torch.cat([self._moments, mean, square, products[:1]]) * imaged)
        f, ff, m, mm, fm = sums / self._window(imaged).clamp(min=0.05)
        fixed_variance = (ff - f * f).clamp(min=0) + _LEAST_VARIANCE
        variance = (mm - m * m).clamp(min=0) + _LEAST_VARIANCE
        covariance = fm - f * m
        correlation = covariance / (variance * fixed_variance).sqrt()
        # Another stain may be dark where the template's is bright. Early on, or in one window
        # alone, that is far more likely to be a misplaced edge.
        kept = correlation > 0
        if self._may_invert:
            kept |= blur(correlation, _INVERTED_NODES) < _INVERTED
        gain = covariance * kept / fixed_variance
        misfit = (variance - gain * covariance).clamp(min=0) + _LEAST_MISFIT * variance
        correlation = correlation.clamp(min=0)
        return Match(gain, m - gain * f, misfit, correlation, imaged, mean[0], products[1:])

    def agreement(self, match: Match, where: Tensor | float = 1.0) -> float:
        """The mean local correlation over the imaged tissue, or a part of it."""
        weight = self.contrast_weight * match.imaged * where
        return float((weight * match.correlation).sum() / weight.sum().clamp(min=1e-6))

    def forces(self, match: Match) -> tuple[Tensor, Tensor]:
        """The Gauss-Newton stiffness (3, 3, ...) and force (3, ...), in node spacings.

        Each window counts by how well it fits. Noise, debris and torn tissue fit badly, so
        there the regulariser decides.
        """
        weight = match.gain / match.misfit
        terms = torch.stack([weight, weight * match.gain, weight * match.offset])
        plain, gained, offset = self._window(terms) * match.imaged
        force = gained * self._lit_gradient + offset * self._gradient - plain * match.slope
        return gained * self._structure, force

    def _blocks(self, values: Tensor) -> Tensor:
        return along_axes(values, self._down)


def agreement_where_present(
    target: Target, specimen: Image, affine: np.ndarray, field: Image
) -> tuple[float, float]:
    """The mean local correlation where the scan has tissue, and that share of the template.

    It is taken at a level coarse enough to be free of noise.
    """
    matcher = target.cached(Matcher, Scale(2))
    match = matcher.match(target.moving(specimen, affine, 2), affine, field)
    near = near_signal(Image(match.brightness * match.imaged, matcher.nodes), matcher.nodes.spacing)
    covered = (matcher.contrast_weight * match.imaged * near).sum() / matcher.contrast_weight.sum()
    return matcher.agreement(match, near), float(covered)


def overall_agreement(target: Target, specimen: Image, affine: np.ndarray, field: Image) -> float:
    """What to choose between maps by: their agreement, less a little for tissue that they miss."""
    agreement, covered = agreement_where_present(target, specimen, affine, field)
    return float(agreement * covered**COVERED_POWER)
