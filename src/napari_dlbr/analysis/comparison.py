"""What a comparison of groups has found."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_dlbr.analysis.cohort import Cohort
from napari_dlbr.analysis.statistics import ALPHA, Permutations, Ratios
from napari_dlbr.core.options.analysis import CompareOptions
from napari_dlbr.core.regions import Region, Regions
from napari_dlbr.core.volume import Volume

type Quantity = Literal["intensity", "volume"]
QUANTITIES: tuple[Quantity, ...] = ("intensity", "volume")


@dataclass(frozen=True, eq=False)
class Tests(Ratios):
    """One quantity in each region. NaN marks a region that too few brains show."""

    p_adjusted: np.ndarray


@dataclass(frozen=True, eq=False)
class Contrast:
    """A group against the control.

    `difference` is that of the smoothed means, and `significant` marks its voxels that pass:
    with 1 where the group is brighter, and with 2 where it is dimmer.
    """

    group: str
    tests: dict[Quantity, Tests]
    whole_ratios: np.ndarray
    """The ratios of intensity with each region's rim included."""
    difference: Volume
    significant: Volume
    voxels_tested: int
    permutations: Permutations


@dataclass(frozen=True)
class Finding:
    """A region that differs. `index` is its place in the comparison's painted regions."""

    group: str
    quantity: Quantity
    index: int
    region: Region
    ratio: float
    low: float
    high: float
    p_adjusted: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """`values` holds (brain, painted region) arrays, with the brains in the cohort's order.

    `normalised_to` is "" where nothing was divided by. An intensity below `floor` was tested as
    `floor`. `means` has the control first. `margin` and `step` are in µm.
    """

    cohort: Cohort
    options: CompareOptions
    regions: Regions
    channel: str
    control: str
    normalised_to: str
    values: dict[Quantity, np.ndarray]
    floor: float
    contrasts: list[Contrast]
    means: dict[str, Volume]
    template: Volume
    margin: float
    step: float
    raw: bool
    warnings: list[str]

    @property
    def findings(self) -> list[Finding]:
        """The regions that differ: intensities before volumes, and the largest change first."""
        found = [
            Finding(
                contrast.group,
                quantity,
                index,
                self.regions.painted[index],
                *(float(a[index]) for a in (tests.ratio, tests.low, tests.high, tests.p_adjusted)),
            )
            for contrast in self.contrasts
            for quantity, tests in contrast.tests.items()
            for index in np.flatnonzero(tests.p_adjusted < ALPHA).tolist()
        ]
        return sorted(found, key=lambda f: (f.quantity, -abs(np.log(f.ratio))))

    @property
    def ranked(self) -> list[int]:
        """The indices of all regions: the findings, and then the rest by their p-values."""
        tests = [contrast.tests["intensity"] for contrast in self.contrasts]
        p, adjusted = np.fmin.reduce([(each.p, each.p_adjusted) for each in tests])
        rest = np.lexsort((p, adjusted)).tolist()
        return list(dict.fromkeys([*(finding.index for finding in self.findings), *rest]))

    @property
    def members(self) -> dict[str, list[int]]:
        """The rows of `values` that belong to each group, with the control first."""
        brains = self.cohort.brains
        return {name: [i for i, b in enumerate(brains) if b.group == name] for name in self.means}

    def place_of(self, index: int) -> np.ndarray:
        """The point of a painted region that lies nearest to its centre."""
        labels = self.regions.labels
        voxels = np.argwhere(labels.data[0] == self.regions.painted[index].number)
        points = labels.grid.to_world(voxels)
        return np.asarray(points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()])

    def unit(self, quantity: Quantity) -> str:
        """What a quantity's values are, as for an axis."""
        if quantity == "volume":
            return "Volume (µm³)"
        if self.normalised_to:
            return f"{self.channel} / {self.normalised_to}"
        above = " above background" if self.options.subtract_background else ""
        return f"{self.channel} (grey value{above})"
