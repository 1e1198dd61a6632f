"""The mean brain of each group in a batch, as layers."""

from dataclasses import dataclass
from pathlib import Path

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, image_layer, tags
from napari_dlbr.gui.layers.images import channel_colours
from napari_dlbr.io.summary import Outcome


@dataclass(frozen=True, eq=False)
class Means:
    """`text` says who was counted, and `report` is that of one of them."""

    layers: list[LayerData]
    text: str
    report: api.Report


def group_means(batch: Path, rows: list[Outcome], progress: api.Progress) -> Means:
    """Average each group. A channel has one scale of brightness in all, so that they compare."""
    reports = {row.result: api.load_report(batch / row.result) for row in rows if row.result}
    usable = [row for row in rows if row.result and reports[row.result].usable]
    if not usable:
        raise api.UsageError("No brain is ok or accepted yet, so there is nothing to average.")
    report, colours = reports[usable[0].result], channel_colours()
    reference = report.channels[report.channel - 1].casefold()
    layers, counts = [], []
    by_channel: dict[str, list[dict]] = {}
    for group in sorted({row.group for row in usable}):
        cohort = api.average(
            [batch / r.result for r in usable if r.group == group],
            progress=progress,
        )
        counts.append(f"{len(cohort.included)} {group}".strip())
        for data, channel in zip(cohort.mean.data, cohort.mean.channels, strict=True):
            name, alike = (
                f"mean: {channel}" + f" · {group}" * bool(group),
                by_channel.setdefault(channel.casefold(), []),
            )
            is_reference = channel.casefold() == reference
            style = {
                "colormap": "gray" if is_reference else next(colours),
                "metadata": {tags.ROLE: name},
            }
            layers.append(
                image_layer(
                    data, cohort.mean.grid, name, visible=not (is_reference and alike), **style
                )
            )
            alike.append(layers[-1][1])
    for styles in by_channel.values():
        lows, highs = zip(*(style["contrast_limits"] for style in styles), strict=True)
        for style in styles:
            style["contrast_limits"] = min(lows), max(highs)
    text = f"The mean of {' and of '.join(counts)}."
    if left_out := len(rows) - len(usable):
        text += f" Left out, as neither ok nor accepted: {left_out}."
    return Means(layers, text, report)
