"""The networks by name."""

import torch

from napari_dlbr.core.methods import NetworkName
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks.base import Network
from napari_dlbr.networks.dlbr import DlbrNetwork
from napari_dlbr.networks.fourier_net import FourierNet
from napari_dlbr.networks.lapirn import LapIrn
from napari_dlbr.networks.lh_morph_stand_in import LhMorphStandIn
from napari_dlbr.networks.mambamorph import MambaMorph
from napari_dlbr.networks.pyramid import PyramidNetwork
from napari_dlbr.networks.rdp import Rdp
from napari_dlbr.networks.transmorph import TransMorph
from napari_dlbr.networks.vit_v_net import VitVNet
from napari_dlbr.networks.voxelmorph import VoxelMorph

NETWORKS: dict[NetworkName, type[Network]] = {
    "dlbr": DlbrNetwork,
    "voxelmorph": VoxelMorph,
    "mambamorph": MambaMorph,
    "vit-v-net": VitVNet,
    "transmorph": TransMorph,
    "fourier-net": FourierNet,
    "lapirn": LapIrn,
    "rdp": Rdp,
    "lh-morph-stand-in": LhMorphStandIn,
    "default": PyramidNetwork,
}


def build_network(recipe: Recipe) -> Network:
    """Untrained, from the recipe's seed. Channels last is what convolutions are quickest on."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = NETWORKS[recipe.network](recipe.shape)
    if recipe.integration != "published":
        network.integrates = recipe.integration == "on"
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
