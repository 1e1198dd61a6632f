"""The page of a comparison. It is one file that needs no other, and runs no script."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import cycle
from pathlib import Path
from urllib.parse import quote

from matplotlib.ticker import MaxNLocator
from PIL import Image

from napari_dlbr.analysis import wording
from napari_dlbr.analysis.comparison import QUANTITIES, Comparison, Quantity
from napari_dlbr.analysis.dots import COLOURS, dots_of, value_range
from napari_dlbr.core.errors import in_plain_words

PAGE_FILE, PANELS = "report.html", "panels"

_SHOWN_SIZE = 0.43
"""Screen pixels for each pixel of a panel."""
_PLOT_HEIGHT, _AXIS_WIDTH, _GROUP_WIDTH = 90, 46, 32
_TICKS = MaxNLocator(3, steps=[1, 2, 5, 10])
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; margin: 32px auto; width: min(1100px, 94%);
  color: #1a1a1a; background: white; overflow-wrap: anywhere }
h1 { font-size: 24px; line-height: 1.35 } h2 { font-size: 19px; margin: 36px 0 6px }
p { max-width: 52em } img { max-width: 100%; height: auto } figure { margin: 0 }
figcaption, small { font-size: 13px; color: #555 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 15px;
  margin-top: 12px }
td, th { padding: 3px 16px 3px 0; text-align: left; border-bottom: 1px solid #ddd }
.warning { background: #fff3d6; border-left: 4px solid #e69f00; padding: 8px 12px }
.row { display: flex; flex-wrap: wrap; gap: 14px 28px; align-items: flex-start }
.regions { display: flex; flex-wrap: wrap; gap: 8px }
.region { border: 1px solid #ddd; padding: 6px 8px; font-size: 12px; width: min-content }
.region.found { border: 2px solid #1a1a1a; padding: 5px 7px }
.region > div { display: flex; gap: 8px } .region b { font-size: 14px }
.region figcaption { font-size: 11px; line-height: 1.25 }
svg { font-size: 10px; display: block } svg path { fill: none; stroke: #1a1a1a }
svg .dots { stroke-width: 5; stroke-linecap: round; opacity: .8 }
.methods { border: 1px solid #ddd; padding: 12px 16px; user-select: all }
"""


def write_page(comparison: Comparison, folder: Path, names: Mapping[str, str]) -> None:
    """Write the page beside its panels. `names` gives each group's part of their file names."""
    head = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="generator" '
        f'content="napari-dlbr"><title>{escape(" against ".join(reversed(comparison.means)))}'
        f"</title><style>{_STYLE}</style>"
    )
    parts = [
        head,
        *_opening(comparison),
        *_pictures(comparison, folder, names),
        *_findings(comparison, folder),
        *_every_region(comparison),
        *_brains(comparison),
        '<h2 id="methods">Methods</h2>',
        f'<p class="methods">{escape(wording.methods_paragraph(comparison))}</p>',
    ]
    (folder / PAGE_FILE).write_text("\n".join(parts), "utf-8", "replace")


def _opening(comparison: Comparison) -> Iterator[str]:
    yield f"<h1>{escape(wording.finding_sentence(comparison))}</h1>"
    for warning in comparison.warnings:
        yield f'<p class="warning">{escape(in_plain_words(warning))}</p>'
    sizes = " and ".join(f"{len(rows)} of {name}" for name, rows in comparison.members.items())
    left_out = len(comparison.cohort.left_out)
    yield (
        f"<p>Brains compared: {escape(sizes)}; left out: {left_out or 'none'}. "
        f"{escape(wording.normalisation_sentence(comparison))}</p>"
        '<p><a href="#regions">Every region</a> · <a href="#left-out">Brains left out</a> · '
        '<a href="#methods">Methods</a> · <a href="regions.csv">regions.csv</a></p>'
    )


def _pictures(comparison: Comparison, folder: Path, names: Mapping[str, str]) -> Iterator[str]:
    yield (
        "<h2>Group means</h2><p>Maximum projections, and then the slice through the first region "
        "that is plotted below. In each figure, the groups share one linear intensity scale.</p>"
    )
    means = _panel(folder, "means", "Projections of each group's mean")
    section = _panel(folder, "section", "A slice of each group's mean")
    yield f'<div class="row">{means}{section}</div>'
    for contrast in comparison.contrasts:
        title, name = f"{contrast.group} against {comparison.control}", names[contrast.group]
        yield (
            f"<h2>{escape(title)}</h2><p>The merge is grey or white where the two means are "
            "equal. Beside it is their largest difference at any depth, after smoothing, with the "
            f"significant voxels outlined. {escape(wording.voxel_sentence(comparison, contrast))} "
            "Smoothing spreads a change a little beyond its source.</p>"
        )
        merge = _panel(folder, f"merge-{name}", f"Merge of {title}")
        difference = _panel(folder, f"difference-{name}", f"Difference of {title}")
        yield f'<div class="row">{merge}{difference}</div>'


