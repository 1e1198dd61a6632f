"""The mean brain of each group in a batch, as layers."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, image_layer, tags
from napari_dlbr.gui.layers.images import channel_colours

_LISTED = 6


@dataclass(frozen=True, eq=False)
class Means:
    """`text` says who was counted, and `report` is that of one of them."""

    layers: list[LayerData]
    text: str
    report: api.Report


def group_means(batch: Path, progress: api.Progress) -> Means:
    """Average each group. A channel has one scale of brightness in all, so that they compare."""
    from napari_dlbr.analysis.cohort import select_cohort

    cohort, colours, layers = select_cohort([batch]), channel_colours(), []
    report = cohort.brains[0].report
    reference = report.channels[report.channel - 1].casefold()
    styles: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for group in cohort.groups:
        mean = api.average([batch], group=group, progress=progress).mean
        for data, channel in zip(mean.data, mean.channels, strict=True):
            name, alike = (
                f"mean: {channel}" + f" · {group}" * bool(group),
                styles[channel.casefold()],
            )
            look: dict[str, Any] = {"metadata": {tags.ROLE: name}}
            if channel.casefold() == reference:
                look |= {"colormap": "gray", "visible": not alike}
            else:
                look["colormap"] = next(colours)
            layers.append(image_layer(data, mean.grid, name, **look))
            alike.append(layers[-1][1])
    for alike in styles.values():
        lows, highs = zip(*(style["contrast_limits"] for style in alike), strict=True)
        for style in alike:
            style["contrast_limits"] = min(lows), max(highs)
    counts = (f"{len(brains)} {group}".strip() for group, brains in cohort.groups.items())
    text = f"The mean of {' and of '.join(counts)}."
    text += "".join(
        f"\n{each.name} is left out: {each.reason}" for each in cohort.left_out[:_LISTED]
    )
    if (more := len(cohort.left_out) - _LISTED) > 0:
        text += f"\nSo are {more} more."
    return Means(layers, text, report)
