"""The panels of a comparison."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from napari_dlbr.analysis.comparison import Comparison, Contrast, Quantity
from napari_dlbr.analysis.dots import COLOURS, dots_of, value_range
from napari_dlbr.analysis.wording import result_line
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.panels import Sheet, journal_style, merge, printable, shared_span, side_by_side

_DOT_COLUMNS = 4
_OUTLINE = "#E69F00"


def mean_panels(comparison: Comparison) -> Iterator[Figure]:
    """The groups' means side by side, and then each one's merge with the control."""
    pictures = {name: mean.data[0].max(axis=0) for name, mean in comparison.means.items()}
    span, unit = shared_span(list(pictures.values())), comparison.unit("intensity")
    grid, members = comparison.means[comparison.control].grid, comparison.members
    titled = {f"{name} (n = {len(members[name])})": each for name, each in pictures.items()}
    yield side_by_side(titled, grid, span, unit)
    for contrast in comparison.contrasts:
        pair = comparison.control, contrast.group
        yield merge([pictures[name] for name in pair], grid, [span] * 2, pair)


@journal_style()
def section_panel(comparison: Comparison, index: int) -> Figure:
    """The groups' means in the slice through the middle of a region, which is outlined.

    A projection can hide a region behind brighter ones.
    """
    grid, region = comparison.means[comparison.control].grid, comparison.regions.painted[index]
    z = int(np.clip(np.rint(grid.to_index(comparison.place_of(index))[0]), 0, grid.shape[0] - 1))
    pictures = {name: mean.data[0, z] for name, mean in comparison.means.items()}
    span = shared_span(list(pictures.values()))
    sheet = Sheet([grid] * len(pictures), list(pictures))
    inside = comparison.regions.on(grid.cropped((z, 0, 0), (1, *grid.shape[1:]))) == region.number
    label = printable(f"{region.key}, z = {grid.to_world((z, 0, 0))[0]:.0f} µm")
    for number, (axes, picture) in enumerate(zip(sheet.axes, pictures.values(), strict=True)):
        sheet.show(number, picture, span)
        _outline(axes, inside[0], comparison.means[comparison.control], _OUTLINE, 0.5)
        axes.text(0.04, 0.975, label, color=_OUTLINE, size=7, va="top", transform=axes.transAxes)
    sheet.add_bar(span, "gray", comparison.unit("intensity"))
    return sheet.figure


@journal_style()
def difference_panel(comparison: Comparison, contrast: Contrast) -> Figure:
    """The largest difference along z, with the significant voxels and the brain outlined."""
    pictures = {each.group: _extreme(each.difference.data[0]) for each in comparison.contrasts}
    top = float(f"{max(np.abs(each).max() for each in pictures.values()):.2g}") or 1.0
    sheet = Sheet([contrast.difference.grid], [f"{contrast.group} − {comparison.control}"])
    sheet.show(0, pictures[contrast.group], (-top, top), "RdBu_r", ink="black")
    axes = sheet.axes[0]
    template = np.nan_to_num(comparison.template.data[0].max(axis=0).astype(float))
    tissue = template > template.min() + (template.mean() - template.min()) / 2
    _outline(axes, tissue, comparison.template, "0.65", 0.4)
    _outline(axes, contrast.significant.data[0].any(axis=0), contrast.significant, "black", 0.7)
    label = "significant" if contrast.significant.data.any() else "significant: none"
    key = Line2D([], [], color="black", lw=0.7, label=label)
    axes.legend(handles=[key], loc="lower right", frameon=False, fontsize=7, handlelength=1)
    sheet.add_bar((-top, top), "RdBu_r", comparison.unit("intensity"))
    return sheet.figure


def _extreme(values: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], axis=0)[0]


def _outline(axes: Axes, mask: np.ndarray, volume: Volume, colour: str, width: float) -> None:
    if mask.any():
        y, x = (
            (np.arange(-1, count + 1) + 0.5) * step
            for count, step in zip(mask.shape, volume.grid.spacing[1:], strict=True)
        )
        axes.contour(x, y, np.pad(mask, 1), [0.5], colors=colour, linewidths=width)


@journal_style()
def dot_panel(comparison: Comparison, plots: Sequence[tuple[Quantity, int]]) -> Figure:
    """A dot plot for each (quantity, region index)."""
    groups = len(comparison.means)
    width = max(1.75, 0.6 + 0.4 * groups)
    columns = min(len(plots), max(1, int(_DOT_COLUMNS * 1.75 / width)))
    rows = -(-len(plots) // columns)
    figure = Figure((width * columns, (2.0 + 0.15 * groups) * rows), layout="constrained")
    for number, (quantity, index) in enumerate(plots, 1):
        draw_dots(figure.add_subplot(rows, columns, number), comparison, quantity, index)
    return figure


def draw_dots(axes: Axes, comparison: Comparison, quantity: Quantity, index: int) -> None:
    """One dot for each brain, and a line at each group's mean. The axis takes in zero."""
    groups, names = dots_of(comparison, quantity, index), list(comparison.means)
    for place, (dots, colour) in enumerate(zip(groups, cycle(COLOURS))):
        size = 16 if len(dots.rows) < 30 else 5
        axes.scatter(
            dots.places, dots.values, size, colour, linewidths=0, alpha=0.85, clip_on=False
        )
        if len(dots.rows):
            axes.hlines(dots.values.mean(), place - 0.3, place + 0.3, "black", linewidth=0.9)
    labels = [
        f"{fill(printable(n), 14)}\nn = {len(d.rows)}" for n, d in zip(names, groups, strict=True)
    ]
    slanted = len(names) > 2 or max(map(len, names)) > 10
    if slanted:
        labels = [label.replace("\nn = ", ", n = ") for label in labels]
    style: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axes.set_xticks(range(len(names)), labels, size=7, **style)
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=value_range(groups))
    axes.set_ylabel(fill(printable(comparison.unit(quantity)), 24), size=7)
    axes.tick_params(labelsize=7, length=2.5)
    axes.spines[["top", "right"]].set_visible(False)
    lines = [result_line(comparison, each, quantity, index) for each in comparison.contrasts]
    caption = "\n".join(map(printable, lines))
    axes.annotate(
        caption,
        (0.5, 1),
        (0, 3),
        "axes fraction",
        "offset points",
        ha="center",
        va="bottom",
        size=6.5,
    )
    title = fill(printable(comparison.regions.painted[index].key), 24)
    axes.set_title(title, pad=7 + 8 * len(lines))
