"""Measure a fit region by region. A region is the tissue nearest to a group of landmarks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.jacobian import cell_determinants, cells_of
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.report import RegionScore
from napari_dlbr.core.template import Landmarks
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import Matcher, Scale, overall_agreement
from napari_dlbr.fitting.refine import QUICK_SCHEDULE, no_field, refine
from napari_dlbr.fitting.target import Target

_PATCH_NODES = 2.5
_VISIBLE = 0.15
"""Tissue this bright in the template is missed when it is absent."""
_ABSENT = 0.3
"""Tissue below this share of the brightness that the rest predicts is absent."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """`agreement` is `overall_agreement`; `folded_share` is of the tissue.

    `spacing` is the fit's finest voxel in µm, which sets the scale of what counts as far.
    """

    spacing: float
    agreement: float
    folded_share: float
    regions: list[RegionScore]


def region_numbers(landmarks: Landmarks, points: Tensor) -> tuple[list[str], Tensor]:
    """The regions' names, and for each of (n, 3) template points the number of its region."""
    names = list(dict.fromkeys(landmarks.regions))
    numbers = torch.tensor([names.index(name) for name in landmarks.regions], device=points.device)
    marks = as_tensor(landmarks.points, points.device)
    nearest = [torch.cdist(part, marks).argmin(dim=1) for part in points.split(8192)]
    return names, numbers[torch.cat(nearest)]


def gather_evidence(target: Target, fit: Fit) -> Evidence:
    """Measure each region. A map that was not refined is also compared with its refinement."""
    specimen, affine, stored = fit.reduced, fit.transform.affine, fit.transform.field
    field = no_field(target) if stored is None else Image.of_field(stored, target.device)
    matcher = target.cached(Matcher, Scale(1))
    match = matcher.match(target.moving(specimen, affine, 1), affine, field)
    nodes, tissue = matcher.nodes, matcher.tissue > 0.5
    imaged = match.imaged > 0

    visible = tissue & imaged & (matcher.brightness > _VISIBLE)
    ratio = match.brightness / matcher.brightness.clamp(min=_VISIBLE)
    usual = ratio[visible].quantile(0.7) if visible.any() else 1.0
    missing = visible & (ratio < _ABSENT * usual)

    weight = matcher.contrast_weight * match.imaged
    support = blur(weight, _PATCH_NODES)
    patches = blur(weight * match.correlation, _PATCH_NODES) / support.clamp(min=1e-6)
    judged = tissue & imaged & (support > 0.1 * blur(matcher.contrast_weight, _PATCH_NODES).max())

    vectors = field.regridded(nodes).values
    shift, better = torch.zeros_like(matcher.tissue), field
    if not fit.refined:
        start = Image(vectors, nodes)
        better = refine(target, specimen, affine, start, schedule=QUICK_SCHEDULE).regridded(nodes)
        shift = (better.values - vectors).square().sum(dim=0).sqrt()

    points = grid_points(nodes, target.device) + vectors.movedim(0, -1)
    outside = ~specimen.at(points, affine)[1]
    least, mean = cell_determinants(field)
    cells = cells_of(field.grid)

    def on_nodes(values: Tensor) -> Tensor:
        return Image(values[None], cells).regridded(nodes, np.divide(nodes.spacing, 3)).values[0]

    folded = on_nodes((least <= 0).float())
    stretch = on_nodes(mean).clamp(min=1e-3).log().abs().exp()

    scores = []
    for name, region in target.cached(_regions):
        part = region & tissue
        if not part.any():
            continue
        agreement = matcher.agreement(match, region)
        seen = patches[region & judged]
        scores.append(
            RegionScore(
                name=name,
                agreement=agreement,
                worst_agreement=float(seen.quantile(0.02)) if len(seen) else agreement,
                outside_share=float(outside[part].float().mean()),
                missing_share=float(
                    (missing & region).sum() / (visible & region).sum().clamp(min=1)
                ),
                folded_share=float(folded[part].mean()),
                stretch=float(stretch[part].quantile(0.98)),
                shift_um=float(shift[part].mean()),
            )
        )
    return Evidence(
        target.spacing,
        overall_agreement(target, specimen, affine, better),
        folded_share(target, field, least),
        scores,
    )


def folded_share(target: Target, field: Image, least: Tensor | None = None) -> float:
    """Of the cells in the tissue. `least` is their least determinants, if those are at hand."""
    least = cell_determinants(field)[0] if least is None else least
    in_tissue = target.tissue.pulled(cells_of(field.grid), np.eye(4)).values[0] > 0.5
    return float((in_tissue & (least <= 0)).sum() / in_tissue.sum().clamp(min=1))


def _regions(target: Target) -> list[tuple[str, Tensor]]:
    nodes = target.grid(2)
    points = grid_points(nodes, target.device).view(-1, 3)
    names, numbers = region_numbers(target.template.landmarks, points)
    return [(name, numbers.view(nodes.shape) == number) for number, name in enumerate(names)]
