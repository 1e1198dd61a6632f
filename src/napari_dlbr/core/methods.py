"""The names of the methods, and of the paper's grids."""

from collections.abc import Sequence
from typing import Literal, get_args

NetworkName = Literal[
    "default",
    "dlbr",
    "voxelmorph",
    "mambamorph",
    "vit-v-net",
    "transmorph",
    "fourier-net",
    "lapirn",
    "rdp",
    "lh-morph-stand-in",
]
PaperBaseline = Literal[
    "identity",
    "sitk-rigid",
    "sitk-affine",
    "sitk-bspline",
    "demons",
    "elastix-rigid",
    "elastix-affine",
    "elastix-bspline",
    "elastix-cascade",
    "niftyreg-f3d",
    "ants-syn",
]
Peer = Literal["ants-syn-tuned", "elastix-larvalign", "fireants"]
Method = Literal[NetworkName, PaperBaseline, Peer]
Prealignment = Literal["paper", "pose"]

METHODS: tuple[Method, ...] = get_args(Method)
NETWORK_NAMES: tuple[NetworkName, ...] = get_args(NetworkName)
PAPER_BASELINES: tuple[PaperBaseline, ...] = get_args(PaperBaseline)
SHIPPED = ("default", "dlbr")
"""The networks whose weights come with the package."""

PAPER_GRID = (64, 768, 512)
PAPER_SEED = 1
GRIDS = {"coarse": (64, 256, 128), "medium": (64, 512, 256), "fine": PAPER_GRID}


def display_name(method: str) -> str:
    return method.replace("lh-morph-stand-in", "LH-Morph (stand-in)")


def format_shape(sizes: Sequence[float]) -> str:
    return " × ".join(f"{size:g}" for size in sizes)
