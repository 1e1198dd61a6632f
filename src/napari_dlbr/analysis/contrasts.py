"""Test each group's readings against the control's, by region and by voxel at once."""

from collections.abc import Iterator

import numpy as np

from napari_dlbr.analysis.comparison import QUANTITIES, Contrast, Tests
from napari_dlbr.analysis.maps import Mapper
from napari_dlbr.analysis.readings import Readings
from napari_dlbr.analysis.statistics import ALPHA, Permutations, ratios
from napari_dlbr.core.progress import Progress, silent

# A ratio to nothing has no meaning, so the darkest values are raised to a share of the brightest.
_REGION_FLOOR = 0.002
_VOXEL_FLOOR = 0.01
_SAMPLED_VOXELS = 3000


class Tester:
    """Tests groups against the control. `groups` holds each brain's."""

    def __init__(
        self,
        readings: Readings,
        mapper: Mapper,
        groups: np.ndarray,
        control: str,
        smallest_change: float,
    ) -> None:
        self._readings, self._voxels = readings, mapper.coarse
        self._groups, self._control, self._smallest_change = groups, control, smallest_change
        self._smooth = {name: mapper.smoothed(mean) for name, mean in readings.means.items()}
        # The floors take no notice of the groups, which keeps the permutations fair.
        self.floor = _floor(readings.cores, _REGION_FLOOR)
        everyone = readings.store.columns(range(len(groups)))
        self._voxel_floor = max(_floor(part, _VOXEL_FLOOR) for part in everyone)

    def test(self, group: str, progress: Progress = silent) -> Contrast:
        readings = self._readings
        rows = np.flatnonzero((self._groups == group) | (self._groups == self._control))
        in_group = self._groups[rows] == group
        permutations = Permutations(in_group, len(self._smooth) - 1)
        cores, wholes = (
            np.log(np.maximum(v[rows], self.floor)) for v in (readings.cores, readings.wholes)
        )
        by_region = cores, np.log(readings.volumes[rows])

        def by_voxel(progress: Progress = silent) -> Iterator[np.ndarray]:
            done = 0
            for part in readings.store.columns(rows.tolist()):
                progress("test", done / len(self._voxels))
                done += part.shape[1]
                yield np.log(np.maximum(part, self._voxel_floor))

        step = len(self._voxels) // _SAMPLED_VOXELS + 1
        voxels = permutations.family(
            np.hstack([part[:, ::step].copy() for part in by_voxel()]), by_voxel(progress)
        )
        families = [*(permutations.family(logs) for logs in by_region), voxels]
        *adjusted, voxel_p = permutations.adjusted(families, self._smallest_change)
        tests = {}
        for quantity, logs, p in zip(QUANTITIES, by_region, adjusted, strict=True):
            plain = ratios(logs, in_group)
            tests[quantity] = Tests(**vars(plain), p_adjusted=np.maximum(p, plain.p))
        signs = np.where(voxel_p < ALPHA, 1 + (voxels.changes < 0), 0).astype(np.uint8)
        difference = np.nan_to_num(self._smooth[group] - self._smooth[self._control])
        return Contrast(
            group,
            tests,
            ratios(wholes, in_group).ratio,
            self._voxels.volume(difference, "difference"),
            self._voxels.volume(signs, "significant"),
            int(np.isfinite(voxel_p).sum()),
            permutations,
        )


def _floor(values: np.ndarray, share: float) -> float:
    """A share of the largest mean among the columns of a (brain, column) table."""
    means = np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    return max(share * float(means.max()), 1e-30)
