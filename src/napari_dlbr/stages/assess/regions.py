"""Measure a fit, division by division."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.jacobian import cell_determinants, cells_of
from napari_dlbr.core.report import RegionScore
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.divisions import division_names, divisions_at
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import Matcher, Scale
from napari_dlbr.fitting.refine import no_field
from napari_dlbr.fitting.target import Target
from napari_dlbr.stages.assess.optics import depth_error, depth_gain
from napari_dlbr.stages.assess.presence import Presence, find_presence
from napari_dlbr.stages.assess.probes import disagreement

_LEAST_SHARE = 0.1
"""A division of which less is there has no score."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a verdict rests on. Lengths are in the template's µm."""

    spacing: float
    """The fit's finest voxel, which sets the scale of what counts as far."""
    agreement: float
    """The mean local correlation at a level that is free of noise, where there is tissue."""
    folded_share: float
    regions: list[RegionScore]
    shares: dict[str, float]
    """How much of each division the scan shows."""
    shown: float
    """The same of all the tissue."""
    presence: Presence
    error: Volume
    """How far off the map may be, and NaN where the scan shows no tissue."""
    blur_error: float
    """The part of that which is due to coarse or blurred slices."""
    depth_gain: float
    """The factor by which the signal grows along the file's z."""


def gather_evidence(target: Target, fit: Fit) -> Evidence:
    specimen, affine, found = fit.reduced, fit.transform.affine, fit.transform.field
    field = no_field(target) if found is None else Image.of_field(found, target.device)
    nodes, matcher = target.grid(2), target.cached(Matcher, Scale(1))
    points = grid_points(nodes, target.device) + field.regridded(nodes).values.movedim(0, -1)
    moving = target.moving(specimen, affine, 2)
    values, inside = moving.at(points, affine)
    moved = Image(values, nodes, inside[None].float())
    coarse = target.cached(Matcher, Scale(2))
    match = coarse.match(moving, affine, field)
    divisions = target.cached(_divisions)
    presence = find_presence(target, moved, match, moving, points, affine, divisions)
    there = presence.there

    slices = np.linalg.inv(affine[:3, :3]) @ np.array(specimen.grid.direction)[:, 0]
    axis = int(np.abs(slices @ np.array(nodes.direction)).argmax())
    blur_error = depth_error(target, specimen, affine, axis)
    depths = points @ points.new_tensor(affine[0, :3])
    error = disagreement(target, specimen, affine, field).square().add(blur_error**2).sqrt()

    least, mean = cell_determinants(field)
    cells = cells_of(field.grid)

    def on_nodes(values: Tensor) -> Tensor:
        return Image(values[None], cells).regridded(nodes, np.divide(nodes.spacing, 3)).values[0]

    folded = on_nodes((least <= 0).float())
    stretch = on_nodes(mean).clamp(min=1e-3).log().abs().exp()
    local = (
        Image(match.correlation[None], coarse.nodes, match.imaged[None]).regridded(nodes).values[0]
    )
    weight = matcher.contrast_weight * there + 1e-9

    def agreement(where: Tensor) -> float:
        return float((weight * local)[where].sum() / weight[where].sum())

    shares = {name: float(there[whole].float().mean()) for name, whole in divisions.items()}
    # A cut face has no partner in the template, and is strained in every fit.
    inner = there & (blur(presence.absent.float(), 1.5) < 0.1)
    scores = []
    for name, whole in divisions.items():
        part = whole & there if there.any() else whole
        if shares[name] >= min(_LEAST_SHARE, max(shares.values())):
            scores.append(
                RegionScore(
                    name=name,
                    error_um=float(error[part].mean()),
                    agreement=agreement(part),
                    outside_share=float((~inside)[whole].float().mean()),
                    missing_share=float(presence.absent[whole].float().mean()),
                    folded_share=float(folded[part].mean()),
                    stretch=float(stretch.where(inner, 1)[part].quantile(0.98)),
                )
            )
    return Evidence(
        target.spacing,
        agreement(there) if there.any() else 0.0,
        folded_share(target, field, least),
        scores,
        shares,
        float(there.sum() / target.tissue_at(2).sum()),
        presence,
        Volume(error.where(there, torch.nan).cpu().numpy(), nodes, ("estimated error",)),
        blur_error,
        depth_gain(target, moved, there, depths, axis),
    )


def folded_share(target: Target, field: Image, least: Tensor | None = None) -> float:
    """Of the cells in the tissue. `least` is their least determinants, if those are at hand."""
    least = cell_determinants(field)[0] if least is None else least
    in_tissue = target.tissue.pulled(cells_of(field.grid), np.eye(4)).values[0] > 0.5
    return float((in_tissue & (least <= 0)).sum() / in_tissue.sum().clamp(min=1))


def _divisions(target: Target) -> dict[str, Tensor]:
    """The tissue of each division that has any, at level 2."""
    template, tissue = target.template, target.tissue_at(2)
    numbers = torch.from_numpy(divisions_at(template, target.grid(2).points())).to(target.device)
    masks = {name: tissue & (numbers == n) for n, name in enumerate(division_names(template))}
    return {name: mask for name, mask in masks.items() if mask.any()}
