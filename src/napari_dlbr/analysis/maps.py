"""A brain's signal over the template's tissue: sharp for pictures, and smoothed for tests."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from napari_dlbr.analysis.anatomy import Anatomy, regridded
from napari_dlbr.analysis.survey import Survey
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume

SMOOTHING_STEPS = 2
REFERENCE_SMOOTHING_STEPS = 5
_LEAST_REFERENCE = 0.25
"""Of its mean: where the reference stain is dark, dividing by it would only magnify noise."""


class Voxels:
    """The voxels of a grid that lie in the tissue. A map holds one value for each, or NaN."""

    def __init__(self, anatomy: Anatomy, grid: Grid) -> None:
        self.grid = grid
        self.mask = regridded(anatomy.tissue, anatomy.rough, grid)
        self.points = grid.to_world(np.argwhere(self.mask))

    def __len__(self) -> int:
        return len(self.points)

    def unpack(self, values: np.ndarray, outside: float = 0) -> np.ndarray:
        """A map as a (z, y, x) array."""
        array = np.full(self.grid.shape, outside, values.dtype)
        array[self.mask] = values
        return array

    def volume(self, values: np.ndarray, name: str, outside: float = 0) -> Volume:
        return Volume(self.unpack(values, outside), self.grid, (name,), name)


class Mapper:
    """Makes maps on the `fine` voxels, and smooths them onto the `coarse` ones."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.step = anatomy.step
        self.fine, self.coarse = Voxels(anatomy, anatomy.fine), Voxels(anatomy, anatomy.coarse)
        self._in_coarse = anatomy.coarse.to_index(self.fine.points).T.astype(np.float32)
        nearest = np.rint(self._in_coarse).astype(np.intp)
        self._nearest = np.ravel_multi_index(nearest, anatomy.coarse.shape, mode="clip")

    def pull(self, values: np.ndarray, grid: Grid, placement: Transform) -> np.ndarray:
        """The map of a (z, y, x) array on `grid`, to which `placement` leads from the template."""
        return _sample(values, grid, placement.to_specimen(self.fine.points))

    def signal(self, survey: Survey, background: float) -> np.ndarray:
        """The map of a survey's first channel."""
        blocks = survey.blocks
        return self.pull(blocks.means(0), blocks.grid, survey.scan.placement) - np.float32(
            background
        )

    def reference(self, survey: Survey, background: float) -> np.ndarray:
        """The map of a survey's last channel, smoothed so that it can be divided by."""
        blocks, points = survey.blocks, survey.scan.placement.to_specimen(self.coarse.points)
        values = self.coarse.unpack(_sample(blocks.means(-1), blocks.grid, points), np.nan)
        seen = np.isfinite(values)
        smooth = self._blur(
            np.where(seen, values - np.float32(background), 0), seen, REFERENCE_SMOOTHING_STEPS
        )
        least = _LEAST_REFERENCE * smooth[seen].mean()
        if not least > 0:
            raise UsageError(
                f"The reference stain of {survey.scan.brain.name} is no brighter than its "
                "background. Reject that brain, or choose another `normalise_to`."
            )
        smooth = np.fmax(smooth, least)
        return np.asarray(map_coordinates(smooth, self._in_coarse, order=1, mode="nearest"))

    def smoothed(self, values: np.ndarray) -> np.ndarray:
        """A fine map on the coarse voxels. What was not imaged takes no part, and stays NaN."""
        seen, shape = np.isfinite(values), self.coarse.grid.shape
        sums, counts = (
            np.bincount(self._nearest, each, self.coarse.mask.size).reshape(shape)
            for each in (np.where(seen, values, 0), seen)
        )
        smooth = self._blur(sums, counts, SMOOTHING_STEPS)
        return np.where(counts > 0, smooth, np.nan)[self.coarse.mask]

    def _blur(self, sums: np.ndarray, counts: np.ndarray, steps: float) -> np.ndarray:
        sigma = steps * self.step / np.array(self.coarse.grid.spacing)
        above, below = (
            gaussian_filter(each.astype(np.float32), sigma, truncate=3) for each in (sums, counts)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(above / below)


class RunningMean:
    """The mean of maps, each voxel over those that show it."""

    def __init__(self, voxels: Voxels) -> None:
        self._sums = np.zeros(len(voxels), np.float32)
        self._counts = np.zeros(len(voxels), np.uint16)

    def add(self, values: np.ndarray) -> None:
        seen = np.isfinite(values)
        np.add(self._sums, values, out=self._sums, where=seen)
        self._counts += seen

    @property
    def mean(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(self._sums / self._counts)


def backgrounds(survey: Survey, subtract: bool) -> np.ndarray:
    """What is to be taken off each of a survey's channels."""
    if not subtract:
        return np.zeros(len(survey.blocks.sums))
    if np.isnan(survey.background).any():
        raise UsageError(
            f"The scan of {survey.scan.brain.name} shows nothing around the tissue, so its "
            "background is unknown. Reject that brain, or turn `subtract_background` off."
        )
    return survey.background


def _sample(values: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    index = np.ascontiguousarray(grid.to_index(points).T)
    sampled = map_coordinates(values, index, np.float32, order=1, mode="nearest")
    for place, count in zip(index, grid.shape, strict=True):
        sampled[(place < -0.5) | (place > count - 0.5)] = np.nan
    return np.asarray(sampled)
