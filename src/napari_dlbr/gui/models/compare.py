"""What the Compare dock knows and decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import napari_dlbr as api
from napari_dlbr.analysis import wording
from napari_dlbr.analysis.cohort import Brain, Cohort, select_cohort
from napari_dlbr.analysis.comparison import QUANTITIES, Comparison, Quantity
from napari_dlbr.analysis.dots import dots_of
from napari_dlbr.core.regions import Region
from napari_dlbr.gui.geometry import placement
from napari_dlbr.gui.layers import LayerData, image_layer
from napari_dlbr.io.table_writing import write_table

PART = "dlbr comparison"
"""In a layer's metadata: which part of a comparison it shows."""
REGION_COLUMNS = ("Region", "Ratio", "Adjusted p", "Volume", "Adjusted p")

_NEAR = 0.06
"""How near to a dot a click must be, as a share of the plot's size."""


@dataclass
class Study:
    """A batch, the groups that the user typed for its brains, and their latest comparison."""

    batch: Path
    cohort: Cohort
    typed: dict[Path, str] = field(default_factory=dict)
    comparison: Comparison | None = None

    @classmethod
    def of(cls, batch: Path, sheet: str = "") -> Study:
        return cls(batch, select_cohort(batch, sheet or None))

    def group_of(self, brain: Brain) -> str:
        return self.typed.get(brain.folder, brain.group)

    def regroup(self, row: int, name: str) -> None:
        """Put a brain in a group. An empty name gives it its own again."""
        brain = self.cohort.brains[row]
        self.typed[brain.folder] = " ".join(name.split()) or brain.group

    def tally(self) -> str:
        groups = [self.group_of(brain) for brain in self.cohort.brains]
        counts = ", ".join(f"{name} ({groups.count(name)})" for name in sorted(set(groups)))
        left_out = len(self.cohort.left_out)
        return f"Groups: {counts}." + f" Left out: {left_out}." * bool(left_out)

    def brain_rows(self) -> list[tuple[str, str]]:
        """Each brain that counts with its group, and then the others with the reason."""
        rows = [(brain.name, self.group_of(brain)) for brain in self.cohort.brains]
        return rows + [(each.name, f"left out, {each.reason}") for each in self.cohort.left_out]

    def compare(
        self, values: Mapping[str, Any], labels: api.Volume | None, progress: api.Progress
    ) -> Study:
        """A new study with its comparison. The batch is read anew, for what was reviewed since."""
        now = Study.of(self.batch, values.get("groups", ""))
        now.typed = dict(self.typed)
        with TemporaryDirectory() as folder:
            if any(now.group_of(brain) != brain.group for brain in now.cohort.brains):
                sheet = Path(folder, "groups.csv")
                rows = [(brain.folder, now.group_of(brain)) for brain in now.cohort.brains]
                write_table(sheet, ("file", "group"), rows)
                values = {**values, "groups": sheet}
            options = api.CompareOptions.checked(values)
            now.comparison = api.compare(
                self.batch, None, options, labels=labels, progress=progress
            )
        return now


def summary(comparison: Comparison) -> str:
    sentences = wording.finding_sentence(comparison), wording.normalisation_sentence(comparison)
    return " ".join([*sentences, *comparison.warnings])


def region_rows(comparison: Comparison) -> dict[int, tuple[str, ...]]:
    """The cells of each painted region by its index, the findings first.

    Of several groups, a cell shows the one whose p-value is least.
    """
    rows = {}
    for index in comparison.ranked:
        cells = [comparison.regions.painted[index].key]
        for quantity in QUANTITIES:
            tests = min(
                (contrast.tests[quantity] for contrast in comparison.contrasts),
                key=lambda each: np.nan_to_num(each.p[index], nan=2),
            )
            ratio, p = tests.ratio[index], tests.p_adjusted[index]
            cells += ["", ""] if np.isnan(ratio) else [f"×{ratio:.2f}", f"{p:.3f}"]
        rows[index] = tuple(cells)
    return rows


def index_of(comparison: Comparison, label: object) -> int | None:
    """The index of the painted region that has this label, if any has."""
    numbers = [region.number for region in comparison.regions.painted]
    return numbers.index(label) if label in numbers else None


def caption(region: Region) -> str:
    return region.title if region.key in region.title else f"{region.key}: {region.title}"


def brain_at(
    comparison: Comparison,
    quantity: Quantity,
    index: int,
    point: tuple[float, float],
    size: tuple[float, float],
) -> Brain | None:
    """The brain whose dot is at a point of a region's plot. `size` is the length of its axes."""
    groups = dots_of(comparison, quantity, index)
    rows, *places = np.hstack([(dots.rows, dots.places, dots.values) for dots in groups])
    distances = np.linalg.norm((np.transpose(places) - point) / size, axis=1)
    if not len(rows) or distances.min() > _NEAR:
        return None
    return comparison.cohort.brains[int(rows[distances.argmin()])]


def comparison_layers(comparison: Comparison) -> list[LayerData]:
    """The means on one scale, each group's difference and significant voxels, and the regions."""
    from napari_dlbr.io.panels import shared_span  # it imports matplotlib

    means, layers = comparison.means, []
    style: dict[str, Any]
    span = shared_span([mean.data[0].max(axis=0) for mean in means.values()])
    for number, (name, mean) in enumerate(means.items()):
        style = {"colormap": "green" if number else "magenta", "visible": number < 2}
        style |= {"contrast_limits": span, "metadata": {PART: "mean"}}
        layers.append(
            image_layer(mean.data[0], mean.grid, f"{name}: mean {comparison.channel}", **style)
        )
    for number, contrast in enumerate(comparison.contrasts):
        difference, name = contrast.difference, f"{contrast.group} − {comparison.control}"
        top = float(np.abs(difference.data).max()) or 1.0
        style = {"colormap": "RdBu_r", "blending": "translucent", "visible": False}
        style |= {"contrast_limits": (-top, top), "metadata": {PART: "difference"}}
        layers.append(image_layer(difference.data[0], difference.grid, name, **style))
        style = {"name": f"{name}: significant", "metadata": {PART: "significant"}}
        style |= {"colormap": {None: "transparent", 1: "#E69F00", 2: "#56B4E9"}}
        style |= {"opacity": 0.35, "visible": number == 0} | placement(difference.grid)
        layers.append((contrast.significant.data[0], style, "labels"))
    regions = comparison.regions
    features = {
        "index": [region.number for region in regions.painted],
        "region": [caption(region) for region in regions.painted],
    }
    style = {"name": "compared regions", "features": features, "metadata": {PART: "regions"}}
    style |= {"opacity": 0.5} | placement(regions.labels.grid)
    return [*layers, (regions.labels.data[0], style, "labels")]
