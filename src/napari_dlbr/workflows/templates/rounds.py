"""One round of building a template: register every stack, and average them in their mean shape."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.options.templates import BuildOptions
from napari_dlbr.core.progress import Progress, part_of
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.groupwise import mean_shape, robust_mean
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.workflows.cluster import WORKERS_DIED, on_cluster
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.templates.members import (
    FitJob,
    Match,
    Member,
    SampleJob,
    fit_member,
    sample_member,
)
from napari_dlbr.workflows.templates.outlines import Outline, grid_around, nearest_axes

_LEAST_AGREEMENT = 0.4
_LEAST_SHARE_OF_USUAL = 0.75
_TRUSTED_SHARE_OF_USUAL = 0.97
_BRIGHT_TISSUE = 2**15  # in the 16-bit image, which leaves room for twice as bright
_SAMPLES_AT_ONCE = 100_000


class Round:
    """A folder with a template, and whatever has been worked out from it so far.

    A `rough` round leaves out the finest scale of the fit, which takes most of its time.
    """

    def __init__(
        self,
        folder: Path,
        members: Sequence[Member],
        options: BuildOptions,
        scheduler: str | None,
        *,
        rough: bool = False,
    ) -> None:
        self.options, self.scheduler, self.rough = options, scheduler, rough
        self.members = [replace(member, folder=folder) for member in members]
        self.template_folder = folder / "template"

    @cached_property
    def registrar(self) -> Registrar:
        settings = self.options.settings(template=str(self.template_folder), refine=not self.rough)
        return Registrar(None, settings)

    def fit(self, earlier: "Round | None", progress: Progress) -> None:
        """Register the stacks that have no map yet.

        One that fitted the earlier round as well as most keeps its pose. The rest are searched.
        """
        matches = {member: member.match() for member in (earlier.usable() if earlier else [])}
        usual = np.median([match.agreement for match in matches.values()] or 0)
        starts = {
            member.key: (match.channel, member.transform().affine)
            for member, match in matches.items()
            if match.agreement >= _TRUSTED_SHARE_OF_USUAL * usual
        }
        jobs = [FitJob(m, starts.get(m.key)) for m in self.members if not m.file(".json").exists()]
        for job in self._run(fit_member, jobs, progress):
            job.member.save_match(Match(problem=WORKERS_DIED))

    def problems(self) -> dict[Member, str]:
        """Say why each stack that is left out of this round's mean is left out."""
        matches = {member: member.match() for member in self.members}
        usual = np.median([match.agreement for match in matches.values()])
        least = max(_LEAST_AGREEMENT, _LEAST_SHARE_OF_USUAL * usual)
        unlike = "It fits far worse than a brain of the same stain would. Check the stack."
        return {m: x.problem or unlike for m, x in matches.items() if x.agreement < least}

    def usable(self) -> list[Member]:
        problems = self.problems()
        return [member for member in self.members if member not in problems]

    def failure(self) -> str:
        """Explain that too few stacks fit, with some of the causes."""
        causes = [f"{m.part.name}: {why}" for m, why in list(self.problems().items())[:3]]
        return (
            "Most of the stacks do not fit one another. Check that they show the same organ, "
            f"and check `channel` and `voxel_size`. {' '.join(causes)}"
        )

    def average(self, progress: Progress, *, final: bool) -> Volume:
        """Average the usable stacks in their mean shape. Only the `final` mean has full size."""
        if len(members := self.usable()) < 2:
            raise DlbrError(self.failure())
        maps = [member.transform() for member in members]
        grid, sources = self._mean_space(maps, final)
        check_voxels(grid.shape, np.dtype(np.uint16))
        jobs = [
            SampleJob(member, grid, sources, "cubic" if final else "linear")
            for member in members
            if not member.file(".npy").exists()
        ]
        for job in self._run(sample_member, jobs, part_of(progress, "average", 0, 0.7)):
            raise DlbrError(f"{job.member.part.path}: {WORKERS_DIED}")

        mean = np.empty(grid.shape, np.uint16)

        def average_plane(z: int) -> None:
            # Opening the files anew keeps only this plane of them in memory.
            samples = np.stack([np.load(m.file(".npy"), mmap_mode="r")[z] for m in members])
            pieces = np.array_split(
                samples, min(samples.size // _SAMPLES_AT_ONCE + 1, grid.shape[1]), 1
            )
            plane = np.concatenate([robust_mean(piece) for piece in pieces])
            mean[z] = np.rint(plane * _BRIGHT_TISSUE).clip(0, 2**16 - 1)

        report = part_of(progress, "average", 0.7, 1)
        in_parallel(average_plane, range(len(mean)), lambda share: report("", share))
        return Volume(mean, grid, (members[0].match().channel_name,), "template")

    def drop_samples(self) -> None:
        """Free the disk of the resampled stacks, once their mean is stored."""
        for member in self.members:
            member.file(".npy").unlink(missing_ok=True)

    def _mean_space(self, maps: Sequence[Transform], final: bool) -> tuple[Grid, Volume]:
        """Return a grid around the mean shape, and where its lattice lies in this template."""
        image, step = self.registrar.template.volume, 2 * self.registrar.target.spacing
        tissue = Outline.of(image).points
        shape = mean_shape(maps, tissue, image.grid.respaced(2 * step, margin=1))
        voxel_size = np.median([_voxel_size(each) for each in maps], axis=0)
        if final and self.options.output_voxel_size:
            voxel_size = np.array(self.options.output_voxel_size)
        grid = grid_around(shape.to_specimen(tissue), voxel_size, coarse=not final)
        lattice = grid.respaced(step, margin=1)
        return grid, Volume(np.moveaxis(shape.to_template(lattice.points()), -1, 0), lattice)

    def _run[Job](
        self, work: Callable[[Job, Registrar], bool], jobs: Sequence[Job], progress: Progress
    ) -> list[Job]:
        """Do jobs here or on the cluster, and return those that killed their workers."""
        if jobs and self.scheduler is not None:
            shared = self.registrar.settings, self.registrar.template, progress
            ended = on_cluster(self.scheduler, work, jobs, *shared)
            return [job for job, done in ended if done is None]
        for number, job in enumerate(jobs):
            progress("", number / len(jobs))
            work(job, self.registrar)
        return []


def _voxel_size(transform: Transform) -> np.ndarray:
    """Return a specimen's voxel size, in the order of the template's axes."""
    grid = transform.specimen_grid
    return np.take(grid.spacing, nearest_axes(transform.affine[:3, :3].T @ grid.direction))
