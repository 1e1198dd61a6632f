"""A study's charts. Each is None where the study has nothing to put in it."""

from collections.abc import Mapping, Sequence
from math import prod
from statistics import fmean, median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from napari_dlbr.core.methods import NETWORK_NAMES, display_name
from napari_dlbr.stages.assess.metrics import Scorer
from napari_dlbr.study.benchmark.panels import extent_of, projected
from napari_dlbr.study.benchmark.rows import Footprint
from napari_dlbr.study.benchmark.statistics import (
    ALPHA,
    Estimate,
    Scores,
    base_name,
    mean_with_interval,
)

# From Okabe and Ito's palette for colour-blind readers.
_FAMILIES = {"our default": "#D55E00", "learned": "#0072B2", "classical": "#999999"}


def _colour(method: str) -> str:
    name = base_name(method)
    family = "learned" if name in NETWORK_NAMES else "classical"
    return _FAMILIES["our default" if name == "default" else family]


def _by_row(labels: list[str], columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((4 + 2.4 * columns, 1.3 + 0.26 * len(labels)), layout="constrained")
    axes = list(figure.subplots(1, columns, sharey=True, sharex=True, squeeze=False)[0])
    axes[0].set_yticks(range(len(labels)), map(display_name, labels), parse_math=False)
    axes[0].set_ylim(len(labels) - 0.4, -0.6)
    for each in axes:
        each.grid(axis="x", alpha=0.3)
    return figure, axes


def landmarks_on_template(scorer: Scorer) -> Figure:
    figure = Figure((6, 7), layout="constrained")
    axes, marks, grid = figure.subplots(), scorer.landmarks, scorer.volume.grid
    axes.imshow(projected(scorer.volume), "gray", extent=extent_of(scorer.volume))
    places = (grid.to_index(marks.points) + 0.5) * grid.spacing
    for number, (_, y, x) in enumerate(places, 1):
        size = 2 * marks.radii[2], 2 * marks.radii[1]
        axes.add_patch(Ellipse((x, y), *size, fill=False, color="#56B4E9", alpha=0.3))
        axes.text(x, y, str(number), color="#F0E442", ha="center", va="center", fontsize=8)
    axes.set(xlabel="x, µm", ylabel="y, µm")
    return figure


def boxes(scores: Scores) -> Figure | None:
    if not (methods := scores.ranked()):
        return None
    figure, axes = _by_row(methods, len(scores.groups))
    tests = scores.comparisons()
    for each, group in zip(axes, scores.groups, strict=True):
        for row, method in enumerate(methods):
            each.boxplot(
                scores.values(method, "local_nmi", group),
                positions=[row],
                widths=0.6,
                orientation="horizontal",
                manage_ticks=False,
                patch_artist=True,
                boxprops={"facecolor": _colour(method)},
                medianprops={"color": "black"},
            )
        each.set_title(group, parse_math=False)
        each.set_xlabel("local NMI")
        for number, test in enumerate(test for test in tests if test.stratum == group):
            rows, x = [methods.index(m) for m in (test.first, test.second)], 0.04 + 0.1 * number
            place = each.get_yaxis_transform()
            each.plot([x, x], rows, "k_-", transform=place, linewidth=0.8)
            each.text(x + 0.01, sum(rows) / 2, "*" if test.p < ALPHA else "ns", transform=place)
    return figure


def intervals(estimates: Mapping[str, Estimate], label: str) -> Figure | None:
    if not estimates:
        return None
    order = sorted(estimates, key=lambda method: estimates[method].value)
    figure, (axes,) = _by_row(order)
    for row, method in enumerate(order):
        axes.barh(row, estimates[method].value, color=_colour(method))
        axes.plot([estimates[method].low, estimates[method].high], [row, row], "k|-", linewidth=1)
    axes.set_xlabel(label)
    return figure


def by_grid(scores: Scores) -> Figure | None:
    """Of each method that ran on several grids, its first run on each."""
    runs: dict[str, dict[str, str]] = {}
    for method in scores.having("local_nmi"):
        runs.setdefault(base_name(method), {}).setdefault(scores.grid_of(method), method)
    if not (runs := {name: grids for name, grids in runs.items() if len(grids) > 1}):
        return None
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, grids in runs.items():
        order = sorted(grids, key=lambda grid: prod(map(int, grid.split("×"))))
        means = [mean_with_interval(scores.values(grids[grid], "local_nmi")) for grid in order]
        axes.plot(order, [mean.value for mean in means], "o-", label=display_name(name))
        axes.fill_between(order, [m.low for m in means], [m.high for m in means], alpha=0.15)
    axes.set(xlabel="the grid that the method ran on", ylabel="mean local NMI")
    axes.legend()
    axes.grid(alpha=0.3)
    return figure


def memory(footprints: Sequence[Footprint]) -> Figure | None:
    points = sorted((prod(f.shape) / 1e6, f.peak_gb) for f in footprints if f.peak_gb)
    if not points:
        return None
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose(points), "o-", color=_FAMILIES["learned"])
    axes.set(xlabel="megavoxels", ylabel="peak of a step, GB", xlim=(0, None))
    axes.set_ylim(0, 1.1 * max(peak for _, peak in points))
    axes.grid(alpha=0.3)
    return figure


def landmark_by_landmark(scores: Scores, method: str) -> Figure | None:
    if not (rows := [row for row in scores.rows if row.method == method and row.landmarks]):
        return None
    values = np.array([[nmi for nmi, _ in row.landmarks.values()] for row in rows], dtype=float)
    order = np.argsort(-values.mean(axis=0))
    names = [f"{number}. {name}" for number, name in enumerate(rows[0].landmarks, 1)]
    figure, (axes,) = _by_row([names[i] for i in order])
    figure.set_figwidth(9)
    for stratum in scores.strata:
        chosen = values[[row.stratum == stratum for row in rows]][:, order]
        places = np.broadcast_to(range(len(order)), chosen.shape)
        axes.scatter(chosen, places, 14, label=stratum, alpha=0.8)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    axes.set_xlabel("local NMI")
    return figure


def error_against(scores: Scores, score: str, label: str) -> Figure | None:
    if not (methods := scores.having("error_um")):
        return None
    figure = Figure((10, 6), layout="constrained")
    axes, middle = figure.subplots(), median if score == "seconds" else fmean
    methods.sort(key=lambda method: scores.values(method, "error_um").mean())
    for number, method in enumerate(methods, 1):
        x, y = middle(list(scores.values(method, score))), scores.values(method, "error_um").mean()
        axes.scatter(x, y, color=_colour(method), label=f"{number}. {display_name(method)}")
        axes.annotate(str(number), (x, y), (4, 3), textcoords="offset points", fontsize=8)
    if score == "seconds":
        axes.set_xscale("symlog", linthresh=1)
    axes.set(xlabel=label, ylabel="mean true error, µm", ylim=(0, None))
    legend = figure.legend(loc="outside right upper", fontsize=8, title="By true error")
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.grid(alpha=0.3)
    return figure
