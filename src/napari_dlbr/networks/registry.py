"""Build a network by name."""

import torch

from napari_dlbr.core.methods import METHODS, load
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks.base import Network


def network_class(name: str) -> type[Network]:
    return load(METHODS[name].implementation)


def build_network(recipe: Recipe) -> Network:
    """Untrained, from the recipe's seed. Channels last is what convolutions are quickest on."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = network_class(recipe.network)(recipe.shape)
    if recipe.integration != "published":
        network.integrates = recipe.integration == "on"
    return network.to(memory_format=torch.channels_last_3d)
