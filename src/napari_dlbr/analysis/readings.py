"""Read what a comparison needs from each brain: its regions' values, and its map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.channels import reference_of
from napari_dlbr.analysis.cohort import Brain
from napari_dlbr.analysis.maps import Mapper, RunningMean, backgrounds
from napari_dlbr.analysis.measure import RegionTable
from napari_dlbr.analysis.sources import Scan
from napari_dlbr.analysis.survey import Survey
from napari_dlbr.analysis.voxel_store import VoxelStore
from napari_dlbr.analysis.zones import Zones
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.analysis import CompareOptions
from napari_dlbr.core.regions import Region

LEAST_IMAGED = 0.8
"""A brain counts for a region if it shows this share of it."""


@dataclass(frozen=True, eq=False)
class Reading:
    """One brain: the intensities of the regions' `cores` and `wholes`, their volumes, and maps."""

    cores: np.ndarray
    wholes: np.ndarray
    volumes: np.ndarray
    sharp: np.ndarray
    smooth: np.ndarray


@dataclass(frozen=True, eq=False)
class Readings:
    """All brains: (brain, region) arrays, each group's mean map, and the smoothed maps."""

    cores: np.ndarray
    wholes: np.ndarray
    volumes: np.ndarray
    means: dict[str, np.ndarray]
    store: VoxelStore


class Reader:
    """`channels` gives each brain's signal. `control` is the region to normalise to, if any."""

    def __init__(
        self,
        channels: dict[Brain, int],
        anatomy: Anatomy,
        zones: Zones,
        options: CompareOptions,
        control: Region | None,
    ) -> None:
        self._channels, self._anatomy, self._zones = channels, anatomy, zones
        self._subtract, self._control = options.subtract_background, control
        self._by_reference = options.normalise_to is not None and control is None
        self._table = RegionTable(zones, [*zones.regions.painted, *filter(None, [control])])
        self.mapper = Mapper(anatomy)

    def read(self, scan: Scan) -> Reading:
        brain = scan.brain
        channels = [self._channels[brain], *([reference_of(brain)] if self._by_reference else [])]
        survey = Survey(scan, channels, self._anatomy, self._zones.finest)
        levels = backgrounds(survey, self._subtract)
        found = self._table.values(survey.by_region(self._zones))
        missing = np.where(found.imaged_shares >= LEAST_IMAGED, 0, np.nan)
        # Axes: core or whole, channel, region.
        values = np.array([found.core_means, found.means]) - levels[:, None] + missing
        signal, sharp = values[:, 0], self.mapper.signal(survey, levels[0])
        if self._by_reference:
            signal = signal / np.where(values[:, 1] > 0, values[:, 1], np.nan)
            sharp /= self.mapper.reference(survey, levels[1])
        elif self._control is not None:
            if not (level := signal[0, -1]) > 0:
                problem = "was not imaged" if np.isnan(level) else "is as dark as the background"
                raise UsageError(
                    f"The control region {self._control.key} {problem} in {brain.name}. "
                    "Choose another with `normalise_to`, or reject that brain."
                )
            signal, sharp = signal / level, sharp / np.float32(level)
        count = len(self._zones.regions.painted)
        cores, wholes = signal[:, :count]
        volumes = (found.volumes + missing)[:count]
        return Reading(cores, wholes, volumes, sharp, self.mapper.smoothed(sharp))

    def collect(
        self, groups: Sequence[str], store: VoxelStore, readings: Iterator[Reading]
    ) -> Readings:
        """Keep each brain's regions, and let go of its maps. `groups` holds each brain's."""
        means = {name: RunningMean(self.mapper.fine) for name in set(groups)}
        rows = []
        for row, reading in enumerate(readings):
            means[groups[row]].add(reading.sharp)
            store.write(row, reading.smooth)
            rows.append((reading.cores, reading.wholes, reading.volumes))
        cores, wholes, volumes = np.swapaxes(rows, 0, 1)
        return Readings(cores, wholes, volumes, {g: m.mean for g, m in means.items()}, store)
