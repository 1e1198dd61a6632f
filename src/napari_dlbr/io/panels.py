"""Panels for a journal: true to scale, on one linear intensity scale, with both scales shown."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from napari_dlbr.core.grid import Grid
from napari_dlbr.io.pictures import scale_bar_length

DOTS_PER_INCH = 300

_PANEL_INCHES = 2.9
_MOST_COLUMNS = 4
_TITLE_LETTERS = 30
_BAR_INCHES, _BAR_PITCH_INCHES = 0.08, 0.46
_MAGENTA, _GREEN = (LinearSegmentedColormap.from_list(c, ["black", c]) for c in ("magenta", "lime"))

type Span = tuple[float, float]


@contextmanager
def journal_style() -> Iterator[None]:
    """Small sans-serif type that stays editable in an SVG, and is never read as a formula."""
    style: Any = {
        "font.size": 8,
        "font.family": "sans-serif",
        "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
        "axes.titlesize": 9,
        "axes.linewidth": 0.6,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "svg.fonttype": "none",
        "svg.hashsalt": "napari-dlbr",
        "text.parse_math": False,
    }
    with mpl.rc_context(style):
        yield


@journal_style()
def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG or an SVG, as the name says."""
    figure.savefig(path, dpi=DOTS_PER_INCH, bbox_inches="tight", pad_inches=0.04, facecolor="white")


def shared_span(pictures: Sequence[np.ndarray]) -> Span:
    """From zero to a level that only the brightest specks of the brightest picture exceed."""
    lit = [each[np.isfinite(each) & (each > 0)] for each in pictures]
    top = max((float(np.percentile(each, 99.9)) for each in lit if each.size), default=1.0)
    return 0.0, float(f"{top:.3g}")


def printable(text: str) -> str:
    """A user's text without the control characters that an SVG may not hold."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


class Sheet:
    """Views from above in rows, all at one magnification, with colour bars below them.

    The layout is in inches, so that panels and bars keep their size however many there are.
    """

    def __init__(self, grids: Sequence[Grid], titles: Sequence[str]) -> None:
        self._field = np.max([grid.extent[1:] for grid in grids], axis=0)
        height, width = _PANEL_INCHES * self._field / self._field.max()
        columns = min(len(grids), _MOST_COLUMNS if len(grids) <= 16 else 2 * _MOST_COLUMNS)
        rows = -(-len(grids) // columns)
        titles = [fill(printable(title), _TITLE_LETTERS) for title in titles]
        heading = 0.1 + 0.15 * max(title.count("\n") + 1 for title in titles)
        self._size = columns * (width + 0.05), rows * (height + heading) + 2 * _BAR_PITCH_INCHES
        self.figure = Figure(self._size)
        self._grids, self._bars = grids, 0
        self._bar_width = min(self._size[0] - 0.25, 2.0)
        self.axes = []
        for number, title in enumerate(titles):
            row, column = divmod(number, columns)
            top = self._size[1] - row * (height + heading) - heading
            axes = self._add_axes(column * (width + 0.05), top - height, width, height)
            axes.set(xticks=[], yticks=[], facecolor="black", autoscale_on=False)
            axes.set(xlim=(0, self._field[1]), ylim=(self._field[0], 0))
            axes.set_title(title, pad=4)
            self.axes.append(axes)

    def extent(self, number: int) -> tuple[float, float, float, float]:
        height, width = self._grids[number].extent[1:]
        return 0, width, height, 0

    def show(
        self,
        number: int,
        picture: np.ndarray,
        span: Span = (0, 1),
        colours: str | Colormap = "gray",
        ink: str = "white",
    ) -> None:
        """Draw a (y, x) picture, or a (y, x, 3) one in colour, with a scale bar."""
        axes, (height, width) = self.axes[number], self._field
        extent, norm = self.extent(number), Normalize(*span)
        axes.imshow(picture, colours, norm, extent=extent, interpolation="bilinear")
        length, label = scale_bar_length(width)
        left, level = 0.05 * width, 0.965 * height
        axes.plot([left, left + length], [level] * 2, color=ink, lw=2, solid_capstyle="butt")
        axes.annotate(label, (left, level), (0, 3), textcoords="offset points", color=ink, size=7)

    def add_bar(self, span: Span, colours: str | Colormap, label: str) -> None:
        """A colour bar, below any that are there. There is room for two."""
        bottom = (2 - self._bars) * _BAR_PITCH_INCHES - 0.07 - _BAR_INCHES
        left = (self._size[0] - 0.05 - self._bar_width) / 2
        axes = self._add_axes(left, bottom, self._bar_width, _BAR_INCHES)
        mappable = ScalarMappable(Normalize(*span), colours)
        bar = self.figure.colorbar(mappable, axes, orientation="horizontal")
        ticks = [span[0], sum(span) / 2, span[1]]
        bar.set_ticks(ticks, labels=[f"{tick:.5g}".replace("-", "−") for tick in ticks], size=7)
        bar.set_label(printable(label), labelpad=1, size=7)
        self._bars += 1

    def _add_axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        across, up = self._size
        return self.figure.add_axes((left / across, bottom / up, width / across, height / up))


@journal_style()
def side_by_side(pictures: Mapping[str, np.ndarray], grid: Grid, span: Span, unit: str) -> Figure:
    """Grey pictures by their titles."""
    sheet = Sheet([grid] * len(pictures), list(pictures))
    for number, picture in enumerate(pictures.values()):
        sheet.show(number, picture, span)
    sheet.add_bar(span, "gray", unit)
    return sheet.figure


@journal_style()
def merge(
    pictures: Sequence[np.ndarray], grid: Grid, spans: Sequence[Span], labels: Sequence[str]
) -> Figure:
    """Two pictures in magenta and green, which add up to white."""
    sheet = Sheet([grid], ["Merge"])
    first, second = (shares(picture, span) for picture, span in zip(pictures, spans, strict=True))
    sheet.show(0, np.stack([first, second, first], axis=-1))
    for span, colours, label in zip(spans, (_MAGENTA, _GREEN), labels, strict=True):
        sheet.add_bar(span, colours, label)
    return sheet.figure


def shares(picture: np.ndarray, span: Span) -> np.ndarray:
    """Where a picture's values lie within a span, from 0 to 1."""
    return np.asarray(np.clip((np.nan_to_num(picture) - span[0]) / (span[1] - span[0]), 0, 1))
