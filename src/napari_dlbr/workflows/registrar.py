"""The path of a stack through a registration: read, pre-align, deform, resample, assess."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Concatenate

import numpy as np
import torch

from napari_dlbr.backend.devices import Processor
from napari_dlbr.backend.resample import output_grid, resample_stack, specimen_positions
from napari_dlbr.backend.threads import alongside
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import METHODS, Prealignment, load
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Report
from napari_dlbr.core.result import Result
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Pairs, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.divisions import divisions_named
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.fitting.target import Target
from napari_dlbr.io.stacks.companions import read_mask
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.io.weights import weights_for
from napari_dlbr.stages.assess.flags import judge
from napari_dlbr.stages.assess.metrics import score_fit, template_scorer
from napari_dlbr.stages.assess.presence import counted
from napari_dlbr.stages.assess.regions import Evidence, gather_evidence
from napari_dlbr.stages.deform.landmarks import repair_map
from napari_dlbr.stages.prealign.start import prealign
from napari_dlbr.workflows.inputs import Input, absolute, provenance, read_input, template_for
from napari_dlbr.workflows.targets import load_target

OnPose = Callable[[Transform, Volume], None]
"""Called with the affine alone, and the reference channel, as soon as they are found."""


def _on_device[**P, T](
    method: Callable[Concatenate["Registrar", P], T],
) -> Callable[Concatenate["Registrar", P], T]:
    """Run a method with its Registrar's threads, and again on the CPU if the GPU fails."""

    @wraps(method)
    def run(self: "Registrar", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.processor.run(lambda _: method(self, *args, **kwargs))

    return run


class Registrar:
    """Registers stacks to one template with one set of settings, and keeps what they share.

    `template` is a `Template`, anything that `load_template` takes, or None for the one that
    `settings` names. Settings that cannot work are refused here, before any stack is read.
    """

    def __init__(
        self, template: Template | str | Path | None, settings: Settings | None = None
    ) -> None:
        self.settings = settings or Settings()
        if isinstance(template, str | Path):
            self.settings = self.settings.model_copy(update={"template": str(template)})
        self.method = METHODS[self.settings.method]
        self.settings.check_applicable()
        if problem := self.method.missing():
            raise UsageError(problem)
        self.template = template if isinstance(template, Template) else template_for(self.settings)
        self.grid = output_grid(self.template.volume.grid, self.settings.output_voxel_size)
        self.weights = weights_for(self.settings, self.template)
        self.processor = Processor(self.settings.device)
        self._target: Target | None = None
        if self.settings.part is not None:
            divisions_named(self.template, self.settings.part)

    @property
    def device(self) -> torch.device:
        return self.processor.device

    @property
    def target(self) -> Target:
        """The template on the device. It keeps the pyramids, fitters and scorer."""
        if self._target is None or self._target.device.type != self.device.type:
            self._target = load_target(self.template, self.device)
        return self._target

    @_on_device
    def register(
        self,
        stack: Volume | str | Path | Input,
        *,
        progress: Progress = silent,
        on_pose: OnPose | None = None,
    ) -> Result:
        """Bring every channel of a stack into template space. Nothing is written."""
        progress("read", 0.0)
        read = stack if isinstance(stack, Input) else read_input(stack, self.settings)
        volume, watch = read.volume, read.stopwatch
        with watch("prealign"):
            start = self.prealign(volume, progress)
        if on_pose is not None:
            on_pose(start.transform, volume.select(start.channel))
        with watch("deform"):
            fit = self.deform(volume, start, progress)
        return self._resample_and_assess(read, fit, progress)

    @_on_device
    def fit(self, volume: Volume, progress: Progress = silent) -> Fit:
        """Find the map alone, with nothing resampled or scored."""
        return self.deform(volume, self.prealign(volume, progress), progress)

    @_on_device
    def revise(
        self,
        read: Input,
        before: Transform,
        channel: int,
        repairs: Sequence[Pairs],
        progress: Progress,
        *,
        refined: bool = True,
    ) -> Result:
        """Start from a stored map, refit it through each set of pairs in turn, and assess it."""
        volume = read.volume
        with read.stopwatch("deform"):
            reduced = self.target.reduce(volume.select(channel), self._mask(volume), before.affine)
            fit = Fit(before, channel, reduced, refined)
            for pairs in repairs:
                fit = repair_map(self.target, fit, pairs, progress)
        return self._resample_and_assess(read, fit, progress)

    def prealign(
        self, volume: Volume, progress: Progress = silent, how: Prealignment | None = None
    ) -> Fit:
        """Choose the reference channel, and find the affine map."""
        own = self.weights if self.settings.weights else None  # trained after their own
        how = how or self.settings.prealign or (own.recipe.prealign if own else "pose")
        return prealign(volume, self.target, self.settings, how, self._mask(volume), progress)

    def deform(self, volume: Volume, start: Fit, progress: Progress = silent) -> Fit:
        """Add the method's deformation to an affine map."""
        if self.settings.affine_only:
            return start
        deform = load(self.method.deform)
        return deform(volume, start, self.target, self.settings, self.weights, progress)

    def _resample_and_assess(self, read: Input, fit: Fit, progress: Progress) -> Result:
        # Assessing is many small steps, which cannot keep several cores busy by themselves.
        assessed = alongside(partial(self._assess, read, fit))
        with read.stopwatch("resample"):
            registered, coverage = self.resample(read.volume, fit.transform, progress)
        with read.stopwatch("assess"):
            progress("assess", 0.0)
            report, evidence = assessed()
            coverage = counted(coverage, fit, evidence.presence)
            progress("assess", 1.0)
        report = report.model_copy(update={"seconds": dict(read.stopwatch.seconds)})
        scored = self.target.cached(template_scorer).volume
        return Result(fit.transform, registered, coverage, scored, report, evidence.error)

    def resample(
        self, volume: Volume, transform: Transform, progress: Progress = silent
    ) -> tuple[Volume, Volume]:
        """Pull every raw channel through a map once, and record where the scan reached."""
        check_voxels((len(volume.data), *self.grid.shape), volume.data.dtype)
        positions, how = specimen_positions(transform, self.device), self.settings.interpolation
        registered = resample_stack(volume, positions, self.grid, how, progress)
        coverage = np.asarray(registered.imaged).view(np.uint8)
        return registered, Volume(coverage, self.grid, ("coverage",))

    def _assess(self, read: Input, fit: Fit) -> tuple[Report, Evidence]:
        """Score a fit, and give it its status and flags."""
        evidence = gather_evidence(self.target, fit)
        verdict = judge(evidence, read.volume, fit)
        reference = read.volume.select(fit.channel)
        narrow = partial(counted, fit=fit, presence=evidence.presence)
        metrics, landmarks = score_fit(
            self.target, reference, fit.transform, evidence.folded_share, narrow
        )
        weights, device = self.weights.checksum if self.weights else None, str(self.device)
        report = Report(
            status=verdict.status,
            flags=verdict.flags,
            error_um=verdict.error_um,
            covers=verdict.covers,
            metrics=metrics,
            agreement=evidence.agreement,
            landmarks=landmarks,
            landmark_kind=self.template.landmarks.kind,
            landmark_radii_um_zyx=list(self.template.landmarks.radii),
            regions=evidence.regions,
            channel=fit.channel + 1,
            channels=list(read.volume.channels),
            seconds={},
            settings=absolute(self.settings).model_dump(mode="json"),
            provenance=provenance(
                read,
                fit.transform,
                self.settings,
                self.template,
                weights,
                device,
                self.processor.notes,
            ),
        )
        return report, evidence

    def _mask(self, volume: Volume) -> Volume | None:
        return None if self.settings.mask is None else read_mask(self.settings.mask, volume.grid)


def register(
    stack: Volume | str | Path,
    template: Template | None = None,
    settings: Settings | None = None,
    *,
    progress: Progress = silent,
    on_pose: OnPose | None = None,
) -> Result:
    """Bring every channel of one stack into template space. For several, use a `Registrar`."""
    template = template or template_for(settings or Settings(), progress)
    return Registrar(template, settings).register(stack, progress=progress, on_pose=on_pose)
