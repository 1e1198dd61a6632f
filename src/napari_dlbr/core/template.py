"""The fixed image that stacks are registered to."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_dlbr.core.regions import Regions
from napari_dlbr.core.volume import Volume

PAPER_RADII = (61.9, 34.5, 35.4)
"""The paper's ellipsoid of 20, 40 and 40 voxels on its featured grid, in µm (z, y, x)."""

LandmarkKind = Literal["approximate, model-labelled", "automatic", "stand-in", "supplied"]


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Named points in the template, (n, 3), and the radii of the ellipsoids around them.

    `kind` says where they came from, and is shown wherever they are.
    """

    names: tuple[str, ...]
    points: np.ndarray
    regions: tuple[str, ...]
    kind: LandmarkKind = "supplied"
    radii: tuple[float, ...] = PAPER_RADII


@dataclass(frozen=True, eq=False)
class Template:
    """A one-channel volume with its landmarks.

    `mask`, where there is one, outlines the tissue and may lie on a grid of its own.
    `checksum` is the SHA-256 of the voxels, the mask and their geometry. It does not depend on
    the landmarks or the regions, which may be corrected without making results stale.
    `divisions` are a handful of coarse regions, such as the thorax, that fill the whole grid.
    """

    volume: Volume
    mask: Volume | None
    landmarks: Landmarks
    checksum: str
    regions: Regions | None = None
    divisions: Regions | None = None

    @property
    def name(self) -> str:
        return self.volume.name
