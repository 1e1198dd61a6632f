"""What a study records."""

import hashlib
import json
from typing import Literal

from pydantic import Field

from napari_dlbr.core.report import Record

FORMAT_VERSION = 1


class Row(Record, frozen=True):
    """One method on one stack. A case that failed has a `message` and no scores."""

    case: str
    stratum: str
    method: str
    status: Literal["done", "failed"] = "done"
    local_nmi: float | None = None
    seconds: float | None = None
    error_um: float | None = None
    dice: float | None = None
    folded_share: float | None = None
    local_nmi_weighted: float | None = None
    local_mse: float | None = None
    local_mse_weighted: float | None = None
    global_nmi: float | None = None
    ncc: float | None = None
    prealign_seconds: float | None = None
    peak_gb: float | None = None
    gpu_gb: float | None = None
    grid: str = ""
    stack: str = ""
    """The raw stack's voxels and their size."""
    trained_on: bool = False
    """Whether the stack shaped the method's weights, so that its scores flatter them."""
    message: str = ""
    versions: str = ""
    """Of the packages that made this row. A resumed study may hold rows of several."""
    prealigned: bool | None = None
    """Whether the pre-alignment that the method started from had found the brain."""
    landmarks: dict[str, tuple[float | None, float | None]] = Field(default_factory=dict)
    """Local NMI and MSE by name."""

    @property
    def failed(self) -> bool:
        return self.status == "failed"


class StoredRow(Record, frozen=True):
    """`fingerprint` changes with everything that decides the row."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    row: Row


class Footprint(Record, frozen=True):
    """The peak memory of a training step, or else why it could not be taken."""

    network: str
    shape: tuple[int, ...]
    device: str
    peak_gb: float | None = None
    message: str = ""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
