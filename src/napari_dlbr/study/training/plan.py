"""What a run will need, worked out before it starts."""

from dataclasses import dataclass
from math import prod

import psutil
import torch

from napari_dlbr.backend.devices import DEVICES
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import GRIDS, METHODS, format_shape
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks.base import Network
from napari_dlbr.networks.registry import network_class

_BESIDE_THE_STEP = 0.8
"""Gigabytes that a run was measured to hold beside its step, whatever the network."""
_IN_PIECES = 0.075
"""Gigabytes for each megavoxel that stay whole when the rest goes in pieces."""
_DEFAULT_GRID = (32, 72, 56)
"""About what the default method's grid holds, for any template."""


@dataclass(frozen=True)
class Plan:
    """`seconds` is for all the steps, without pre-alignment and validation."""

    gigabytes: float
    free_gigabytes: float
    seconds: float


def piece_voxels(voxels: int, device: torch.device, network: type[Network]) -> int | None:
    """Pieces cost a second forward pass, so a step that is small anyway goes whole."""
    size = DEVICES[device.type].network_voxels
    return size if network.works_in_pieces and voxels > 2 * size else None


def step_shape(recipe: Recipe) -> tuple[int, ...]:
    shape = _DEFAULT_GRID if recipe.network == "default" else recipe.shape
    return tuple(map(min, shape, recipe.crop or shape))


def gigabytes_for(recipe: Recipe, device: torch.device) -> float:
    network, (base, slope) = network_class(recipe.network), METHODS[recipe.network].training_gb
    voxels = prod(n + -n % network.multiple for n in step_shape(recipe))
    piece = piece_voxels(voxels, device, network)
    step = slope * voxels if piece is None else 2 * slope * piece + _IN_PIECES * voxels
    # The template and two examples are whole, also when a step sees only a crop.
    whole = 0.012 * prod(recipe.shape) * (recipe.crop is not None)
    return _BESIDE_THE_STEP + base + (step + whole) / 1e6


def free_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] / 1e9
    return psutil.virtual_memory().available / 1e9


def check_memory(recipe: Recipe, device: torch.device, sharers: int = 1) -> None:
    """Refuse a run that cannot fit, and name a grid that would."""
    needed, free = gigabytes_for(recipe, device), free_gigabytes(device) / sharers
    if needed <= free:
        return
    smaller = [*reversed(GRIDS.values()), (32, 128, 64), (32, 64, 32)]
    trials = (recipe.model_copy(update={"grid": shape}) for shape in smaller)
    fits = next((trial.shape for trial in trials if gigabytes_for(trial, device) <= free), None)
    remedy = "Use `grid={} {} {}`, or a `crop`.".format(*fits) if fits else "Close other programs."
    shape = format_shape(step_shape(recipe))
    raise UsageError(
        f"Training {recipe.network} on {shape} needs about {needed:.1f} GB, and {free:.1f} GB "
        f"are free on the {device.type}. {remedy}"
    )
