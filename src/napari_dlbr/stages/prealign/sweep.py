"""Look for any part of the template, at any angle, size and place, in a stack's projection.

Brains lie nearly flat, so a projection shows their pose but for the depth. It also hides how
much they are squashed, and is small enough to be compared at every shift by Fourier transform.
"""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.fitting.affine import turn
from napari_dlbr.fitting.divisions import divisions_at, divisions_named
from napari_dlbr.fitting.normalise import SIGNAL, compress, detail, near_signal, smoothed
from napari_dlbr.fitting.target import Target

SIZES = 1.2 ** np.arange(-6, 3)
"""From 0.33 to 1.44 of the template. The affine fit covers half a step more on each side."""

_ANGLES = range(0, 360, 15)
_PIXEL_VOX = 2.5
_DETAIL_PIXELS = 3
_WIDEST_PIXELS = 260
_LEAST_OVERLAP = 0.03


def sweep(
    target: Target, specimen: Image, count: int, part: str | None, *, mirror: bool
) -> np.ndarray:
    """Rough affines, (n, 4, 4): each the best shift at one angle, face and size."""
    views, spacing = target.cached(_Views, part), target.spacing
    small = smoothed(specimen, np.multiply(spacing, (1, 0.5, 0.5)), np.divide(spacing, (1, 3, 3)))
    shadow = _project(replace(small, values=compress(small.values)))
    found = chain(*in_parallel(partial(views.search, shadow), SIZES.tolist()))
    axes = np.array(specimen.grid.direction)
    # The views are turned about the arrays' axes, so each file's own handedness is undone.
    flip = np.diag([-1 if mirror ^ specimen.grid.mirrored ^ target.box.mirrored else 1, 1, 1])
    starts = []
    for _, size, view, centre in sorted(found, key=lambda each: -each[0])[:count]:
        linear = size * axes @ flip @ views.turns[view]
        flat = make_affine(linear, centre - linear @ views.centre)
        starts.append(views.at_depth(flat, shadow))
    return np.reshape(starts, (-1, 4, 4))


def _only(target: Target, part: str) -> Image:
    fixed, template = target.fixed(1), target.template
    kept = np.isin(divisions_at(template, fixed.grid.points()), divisions_named(template, part))
    return Image(fixed.values * as_tensor(kept, target.device), fixed.grid)


def _project(image: Image) -> Image:
    """One plane of two channels: the brightest value along z, and the tissue's mean depth."""
    values, grid = image.values, image.grid
    depths = torch.arange(grid.shape[0], device=image.device) - (grid.shape[0] - 1) / 2
    weights = values**2
    depth = (weights * depths[:, None, None]).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-6)
    planes = torch.stack([values.amax(dim=1), depth * grid.spacing[0]])
    imaged = None if image.imaged is None else image.imaged.amax(dim=1, keepdim=True)
    return Image(planes, grid.resized((1, *grid.shape[1:])), imaged)


def _in_pixels(shadow: Image, pixel: float) -> Image:
    grid = shadow.grid.respaced((shadow.grid.spacing[0], pixel, pixel))
    return replace(shadow, values=shadow.values[:1]).regridded(grid, (0, 0.6 * pixel, 0.6 * pixel))


class _Views:
    """The detail of the template's projection, or a part's, at every angle and from both faces."""

    def __init__(self, target: Target, part: str | None) -> None:
        self.pixel = _PIXEL_VOX * target.spacing
        image = target.fixed(1) if part is None else _only(target, part)
        shadow = _project(image)
        picture = _in_pixels(shadow, self.pixel)
        self._points = grid_points(picture.grid, target.device)[picture.values[0] > SIGNAL]
        self._levels, self._depths = shadow.at(self._points)[0]
        self._normal = np.array(shadow.grid.direction)[:, 0]
        self.centre = self._points.mean(dim=0).cpu().numpy().astype(float)
        reach = float((self._points - self._points.mean(dim=0)).norm(dim=1).max())
        width = int(2 * reach / self.pixel) + 4
        view = Grid((1, 1, 1), (1, 1, 1)).around((0, 0, 0), (1, width, width), self.pixel)
        back = np.transpose(shadow.grid.direction)
        self.turns = [turn(angle, face) @ back for face in (False, True) for angle in _ANGLES]
        picture = detail(picture, _DETAIL_PIXELS * self.pixel)
        self._pictures = torch.cat(
            [picture.pulled(view, make_affine(m.T, self.centre)).values[0] for m in self.turns]
        )
        self._spectra: dict[int, tuple[Tensor, Tensor]] = {}

    def search(self, shadow: Image, size: float) -> list[tuple[float, float, int, np.ndarray]]:
        """For each view: its best score, the size, its number, and where its centre then lies."""
        pixel, width = size * self.pixel, self._pictures.shape[-1]
        if shadow.grid.extent[1:].max() > _WIDEST_PIXELS * pixel:
            return []
        picture = _in_pixels(shadow, pixel)
        compared = near_signal(picture, 2 * pixel)[0, 0].float()
        if picture.imaged is not None:
            compared *= picture.imaged[0, 0] > 0.5
        values = detail(picture, _DETAIL_PIXELS * pixel).values[0, 0] * compared
        side = 32 * -(-(width + max(values.shape)) // 32)
        shape = side, side
        if side not in self._spectra:
            first, second = (rfft2(self._pictures**n, shape).conj().resolve_conj() for n in (1, 2))
            self._spectra[side] = first, second
        shared, own = (
            irfft2(spectrum * rfft2(each, shape), shape)
            for spectrum, each in zip(self._spectra[side], (values, compared), strict=True)
        )
        least = _LEAST_OVERLAP * float(self._pictures[0].square().sum())
        scores, shifts = shared.mul_(own.clamp_(min=least).rsqrt_()).flatten(1).max(dim=1)
        # A correlation would have a square root. Few pixels correlate by chance, so more count.
        scores /= values.square().sum().clamp(min=1e-6) ** 0.25
        corners = (np.transpose(np.divmod(shifts.cpu().numpy(), side)) + width) % side - width
        centres = picture.grid.to_world(np.pad(corners + (width - 1) / 2, ((0, 0), (1, 0))))
        return [(score, size, n, centres[n]) for n, score in enumerate(scores.tolist())]

    def at_depth(self, affine: np.ndarray, shadow: Image) -> np.ndarray:
        """Shift an affine between the projections along z, until the tissue's depths agree."""
        (levels, depths), inside = shadow.at(self._points, affine)
        weights = (levels * self._levels) ** 2 * inside + 1e-9
        normal = np.array(shadow.grid.direction)[:, 0]
        gaps = depths - float(normal @ affine[:3, :3] @ self._normal) * self._depths
        shift = float((weights * gaps).sum() / weights.sum())
        return make_affine(np.eye(3), shift * normal) @ affine
