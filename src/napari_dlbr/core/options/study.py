"""The options of synthesis, training and studies."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from napari_dlbr.core.methods import MethodName, NetworkName, Prealignment
from napari_dlbr.core.options.base import Shape, VoxelSize
from napari_dlbr.core.options.fitting import GridOptions
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.core.options.settings import StackOptions

Damage = Literal["torn", "cut-off", "dim", "bent", "wrong-channel", "no-brain"]
Part = Literal["lobes", "lobe", "thorax", "cord"]
Stain = Literal["neuropil", "membranes", "nuclei"]

# The paper does not give its optimiser, so these are VoxelMorph's.
_PAPER_SETTINGS: dict[str, object] = {
    "optimiser": "adam",
    "learning_rate": 1e-4,
    "schedule": "constant",
    "self_taught": False,
}


def _split(value: object) -> object:
    return value.replace(",", " ").casefold().split() if isinstance(value, str) else value


class SynthOptions(TemplateOptions, frozen=True):
    """Which specimens to make."""

    count: int = Field(
        default=3, ge=1, le=100_000, description="How many specimens, over all tiers."
    )
    tier: Literal["good", "medium", "poor"] | None = Field(
        default=None, description="One quality. Without it, the three in turn."
    )
    seed: int = Field(default=0, ge=0, description="The first specimen's seed; the rest count up.")
    channels: int = Field(
        default=1, ge=1, le=3, description="The reference, a reporter, and nuclei."
    )
    voxel_size: VoxelSize | None = Field(
        default=None, description="In µm. Without it, 2.2 × 0.914 × 0.914 for a brain 500 µm long."
    )
    upright: bool = Field(
        default=False, description="Mount every brain nearly as the template lies."
    )
    damage: Damage | None = Field(default=None, description="Spoil every specimen in this way.")
    lifelike: bool = Field(
        default=False,
        description="Make single animals: optic lobes that swing, dim cords, tracts and nerves.",
    )
    part: Part | None = Field(default=None, description="Scan only this part of each specimen.")
    dissected: bool = Field(
        default=False,
        description="Cut the rest away from `part`, in place of leaving it unscanned.",
    )
    attached: bool = Field(default=False, description="Leave eye discs and the ring gland on.")
    size: float = Field(
        default=1.0, ge=0.2, le=2, description="Each specimen's size, as a share of the template's."
    )
    stain: Stain = Field(default="neuropil", description="What the first channel shows.")


class DataOptions(StackOptions, frozen=True):
    """How a set of stacks is read and kept."""

    cache: Path | None = Field(
        default=None, description="A folder for pre-aligned stacks. Without it, OUT/cache."
    )
    count: int = Field(
        default=30, ge=2, le=100_000, description="How many specimens, if DATA is `synthetic`."
    )


class Recipe(GridOptions, frozen=True):
    """How to train a network. The defaults suit an hour on a CPU."""

    network: NetworkName = Field(
        default="dlbr", description="default is the default method's, and has a grid of its own."
    )
    steps: int = Field(default=2000, ge=1, description="How many steps to take in all.")
    start_from: str | None = Field(
        default=None, description="To fine-tune: `shipped`, or a file of weights."
    )
    prealign: Prealignment = Field(
        default="pose", description="Our pose search, or the paper's affine for upright brains."
    )
    paper_settings: bool = Field(
        default=False,
        strict=True,
        description="Train as we take the paper to have done: on the whole grid, by Adam at a "
        "constant 0.0001, and not self-taught. That takes some 100,000 steps.",
    )
    crop: Shape | None = Field(
        default=None,
        description="Train on random parts of this size. Without it, 32 × 96 × 64; or all of a "
        "grid that you name.",
    )
    similarity: Literal["mse", "lncc", "none"] = Field(
        default="mse", description="The loss on the moved image: squared error or correlation."
    )
    diffusion: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="The weight of the smoothness loss. Without it, 1 with lncc and else 0.01.",
    )
    supervision: float = Field(
        default=1.0,
        ge=0,
        allow_inf_nan=False,
        description="The weight of the error against the true map, where there is one.",
    )
    self_taught: bool = Field(
        default=True,
        description="Where no true map is known, take the default method's refined map for it.",
    )
    integration: Literal["published", "on", "off"] = Field(
        default="published", description="Whether the output is a velocity, which is integrated."
    )
    optimiser: Literal["adam", "muon"] = Field(
        default="muon", description="muon gets much further than adam in a few thousand steps."
    )
    learning_rate: float = Field(default=1e-3, gt=0, le=1, description="The highest learning rate.")
    schedule: Literal["constant", "polynomial", "ramp"] = Field(
        default="ramp", description="Of the rate. ramp warms up, holds, and falls to zero."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        default="auto", description="Of convolutions. auto takes bfloat16 where it is native."
    )
    augment: bool = Field(default=True, description="Shift, deform and relight the examples.")
    sketch_steps: int = Field(
        default=0,
        ge=0,
        description="How many of the first steps train only the coarse levels of dlbr or default.",
    )
    validate_every: int = Field(default=100, ge=1, description="Steps between validations.")
    seed: int = Field(default=0, ge=0, description="Seeds the weights, the split and the examples.")

    @model_validator(mode="before")
    @classmethod
    def _with_paper_settings(cls, values: dict[str, object]) -> dict[str, object]:
        return _PAPER_SETTINGS | values if values.get("paper_settings") is True else values

    @property
    def smoothness(self) -> float:
        if self.diffusion is not None:
            return self.diffusion
        return 1.0 if self.similarity == "lncc" else 0.01


class Study(GridOptions, DataOptions, frozen=True):
    """Which methods to compare, and how."""

    methods: Annotated[tuple[MethodName, ...] | None, BeforeValidator(_split)] = Field(
        default=None,
        min_length=1,
        description="With commas between. Without it, all that are installed and have weights.",
    )
    weights: Path | None = Field(
        default=None, description="A file of weights, or a folder that holds training runs."
    )
    prealign: Prealignment = Field(
        default="pose",
        description="Where all methods but the default start: our pose search, or the paper's "
        "affine, which needs upright brains.",
    )
    template_labels: Path | None = Field(
        default=None, description="For Dice. Without it, labels.* in the template's folder."
    )
    time_limit: float = Field(
        default=3600, gt=0, le=1e6, description="Seconds after which a case counts as failed."
    )
