"""What `report.json` holds."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from napari_dlbr.core.options.output import OutputFormat

FORMAT_VERSION = 2
WHOLE = "whole brain"
"""The region of a flag that concerns no part in particular."""

Status = Literal["ok", "review", "failed"]
FlagKind = Literal[
    "no-brain", "stain", "channel", "pose", "second-brain", "mirror", "size", "depth", "fit",
    "missing", "outside", "stretch",
]  # fmt: skip
STAGES = ("read", "prealign", "deform", "resample", "assess", "write")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Record(BaseModel, frozen=True, defer_build=True):
    pass


class Flag(Record, frozen=True):
    region: str
    message: str
    kind: FlagKind


class Metrics(Record, frozen=True):
    """The local scores are means over the valid landmarks: plain, or weighted by voxels."""

    local_nmi: float
    local_nmi_weighted: float
    local_mse: float
    local_mse_weighted: float
    global_nmi: float
    ncc: float
    folded_share: float


class LandmarkScore(Record, frozen=True):
    """The scores are None where the landmark was not imaged, or lies far outside the template."""

    name: str
    region: str
    x: float
    y: float
    z: float
    local_nmi: float | None
    local_mse: float | None


class RegionScore(Record, frozen=True):
    """The evidence behind a region's flags."""

    name: str
    error_um: float | None = None
    """How far off the map may be here, on average. None in results of version 0.1."""
    agreement: float
    """The mean local correlation with the template, over the tissue that is there."""
    outside_share: float
    missing_share: float
    folded_share: float
    stretch: float
    """The factor by which volume grows or shrinks, past the affine, in the most extreme 2%."""


class Source(Record, frozen=True):
    """Which stack a result is of. A stack that came from memory has no path."""

    name: str
    path: str | None = None
    series: int | None = None
    time_point: int | None = None
    sha256: str
    group: str = ""
    """The subfolder that the raw stack lay in."""

    @property
    def identity(self) -> tuple[str, int, int]:
        """What tells one brain from another, whatever its file is called and wherever it lies."""
        return self.sha256, self.series or 1, self.time_point or 1


class Edit(Record, frozen=True):
    """A repair. Points are (x, y, z) in µm, and `misses_um` is what each pair is left with."""

    time: str
    template_points: list[list[float]]
    specimen_points: list[list[float]]
    misses_um: list[float]


class Provenance(Record, frozen=True):
    input: Source
    template: str
    template_sha256: str
    own_regions: bool = False
    """Whether the template brought regions of its own, so that the shipped ones do not apply."""
    weights_sha256: str | None
    mask_sha256: str | None = None
    fingerprint: str
    """Names the fit that this result comes from. Repairs and other outputs of that fit share it."""
    versions: dict[str, str]
    device: str
    seed: int | None
    """Of the paper's sampling. The default method draws no random numbers."""
    mirrored: bool
    """Whether the map mirrors, which only `reversed_slices` makes it do."""
    stored_mirrored: bool
    """Whether the file itself declares a left-handed stack, as by a negative z step."""
    slice_direction: str = ""
    """Which way the slices were taken to run, and why."""
    time: str
    notes: list[str] = []
    edits: list[Edit] = []

    @property
    def backwards(self) -> bool:
        """Whether the slices were taken to run backwards, by the file's word or by the user's."""
        return self.mirrored != self.stored_mirrored


class Review(Record, frozen=True):
    decision: Literal["accepted", "rejected"]
    reason: str
    time: str
    map_changed: bool = False
    """Whether the map has since moved far from the one that was looked at."""


class Report(Record, frozen=True):
    """A result's status, flags and scores, a person's decision, and what it was made from."""

    format_version: int = FORMAT_VERSION
    status: Status
    flags: list[Flag]
    metrics: Metrics
    agreement: float
    """The mean local correlation with the template, at a coarse level, where there is tissue."""
    error_um: float | None = None
    """How far off the map may be in its worst region. None in results of version 0.1."""
    covers: str = ""
    """A sentence on what a partial scan shows, and nothing for a whole one."""
    landmarks: Annotated[list[LandmarkScore], Field(min_length=1)]
    landmark_kind: str
    landmark_radii_um_zyx: Annotated[list[float], Field(min_length=3, max_length=3)]
    regions: Annotated[list[RegionScore], Field(min_length=1)]
    """Those of which the scan shows a tenth or more."""
    channel: int
    """The reference stain, counted from 1."""
    channels: list[str]
    seconds: dict[str, float]
    settings: dict[str, Any]
    provenance: Provenance
    review: Review | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= self.channel <= len(self.channels):
            raise ValueError("its reference is none of its channels")
        # It becomes part of a file's name.
        if self.settings.get("output_format") not in get_args(OutputFormat):
            raise ValueError("it names no known output format")
        return self

    @property
    def message(self) -> str:
        return " ".join([*(flag.message for flag in self.flags), self.covers]).strip()

    @property
    def usable(self) -> bool:
        """Whether the brain counts in an average. A person's decision outranks the status.

        An acceptance does not vouch for a map other than the one that she saw.
        """
        if self.review is not None and self.review.decision == "rejected":
            return False
        return self.status == "ok" or (self.review is not None and not self.review.map_changed)
