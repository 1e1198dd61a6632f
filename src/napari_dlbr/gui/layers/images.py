"""Image layers, and the contrast that they start with."""

from collections.abc import Collection, Iterator
from itertools import cycle
from typing import Any

import numpy as np

import napari_dlbr as api
from napari_dlbr.gui.geometry import placement

type LayerData = tuple[Any, dict[str, Any], str]
type Limits = tuple[float, float]

_COLOURS = ("cyan", "yellow", "bop orange", "bop blue", "red", "gray")
_SAMPLED_SLICES, _SAMPLES_PER_SLICE = 5, 30_000


def image_layer(data: np.ndarray, grid: api.Grid, name: str, **style: Any) -> LayerData:
    """A (z, y, x) array, which may be lazy, in its place and with a contrast that shows it."""
    if "contrast_limits" not in style:
        values = _sample(data)[0]
        style["contrast_limits"] = _limits(values, float(np.percentile(values, 20)))
    usual = {"name": name, "blending": "additive", "rgb": False, "interpolation2d": "linear"}
    return data, usual | placement(grid) | style, "image"


def stack_layers(volume: api.Volume, name: str, metadata: dict[str, Any]) -> list[LayerData]:
    """One layer for each channel. `metadata["stack"]` lets the dock put them together again."""
    colours = channel_colours() if len(volume.data) > 1 else iter(["gray"])
    layers = []
    for number, (data, channel) in enumerate(zip(volume.data, volume.channels, strict=True)):
        own = {"stack": name, "channel": channel, "key": number, "as_read": id(data)}
        style = {"colormap": next(colours), "metadata": metadata | own}
        layers.append(image_layer(data, volume.grid, f"{name}: {channel}", **style))
    return layers


def channel_colours(taken: Collection[str] = ()) -> Iterator[str]:
    """Colours other than the overlay's green and magenta. Those that are `taken` come last."""
    return cycle(sorted(_COLOURS, key=lambda colour: colour in taken))


def matched_limits(moved: api.Volume, reference: int, template: api.Volume) -> list[Limits]:
    """Contrast limits for each channel of a stack in template space.

    Each channel starts at its level around the brain, which removes a detector's offset. The
    reference gets the template's mean brightness, so that green and magenta add up to white.
    """
    samples, indices = _sample(moved.data)
    nearest = template.grid.to_index(moved.grid.to_world(indices)).round().astype(int)
    fixed = template.data[0][*nearest.clip(0, np.subtract(template.grid.shape, 1)).T]
    fixed_low, fixed_high = image_layer(template.data[0], template.grid, "")[1]["contrast_limits"]
    # Where the scan did not reach, every channel is 0.
    scanned, tissue = samples[reference] != 0, fixed > fixed.mean()
    around = scanned & ~tissue
    has_offset = around.sum() > 0.5 * (scanned & tissue).sum()
    lows = [float(np.median(values[around])) if has_offset else 0.0 for values in samples]
    limits = [_limits(values, low) for values, low in zip(samples, lows, strict=True)]
    if (both := scanned & tissue).any():
        low = lows[reference]
        gain = (samples[reference][both].mean() - low) / (fixed[both].mean() - fixed_low)
        if gain > 0:
            limits[reference] = low, low + float(gain) * (fixed_high - fixed_low)
    return limits


def _sample(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values, (..., n), from a few slices of an (..., z, y, x) array, and their (n, 3) indices."""
    depth, height, width = data.shape[-3:]
    slices = np.unique(np.linspace(0, depth, _SAMPLED_SLICES + 2)[1:-1].astype(int))
    step = max(1, round((height * width / _SAMPLES_PER_SLICE) ** 0.5))
    planes = [np.asarray(data[..., z, ::step, ::step], np.float32) for z in slices]
    values = np.stack(planes, axis=-3).reshape(*data.shape[:-3], -1)
    lattice = np.meshgrid(slices, range(0, height, step), range(0, width, step), indexing="ij")
    return np.nan_to_num(values, posinf=0, neginf=0), np.reshape(lattice, (3, -1)).T


def _limits(values: np.ndarray, low: float) -> Limits:
    high = float(np.percentile(values[values >= min(values.mean(), values.max())], 99.95))
    return low, high if high > low else low + 1
