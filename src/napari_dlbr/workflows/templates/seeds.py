"""Choose the stack that stands in for the template in the first round."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from napari_dlbr.backend.resample import resample_stack, specimen_positions
from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import apply_affine
from napari_dlbr.core.options.templates import BuildOptions
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.groupwise import rigid_fit
from napari_dlbr.io.templates import make_template
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.templates.carrying import Donor
from napari_dlbr.workflows.templates.members import Member, agreement_of
from napari_dlbr.workflows.templates.outlines import Outline, grid_around, nearest_axes

_PREFERRED_SIZE = 70  # a percentile: the smaller stacks may be parts of brains
_COMPARED_STACKS = 2


@dataclass(frozen=True, eq=False)
class Candidate:
    """A stack, and the outline of each channel, by index, that could be its reference stain."""

    member: Member
    outlines: dict[int, Outline]

    @classmethod
    def of(cls, member: Member, options: BuildOptions) -> "Candidate":
        volume, outlines = member.read(options), {}
        if min(volume.grid.shape) < 2:
            raise UnusableStack(f"{volume.name} is a single plane. A template needs 3D stacks.")
        named = None if options.channel is None else [volume.channel_index(options.channel)]
        for index in named or range(len(volume.data)):
            with suppress(UnusableStack):
                outlines[index] = Outline.of(volume.select(index))
        if not outlines:
            raise UnusableStack(f"{volume.name} holds no signal. Check the file and `channel`.")
        return cls(member, outlines)

    @property
    def widest(self) -> Outline:
        return max(self.outlines.values(), key=lambda outline: outline.volume)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Put first the stacks whose brain is of the usual size and is not cut off by the scan."""
    usual = np.percentile([each.widest.volume for each in candidates], _PREFERRED_SIZE)
    return sorted(candidates, key=lambda c: abs(np.log(c.widest.volume / usual)) + c.widest.cut)


def make_seed(
    candidate: Candidate, others: Sequence[Member], options: BuildOptions, donor: Donor | None
) -> Template:
    """Make a template of one stack's reference stain, lying as the donor does, or else straight."""
    volume, outlines = candidate.member.read(options), candidate.outlines
    if donor is not None:
        offered = volume.select(*outlines) if len(outlines) == 1 else volume
        found = donor.register(
            offered, candidate.widest.volume, reversed_slices=options.reversed_slices
        )
        if found is not None:
            transform, report = found
            index = report.channel - 1 if offered is volume else next(iter(outlines))
            placing = rigid_fit(transform.to_specimen(donor.outline.points), donor.outline.points)
            return _placed(volume.select(index), outlines[index], placing)

    mirror = np.diag([-1 if options.reversed_slices else 1, 1, 1, 1])
    seeds = [
        _placed(volume.select(index), outline, mirror @ outline.straightened(volume.grid))
        for index, outline in outlines.items()
    ]
    if len(seeds) == 1:
        return seeds[0]
    return max(seeds, key=lambda seed: _likeness(seed, others[:_COMPARED_STACKS], options))


def _placed(channel: Volume, outline: Outline, placing: np.ndarray) -> Template:
    """Resample a channel through a rigid map, onto an upright grid around its tissue."""
    axes = nearest_axes(placing[:3, :3] @ channel.grid.direction)
    voxel_size = np.take(channel.grid.spacing, axes)
    grid = grid_around(apply_affine(placing, outline.points), voxel_size, coarse=True)
    positions = specimen_positions(Transform(np.linalg.inv(placing), grid, channel.grid))
    moved = resample_stack(channel, positions, grid)
    # The corners that the scan does not reach get its background.
    moved.data[0, ~np.asarray(moved.imaged)] = np.percentile(moved.data[0, moved.imaged][::7], 20)
    return make_template(Volume(moved.data.astype(np.float32), grid, name=channel.name))


def _likeness(seed: Template, others: Sequence[Member], options: BuildOptions) -> float:
    """Add up how well some other stacks fit a seed."""
    registrar, total = Registrar(seed, options.settings()), 0.0
    for member in others:
        with suppress(UnusableStack):
            total += agreement_of(registrar.fit(member.read(options)), registrar.target)
    return total
