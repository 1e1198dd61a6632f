"""A template under a known map, as a confocal microscope would record it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.resample import resample
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid, make_affine
from napari_dlbr.core.options.study import Damage, Part, Stain
from napari_dlbr.core.shapes import paint_ellipsoid
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.target import Target, prepare_target
from napari_dlbr.study.synthetic import animal, stains
from napari_dlbr.study.synthetic.attachments import attach_tissue
from napari_dlbr.study.synthetic.tiers import REFERENCE_VOXEL, TIERS, Tier
from napari_dlbr.study.synthetic.warps import (
    Body,
    inverse_positions,
    random_mounting,
    random_warp,
)

CHANNELS = ("neuropil", "reporter", "nuclei")
_OTHER_STAINS = {
    "reporter": stains.reporter,
    "nuclei": stains.nuclei,
    "membranes": stains.membranes,
}
_BODY_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Specimen:
    """A stack, its true map, and points of the template's tissue to judge a fit at.

    There are 2,000 points, of which a partial scan keeps those that it shows.
    """

    volume: Volume
    truth: Transform
    points: np.ndarray

    def errors(self, transform: Transform) -> np.ndarray:
        """The distance in µm between each point's mapped and true position."""
        misses = transform.to_specimen(self.points) - self.truth.to_specimen(self.points)
        return np.linalg.norm(misses, axis=1)


def make_specimen(
    template: Template | Target,
    tier: str = "medium",
    seed: int = 0,
    *,
    channels: int = 1,
    voxel_size: Sequence[float] | None = None,
    shape: Sequence[int] | None = None,
    upright: bool = False,
    damage: Damage | None = None,
    lifelike: bool = False,
    part: Part | None = None,
    dissected: bool = False,
    attached: bool = False,
    size: float = 1.0,
    stain: Stain = "neuropil",
) -> Specimen:
    """An 8-bit stack of up to three `channels`, the first of them the reference `stain`.

    It lies any way round unless `upright`. The scan fits around it, or around one `part` of it,
    unless `shape` is given. `SynthOptions` describes the other arguments.
    For many specimens, a template that is prepared on the CPU saves time.
    """
    if dissected and part is None:
        raise UsageError("`dissected` needs the `part` that is to be left.")
    quality = TIERS[tier]
    rng = np.random.default_rng([seed, list(TIERS).index(tier)])
    # What was added to the tiers draws from a stream of its own, and leaves theirs as it was.
    own = rng.spawn(1)[0]
    side = int(own.choice([-1, 1]))
    target = template if isinstance(template, Target) else prepare_target(template, CPU)
    template, (body, image) = target.template, target.cached(_prepared)
    swing = rng.uniform(130, 220) if damage == "bent" else rng.uniform(0.3, 1) * quality.swing
    motion = partial(animal.lobe_motion, own, body, quality) if lifelike else None
    forward, backward = random_warp(rng, body, template.volume.grid, quality.warp, swing, motion)
    linear = size * random_mounting(rng, template.volume.grid, quality, upright=upright)
    field = forward.to_field()

    unit = size * body.unit
    spacing = np.multiply(REFERENCE_VOXEL, unit) if voxel_size is None else voxel_size
    placed = (body.points + field.at(body.points)) @ linear.T
    wanted = np.full(len(placed), True)
    if part is not None:
        if damage == "cut-off":
            raise UsageError("Choose `part` or `damage=cut-off`: both decide where the scan ends.")
        wanted = animal.in_part(body, part, side, body.points)
    low, high = _scan_limits(rng, placed[wanted], body, unit, cut=damage == "cut-off")
    if attached:
        # Room for most of the discs. They lie beside the lobes, within the slices.
        room = own.uniform(30, 150, (2, 3)) * (0, unit, unit)
        low, high = low - room[0], high + room[1]
    grid = Grid(np.ceil((high - low) / spacing) if shape is None else shape, spacing)
    affine = make_affine(linear, grid.centre - (low + high) / 2)
    truth = Transform(affine, template.volume.grid, grid, field)
    if part is not None and not dissected:
        wanted = grid.contains(truth.to_specimen(body.points))

    image = animal.individual(own, image, body) if lifelike else image
    positions = inverse_positions(truth, backward, size)
    photons = quality.photons * max(1, np.prod(np.divide(spacing, REFERENCE_VOXEL) / body.unit))
    data = np.empty((channels, *grid.shape), np.uint8)
    for channel in range(channels):
        dye = _stain(rng, CHANNELS[channel] if channel else stain, image, body, quality, damage)
        if dissected and part is not None:
            dye = animal.dissect(dye, image.grid, body, part, side)
        optics = np.multiply(spacing, (0.5, 0.4, 0.4)) / size / image.grid.spacing
        dye = blur(as_tensor(dye, CPU), optics).numpy()
        scene = resample(Volume(dye, image.grid), positions, grid).data[0]
        _litter(rng, scene, grid, truth.to_specimen(body.points), unit, quality)
        if channel == 0 and (attached or (lifelike and not dissected)):
            attach_tissue(own, scene, body, truth, size, large=attached)
        dimming = rng.uniform(0.02, 0.1) if damage == "dim" else 1.0
        _scan(rng, scene, data[channel], photons, quality.depth_loss, dimming)
    name = "-".join(filter(None, (tier, damage, part, str(seed))))
    volume = Volume(data, grid, (stain, *CHANNELS[1:channels]), name)
    return Specimen(volume, truth, body.points[wanted])


