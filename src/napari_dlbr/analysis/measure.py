"""Intensities and volumes by brain, region and channel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.channels import (
    match_channels,
    match_one_channel,
    reference_of,
    require_one_reference,
)
from napari_dlbr.analysis.cohort import Brain, Cohort, Results, select_cohort
from napari_dlbr.analysis.sources import Scan, Scans
from napari_dlbr.analysis.survey import RegionSums, Survey
from napari_dlbr.analysis.zones import Zones, load_regions, prepare_zones
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.analysis import REFERENCE, MeasureOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.regions import Region, Regions
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import require_new
from napari_dlbr.io.table_writing import write_table

_LEAST_SHARE_FOR_VOLUME = 0.5


class Measurement(NamedTuple):
    """A row of the table. What was not imaged is None."""

    result: str
    group: str
    region: str
    region_name: str
    side: str
    has_parts: str
    channel: str
    mean: float | None
    sum: float | None
    background: float | None
    mean_minus_background: float | None
    normalised: float | None
    normalised_to: str
    volume_um3: float | None
    imaged_share: float
    measured_in: str


@dataclass(frozen=True, eq=False)
class Measurements:
    rows: list[Measurement]
    cohort: Cohort


@dataclass(frozen=True, eq=False)
class RegionValues:
    """One brain's values, by (channel, region) or by region. What was not imaged is NaN."""

    sums: np.ndarray
    means: np.ndarray
    core_means: np.ndarray
    volumes: np.ndarray
    imaged_shares: np.ndarray


class RegionTable:
    """Adds painted regions up into `rows`, which may have parts."""

    def __init__(self, zones: Zones, rows: Sequence[Region]) -> None:
        self.rows = list(rows)
        parts = [zones.parts(row) for row in rows]
        self._parts = np.concatenate(parts).astype(np.intp)
        self._rows = np.repeat(np.arange(len(rows)), [len(each) for each in parts])
        self._template_sizes = zones.sizes

    def values(self, found: RegionSums) -> RegionValues:
        counts, sizes = (self._add(each.sum(axis=-1)) for each in (found.counts, found.sizes))
        sums = np.array([self._add(each.sum(axis=-1)) for each in found.sums])
        cores = np.array([self._add(each[:, 0]) for each in found.sums])
        with np.errstate(invalid="ignore", divide="ignore"):
            within = self._add(found.within * self._template_sizes)
            within /= self._add(self._template_sizes)
            shares = np.where(counts > 0, within * counts / sizes, 0)
            # The part beyond the stack's box is taken to be as stretched as the rest.
            volumes = np.where(
                shares >= _LEAST_SHARE_FOR_VOLUME, sizes * found.voxel_um3 / within, np.nan
            )
            means, core_means = sums / counts, cores / self._add(found.counts[:, 0])
        core_means = np.where(np.isnan(core_means), means, core_means)
        return RegionValues(np.where(counts > 0, sums, np.nan), means, core_means, volumes, shares)

    def _add(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows, values[self._parts], len(self.rows))


def measure(
    results: Results,
    out: str | Path | None = None,
    options: MeasureOptions | None = None,
    *,
    labels: Volume | Regions | None = None,
    progress: Progress = silent,
) -> Measurements:
    """Measure each region and channel of each brain that counts, in its raw stack.

    With `out`, a new CSV gets the rows. `labels` stands in for the file `options.regions`.
    """
    options = options or MeasureOptions()
    if out is not None:
        require_table(Path(out))
    cohort = select_cohort(results, options.groups)
    brains = cohort.brains
    if options.channel is None:
        orders = match_channels(brains)
    else:
        orders = {b: [index] for b, index in match_one_channel(brains, options.channel).items()}
    names = [brains[0].report.channels[index] for index in orders[brains[0]]]
    anatomy = Anatomy.of_result(brains[0].folder)
    regions = load_regions(brains[0].folder, anatomy, options.regions, labels)
    control = control_region(options.normalise_to, regions, brains)
    zones, anatomy = prepare_zones(regions, anatomy)
    table = RegionTable(zones, [region for region in regions.table if zones.parts(region)])
    has_parts = ["yes" if len(regions.members(r.number)) > 1 else "no" for r in table.rows]

    def rows_of(scan: Scan) -> list[Measurement]:
        brain = scan.brain
        channels = list(dict.fromkeys([*orders[brain], reference_of(brain)]))
        survey = Survey(scan, channels, anatomy, zones.finest)
        values = table.values(survey.by_region(zones))
        signal = values.means - survey.background[:, None]
        if control is None:
            divisor = signal[channels.index(reference_of(brain))]
            described = f"{brain.report.channels[reference_of(brain)]} in the same region"
        else:
            divisor = signal[:, [table.rows.index(control)]]
            described = f"the same channel in {control.key}"
        normalised = signal / np.where(divisor > 0, divisor, np.nan)
        levels = np.broadcast_to(survey.background[:, None], signal.shape)
        numbers = np.stack([values.means, values.sums, levels, signal, normalised], axis=-1)
        return [
            Measurement._make(
                (
                    *(brain.name, brain.group, region.key, region.title, region.side),
                    *(has_parts[r], name, *cells(numbers[c, r].tolist()), described),
                    *cells((values.volumes[r], values.imaged_shares[r])),
                    "raw stack" if scan.raw else "registered stack",
                )
            )
            for r, region in enumerate(table.rows)
            for c, name in enumerate(names)
        ]

    def joined(parts: Iterator[list[Measurement]]) -> list[Measurement]:
        return [row for part in parts for row in part]

    rows = Scans(brains, progress).gather(rows_of, joined)
    if out is not None:
        write_table(out, Measurement._fields, rows)
    return Measurements(rows, cohort)


def control_region(
    normalise_to: str | None, regions: Regions, brains: Sequence[Brain]
) -> Region | None:
    """The region that `normalise_to` names, if it names one and not the reference stain."""
    if normalise_to is None:
        return None
    stain = brains[0].report.channels[reference_of(brains[0])]
    keys = {region.key for region in regions.table}
    if normalise_to not in keys and normalise_to.casefold() in (REFERENCE, stain.casefold()):
        require_one_reference(brains)
        return None
    try:
        region = regions.find(normalise_to)
    except UsageError as error:
        raise UsageError(f"`normalise_to` takes {REFERENCE} or a region. {error}") from None
    if {each.number for each in regions.painted}.isdisjoint(regions.members(region.number)):
        raise UsageError(f"The region {region.key} has no voxels. Choose another `normalise_to`.")
    return region


def require_table(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise UsageError(f"The result is a table. End the name {out} in .csv.")
    require_new(out)


def cells(numbers: Sequence[float]) -> list[float | None]:
    """Numbers for a table: seven digits, and an empty cell for NaN."""
    return [float(f"{number:.7g}") if isfinite(number) else None for number in numbers]