def _findings(comparison: Comparison, folder: Path) -> Iterator[str]:
    rows = [
        (
            *(f.region.key, f.region.name, f.group, f.quantity, wording.ratio_text(f.ratio)),
            f"{wording.ratio_text(f.low)} to {wording.ratio_text(f.high)}",
            wording.p_value(f.p_adjusted).removeprefix("p ").removeprefix("= "),
        )
        for f in comparison.findings
    ]
    yield f"<h2>{'Regions that differ' if rows else 'No region differs significantly'}</h2>"
    if not rows and not comparison.options.plot:
        yield "<p>These came closest. That none passed does not show the groups to be equal.</p>"
    yield "<p>Each dot is a brain, and the line is its group's mean.</p>"
    yield _panel(folder, "dots", "Dot plots of regions")
    if rows:
        yield _table(("Region", "Name", "Group", "In", "Ratio", "95% interval", "Adjusted p"), rows)


def _every_region(comparison: Comparison) -> Iterator[str]:
    key = ", ".join(
        f'<span style="color:{colour}">●</span> {escape(name)}'
        for name, colour in zip(comparison.means, cycle(COLOURS))
    )
    units = [escape(comparison.unit(quantity)) for quantity in QUANTITIES]
    yield (
        f'<h2 id="regions">Every region</h2><p>{key}. Left: {units[0]}. Right: {units[1]}. '
        'Findings come first, in a heavy frame. <a href="dots.csv">dots.csv</a> holds the '
        'values.</p><div class="regions">'
    )
    found = {finding.index for finding in comparison.findings}
    for index in comparison.ranked:
        region = comparison.regions.painted[index]
        plots = "".join(_small_plot(comparison, quantity, index) for quantity in QUANTITIES)
        name = "" if region.name == region.key else escape(region.name)
        yield (
            f'<section class="region{" found" * (index in found)}"><b>{escape(region.key)}</b> '
            f"{name}<div>{plots}</div></section>"
        )
    yield "</div>"


def _small_plot(comparison: Comparison, quantity: Quantity, index: int) -> str:
    """A dot plot as a few lines of SVG. Hundreds of these would take matplotlib half a minute."""
    groups = dots_of(comparison, quantity, index)
    low, high = value_range(groups)

    def x(place: float) -> str:
        return f"{_AXIS_WIDTH + _GROUP_WIDTH * (place + 0.5):.1f}"

    def y(value: float) -> str:
        return f"{6 + (_PLOT_HEIGHT - 12) * (high - value) / (high - low):.1f}"

    marks = [f'<path d="M{_AXIS_WIDTH} {y(high)}V{y(low)}"/>']
    for tick in _TICKS.tick_values(low, high):
        if low <= tick <= high:
            marks.append(
                f'<path d="M{_AXIS_WIDTH} {y(tick)}h-3"/><text x="{_AXIS_WIDTH - 5}" y="{y(tick)}" '
                f'dy="3" text-anchor="end">{tick:g}</text>'
            )
    for place, (dots, colour) in enumerate(zip(groups, cycle(COLOURS))):
        if len(dots.rows):
            pairs = zip(dots.places.tolist(), dots.values.tolist(), strict=True)
            path = "".join(f"M{x(across)} {y(value)}h0" for across, value in pairs)
            marks.append(f'<path class="dots" style="stroke:{colour}" d="{path}"/>')
            marks.append(
                f'<path d="M{x(place - 0.35)} {y(dots.values.mean())}H{x(place + 0.35)}"/>'
            )
    lines = [wording.result_line(comparison, c, quantity, index) for c in comparison.contrasts]
    size = f'width="{_AXIS_WIDTH + _GROUP_WIDTH * len(groups) + 8}" height="{_PLOT_HEIGHT}"'
    return (
        f'<figure><svg {size} role="img" aria-label="{quantity}">{"".join(marks)}</svg>'
        f"<figcaption>{quantity} {'<br>'.join(map(escape, lines))}</figcaption></figure>"
    )


def _brains(comparison: Comparison) -> Iterator[str]:
    left_out = comparison.cohort.left_out
    yield '<h2 id="left-out">Brains left out</h2>'
    if not left_out:
        yield "<p>None.</p>"
        return
    rows = [(each.name, each.group, in_plain_words(each.reason)) for each in left_out]
    yield _table(("Brain", "Group", "Why"), rows)
    if any(each.undecided for each in left_out):
        yield "<p>To take in a flagged brain, accept or repair it, and compare again.</p>"


def _panel(folder: Path, name: str, description: str) -> str:
    file = folder / PANELS / f"{name}.png"
    with Image.open(file) as image:
        width = round(image.width * _SHOWN_SIZE)
    links = " · ".join(
        f'<a href="{PANELS}/{quote(name)}.{kind}">{kind.upper()}</a>' for kind in ("svg", "png")
    )
    return (
        f'<figure><img alt="{escape(description)}" width="{width}" src="data:image/png;base64,'
        f'{b64encode(file.read_bytes()).decode()}"><figcaption>{links}</figcaption></figure>'
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [("th", header), *(("td", row) for row in rows)]
    cells = ("".join(f"<{tag}>{escape(text)}</{tag}>" for text in row) for tag, row in lines)
    return f"<table><tr>{'<tr>'.join(cells)}</table>"
