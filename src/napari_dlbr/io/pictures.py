"""The overlay by which a fit is checked: true to scale, and quick to draw."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume

_GAP = 8
_LINE = 22
_GAMMA = 0.8


def overlay(
    template: Volume, moved: Volume, caption: Sequence[str], size: int = 720
) -> Image.Image:
    """The template in magenta and a moved channel in green, from above and from the side.

    Each colour has one scale for both views, which the last line of the caption gives.
    """
    pixel = float(template.grid.extent[1:].max()) / size
    fixed, moving = (
        [np.nan_to_num(np.fmax.reduce(v.data[0], axis=axis), posinf=0, neginf=0) for axis in (0, 2)]
        for v in (template, moved)
    )
    fixed_span = _span(fixed[0])
    # The detector's offset shows beside the template's tissue, if the scan reached there.
    shades = Image.fromarray(_shades(fixed[0], fixed_span)).resize(moving[0].shape[::-1])
    beside = moving[0][(np.asarray(shades) == 0) & (moving[0] != 0)]
    span = _span(moving[0], np.median(beside) if beside.size > moving[0].size / 10 else None)
    panels = []
    for axis, below, above in zip((0, 2), fixed, moving, strict=True):
        magenta = _to_scale(_shades(below, fixed_span), template.grid, axis, pixel)
        green = _to_scale(_shades(above, span), moved.grid, axis, pixel)
        panels.append(Image.merge("RGB", (magenta, green.resize(magenta.size), magenta)))
    scales = "green {:.4g} to {:.4g}, magenta {:.4g} to {:.4g}".format(*span, *fixed_span)
    return _sheet(panels, pixel, [*caption, f"scales: {scales}, gamma {_GAMMA}"])


def scale_bar_length(width: float) -> tuple[float, str]:
    """A round length for a picture of this width in µm, and its label."""
    length = max(n * 10 ** np.floor(np.log10(width / 4 / n)) for n in (1, 2, 5))
    return length, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def _span(values: np.ndarray, offset: float | None = None) -> tuple[float, float]:
    lit = values[values != 0].astype(np.float32)
    low, high = np.percentile(lit, (1, 99.5)) if lit.size else (0, 1)
    low = low if low < 0.4 * high else 0  # a stain with no background is not to be cut into
    return float(low if offset is None or offset >= high else offset), float(high)


def _shades(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    shares = np.clip((values.astype(np.float32) - span[0]) / max(span[1] - span[0], 1e-12), 0, 1)
    return np.asarray(255 * shares**_GAMMA).astype(np.uint8)


def _to_scale(values: np.ndarray, grid: Grid, axis: int, pixel: float) -> Image.Image:
    """A projection along `axis` with square pixels. y always runs down the page."""
    width = grid.extent[2 if axis == 0 else 0]
    image = Image.fromarray(values if axis == 0 else values.T)
    size = max(1, round(width / pixel)), max(1, round(grid.extent[1] / pixel))
    return image.resize(size, Image.Resampling.BILINEAR)


def _sheet(panels: list[Image.Image], pixel: float, caption: Sequence[str]) -> Image.Image:
    height = panels[0].height
    width = max(sum(panel.width + _GAP for panel in panels) - _GAP, 480)
    sheet = Image.new("RGB", (width, height + _LINE * len(caption) + _GAP))
    left = 0
    for panel in panels:
        sheet.paste(panel, (left, 0))
        left += panel.width + _GAP
    draw = ImageDraw.Draw(sheet)
    length, label = scale_bar_length(panels[0].width * pixel)
    draw.rectangle((12, height - 18, 12 + round(length / pixel) - 1, height - 13), fill="white")
    # The built-in font has no micro sign.
    _write(draw, (12, height - 18 - _LINE), label.replace("µ", "u"))
    for number, line in enumerate(caption):
        _write(draw, (12, height + _LINE * number), line)
    return sheet


def _write(draw: ImageDraw.ImageDraw, at: tuple[int, int], text: str) -> None:
    draw.text(at, text.replace("\n", " "), fill="white", font=ImageFont.load_default(15))
