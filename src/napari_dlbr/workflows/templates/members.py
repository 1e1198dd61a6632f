"""The stacks that a template is built from, and the work on each one, here or on a worker."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.resample import Interpolation, resample_stack
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.errors import DlbrError, UnusableStack, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.options.reading import ReadOptions
from napari_dlbr.core.regions import nearest_values
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.matching import overall_agreement
from napari_dlbr.fitting.refine import SCHEDULE, refine
from napari_dlbr.fitting.target import Target
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.transforms import load_transform, save_transform
from napari_dlbr.workflows.batch.planning import Part
from napari_dlbr.workflows.registrar import Registrar

_LEAST_TISSUE_POINTS = 20


class Match(BaseModel, frozen=True):
    """How a stack fitted a round's template, or the `problem` that kept it from fitting.

    (raw value - `offset`) / `scale` has the template's brightness. `channel` is an index.
    """

    problem: str = ""
    agreement: float = 0.0
    channel: int = 0
    channel_name: str = ""
    offset: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Member:
    """A stack in one round. Its files in that round's `folder` are named by its `key`."""

    part: Part
    key: str
    folder: Path = Path()

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.key}{suffix}"

    def read(self, options: ReadOptions) -> Volume:
        return read_stack(
            self.part.path,
            series=self.part.series,
            time_point=self.part.time_point,
            voxel_size=options.voxel_size,
            axes=options.axes,
        )

    def match(self) -> Match:
        return Match.model_validate_json(self.file(".json").read_bytes())

    def save_match(self, match: Match) -> None:
        with staged(self.file(".json"), replace=True) as partial:
            partial.write_text(match.model_dump_json(), encoding="utf-8")

    def transform(self) -> Transform:
        return load_transform(self.file(".safetensors"))


@dataclass(frozen=True, eq=False)
class FitJob:
    """`start` is the reference channel's index and an affine, if an earlier round found them."""

    member: Member
    start: tuple[int, np.ndarray] | None


@dataclass(frozen=True, eq=False)
class SampleJob:
    """`sources` holds where each node of a lattice over `grid` lies in the round's template."""

    member: Member
    grid: Grid
    sources: Volume
    interpolation: Interpolation


def fit_member(job: FitJob, registrar: Registrar) -> bool:
    """Register a stack to a round's template, and store its map and how well it fits."""
    member = job.member
    try:
        volume = member.read(registrar.settings)
        if job.start is None:
            fit = registrar.fit(volume)
        else:
            channel, affine = job.start
            reduced = registrar.target.reduce(volume.select(channel))
            start = Transform(affine, registrar.template.volume.grid, volume.grid)
            fit = registrar.deform(volume, Fit(start, channel, reduced))
        target = registrar.target
        if not fit.refined:
            fit = _roughly_refined(fit, target)
        offset, scale = _brightness(volume.select(fit.channel), fit.transform, target)
    except UsageError:
        raise
    except DlbrError as error:
        member.save_match(Match(problem=str(error)))
        return True
    with staged(member.file(".safetensors"), replace=True) as partial:
        save_transform(fit.transform, partial)
    member.save_match(
        Match(
            agreement=agreement_of(fit, target),
            channel=fit.channel,
            channel_name=volume.channels[fit.channel],
            offset=offset,
            scale=scale,
        )
    )
    return True


def sample_member(job: SampleJob, registrar: Registrar) -> bool:
    """Store a stack's reference channel in the mean shape, interpolated once from its raw voxels.

    It has the template's brightness, and is NaN where it was not imaged.
    """
    member, match = job.member, job.member.match()
    volume = member.read(registrar.settings).select(match.channel)
    points = member.transform().to_specimen(np.moveaxis(job.sources.data, 0, -1))
    positions = Image(as_tensor(points, CPU).movedim(-1, 0), job.sources.grid)
    moved = resample_stack(volume, positions, job.grid, job.interpolation)
    sample = np.full(job.grid.shape, np.nan, np.float16)
    for plane, values, imaged in zip(sample, moved.data[0], np.asarray(moved.imaged), strict=True):
        np.copyto(plane, ((values - match.offset) / match.scale).clip(-1, 4), where=imaged)
    with staged(member.file(".npy")) as partial:
        np.save(partial, sample)
    return True


def agreement_of(fit: Fit, target: Target) -> float:
    """Return the mean local correlation of a fitted stack with the template."""
    assert fit.transform.field is not None
    field = Image.of_field(fit.transform.field, target.device)
    return overall_agreement(target, fit.reduced, fit.transform.affine, field)


def _roughly_refined(fit: Fit, target: Target) -> Fit:
    """Refine a fit at every scale but the finest."""
    assert fit.transform.field is not None
    start = Image.of_field(fit.transform.field, target.device)
    field = refine(target, fit.reduced, fit.transform.affine, start, schedule=SCHEDULE[:-1])
    return replace(fit, transform=replace(fit.transform, field=target.cover(field).to_field()))


def _brightness(channel: Volume, transform: Transform, target: Target) -> tuple[float, float]:
    """Measure a channel's background, and its brightness relative to the template's."""
    grid = target.grid(2)
    points, in_tissue = transform.to_specimen(grid.points()), target.tissue_at(2).cpu().numpy()
    values = nearest_values(channel, points).astype(float)
    scanned = np.broadcast_to(
        True if channel.imaged is None else channel.imaged, channel.grid.shape
    )
    imaged = nearest_values(Volume(scanned, channel.grid), points) & np.isfinite(values)
    tissue, around = imaged & in_tissue, imaged & ~in_tissue
    if tissue.sum() >= _LEAST_TISSUE_POINTS:
        offset = np.median(values[around]) if around.any() else values[tissue].min()
        wanted = target.image.regridded(grid).values[0].cpu().numpy()[tissue].mean()
        if (scale := (values[tissue].mean() - offset) / wanted) > 0:
            return float(offset), float(scale)
    raise UnusableStack(f"No brain like the others was found in {channel.name}.")
