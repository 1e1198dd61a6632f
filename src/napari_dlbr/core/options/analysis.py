"""Options for measuring and comparing registered brains."""

from pathlib import Path

from pydantic import Field

from napari_dlbr.core.options.base import Options

REFERENCE = "reference"
"""The value of `normalise_to` that stands for the reference stain."""


class GroupOptions(Options, frozen=True):
    groups: Path | None = Field(
        default=None,
        description="A sample sheet: a CSV with the columns file and group. "
        "Without it, a brain's group is the folder that its raw stack lay in.",
    )


class ChannelOptions(GroupOptions, frozen=True):
    channel: str | None = Field(
        default=None,
        description="By name, or by number from 1. "
        "Without it, the first channel that is not the reference stain.",
    )


class SignalOptions(ChannelOptions, frozen=True):
    subtract_background: bool = Field(
        default=True, description="Subtract the level that each stack has just outside the brain."
    )


class RegionOptions(GroupOptions, frozen=True):
    regions: Path | None = Field(
        default=None,
        description="A label image in template space, in place of the template's own regions.",
    )


class MeasureOptions(RegionOptions, frozen=True):
    """What to measure in each brain."""

    channel: str | None = Field(
        default=None, description="By name, or by number from 1. Without it, every channel."
    )
    normalise_to: str = Field(
        default=REFERENCE,
        description="What the column normalised is divided by: reference for the reference stain "
        "in the same region, or a control region for the same channel there.",
    )


class CompareOptions(RegionOptions, SignalOptions, frozen=True):
    """How to compare groups of brains."""

    control: str | None = Field(
        default=None,
        description="The group that the others are compared with. "
        "Without it, the first in the alphabet.",
    )
    normalise_to: str | None = Field(
        default=None,
        description="Divide by the reference stain in the same place (reference), or by a control "
        "region (its name). Without it, intensities are compared as they were scanned.",
    )
    join_sides: bool = Field(
        default=False, description="Take the left and right halves of a region as one."
    )
    margin: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="In µm: the rim of each region that is left out, because its neighbours "
        "spill into it. Without it, about 4 µm in a larval brain.",
    )
    smallest_change: float = Field(
        default=10,
        ge=0,
        le=1000,
        description="In percent. A smaller change is never reported as a finding.",
    )
    plot: str | None = Field(
        default=None,
        description="The regions for the panel of dot plots, with commas between. "
        "Without it, the findings.",
    )


class OverlapOptions(RegionOptions, SignalOptions, frozen=True):
    """How to overlap the expression patterns of two lines."""

    lines: str | None = Field(
        default=None,
        description="Two groups or results, with a comma between. Needed where there are more.",
    )
    first_threshold: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="The first line is expressed where it is brighter than this. "
        "Without it, Otsu's method chooses.",
    )
    second_threshold: float | None = Field(
        default=None, gt=0, allow_inf_nan=False, description="The same for the second line."
    )


class RankOptions(ChannelOptions, frozen=True):
    """How to rank brains by their likeness to a pattern."""