def _prepared(target: Target) -> tuple[Body, Image]:
    points = target.tissue_points(1).numpy().astype(float)
    rng = np.random.default_rng(0)
    points = rng.choice(points, _BODY_POINTS)
    points += rng.uniform(-0.5, 0.5, points.shape) * target.spacing
    # A dark border, because the sampler repeats the outermost voxel.
    grid = target.image.grid
    padded = grid.cropped((-1, -1, -1), [n + 2 for n in grid.shape])
    return Body.of(points, grid), target.image.pulled(padded, np.eye(4))


def _scan_limits(
    rng: np.random.Generator, placed: np.ndarray, body: Body, unit: float, *, cut: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The box that the microscopist drew around the brain, perhaps too tightly at the tip."""
    margins = rng.uniform((5, 15, 15), (20, 50, 50), (2, 3)) * unit
    low, high = placed.min(axis=0) - margins[0], placed.max(axis=0) + margins[1]
    if cut:
        along = body.along(body.points)
        edge = placed[np.abs(along - rng.uniform(0.7, 0.88)) < 0.03].mean(axis=0)
        outwards = placed[along > 0.95].mean(axis=0) - edge
        axis = 1 + np.abs(outwards[1:]).argmax()
        (high if outwards[axis] > 0 else low)[axis] = edge[axis]
    return low, high


def _stain(
    rng: np.random.Generator,
    name: str,
    image: Image,
    body: Body,
    tier: Tier,
    damage: Damage | None,
) -> np.ndarray:
    if damage == "no-brain":
        return np.zeros(image.grid.shape, np.float32)
    if damage == "wrong-channel":
        name = CHANNELS[rng.integers(1, 3)]
    if name == "neuropil":
        stain = stains.neuropil(rng, image, body, tier)
    else:
        stain = _OTHER_STAINS[name](rng, image, body)
    if damage == "torn":
        # Every channel loses the same piece, so it depends on the specimen alone.
        where = rng.bit_generator.seed_seq.generate_state(1)
        tear = np.random.default_rng(where)
        distance = np.linalg.norm(body.points - body.points.mean(axis=0), axis=1)
        centre = tear.choice(body.points[distance > np.quantile(distance, 0.7)])
        paint_ellipsoid(stain, image.grid, centre, tear.uniform(50, 95, 3) * body.unit, 0.0)
    return stain


def _litter(
    rng: np.random.Generator,
    scene: np.ndarray,
    grid: Grid,
    tissue: np.ndarray,
    unit: float,
    tier: Tier,
) -> None:
    """Add dim discs beside the brain, and bright specks anywhere."""
    for _ in range(rng.integers(tier.discs + 1)):
        heading = rng.normal(size=3) * (0.2, 1, 1)
        heading /= np.linalg.norm(heading)
        radii = rng.uniform((12, 25, 25), (25, 50, 50)) * unit
        centre = tissue[(tissue @ heading).argmax()] + 0.9 * heading * radii
        paint_ellipsoid(scene, grid, centre, radii, rng.uniform(0.05, 0.3))
    for _ in range(rng.integers(tier.debris // 2, tier.debris + 1)):
        near = rng.choice(tissue) + rng.normal(0, 40 * unit, 3)
        paint_ellipsoid(scene, grid, near, rng.uniform(2, 9, 3) * unit, rng.uniform(0.6, 2))


def _scan(
    rng: np.random.Generator,
    scene: np.ndarray,
    out: np.ndarray,
    photons: float,
    depth_loss: float,
    dimming: float,
) -> None:
    """Fade with depth, count photons, and digitise with the detector's offset and noise."""
    gain, offset = rng.uniform(140, 240), rng.uniform(0, 12)
    stray, read_noise = rng.uniform(0, 0.01), rng.uniform(0.3, 1.5)
    for z, fade in enumerate((1 - depth_loss) ** np.linspace(0, 1, len(scene))):
        counts = rng.poisson(photons * (fade * dimming * scene[z].clip(0) + stray))
        level = counts * (gain / photons) + rng.normal(offset, read_noise, counts.shape)
        out[z] = level.round().clip(0, 255)
