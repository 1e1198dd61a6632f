"""One case in four pictures: raw, pre-aligned, the field, and the overlay."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import staged
from napari_dlbr.stages.assess.metrics import Scorer
from napari_dlbr.study.benchmark.scoring import GroundTruth, moved_image


def projected(volume: Volume) -> np.ndarray:
    return volume.data[0].max(axis=0) ** 0.7


def extent_of(volume: Volume) -> tuple[float, float, float, float]:
    return 0, volume.grid.extent[2], volume.grid.extent[1], 0


def save_panel(known: GroundTruth, transform: Transform, scorer: Scorer, path: Path) -> None:
    figure = Figure((11, 3.6), layout="constrained")
    raw, before, field, after = axes = figure.subplots(1, 4)
    template, grid = projected(scorer.volume), scorer.volume.grid
    extent = extent_of(scorer.volume)
    raw.imshow(projected(known.channel), "gray", extent=extent_of(known.channel))
    for where, mapping in ((before, replace(transform, field=None)), (after, transform)):
        moved = projected(moved_image(known, mapping, scorer))
        where.imshow(np.dstack([template, moved, template]).clip(0, 1), extent=extent)
    # Each column shows the displacement where the template is brightest.
    depth = scorer.volume.data[0].argmax(axis=0)
    points = grid.to_world(np.dstack([depth, *np.indices(depth.shape)])).reshape(-1, 3)
    vectors = 0 * points if transform.field is None else transform.field.at(points)
    lengths = np.linalg.norm(vectors, axis=1).reshape(depth.shape)
    shown = field.imshow(np.ma.masked_where(template < 0.1, lengths), extent=extent, vmin=0)
    figure.colorbar(shown, label="µm", shrink=0.8)
    for where, title in zip(axes, ("Raw", "Affine", "Displacement", "Registered"), strict=True):
        where.set_title(title, fontsize=10)
        where.set_axis_off()
    with staged(path, replace=True) as partial:
        figure.savefig(partial, dpi=90)
