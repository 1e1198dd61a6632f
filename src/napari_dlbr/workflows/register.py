"""Register one stack: read, pre-align, deform, resample, assess."""

import logging
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np
import torch

from napari_dlbr.backend.devices import CPU, pick_device
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.sampling import as_tensor
from napari_dlbr.core.methods import PAPER_SEED
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.report import Provenance, Report, Source, now
from napari_dlbr.core.result import Result
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.stacks.limits import check_voxels
from napari_dlbr.stages.assess.flags import judge
from napari_dlbr.stages.assess.metrics import SCORED_VOXELS, scorer_for
from napari_dlbr.stages.assess.regions import gather_evidence
from napari_dlbr.stages.deform.baselines import toolkit_packages
from napari_dlbr.stages.deform.refine import no_field
from napari_dlbr.stages.percentiles import percentile_range, rescale
from napari_dlbr.stages.resample import output_grid, resample, specimen_positions
from napari_dlbr.stages.target import Target, prepare_target
from napari_dlbr.workflows import inputs
from napari_dlbr.workflows.fit import Fit, OnPose, fit
from napari_dlbr.workflows.stopwatch import Stopwatch

_OUT_OF_MEMORY = "The GPU ran out of memory, so the CPU did the work."


def register(
    stack: Volume | str | Path,
    template: Template | None = None,
    settings: Settings | None = None,
    *,
    progress: Progress = silent,
    on_pose: OnPose | None = None,
) -> Result:
    """Bring every channel of a stack into template space. Nothing is written.

    Without `template`, the one that `settings` names is loaded; pass it to reuse it.
    """
    settings = settings or Settings()
    watch = Stopwatch()
    with watch("read"):
        progress("read", 0.0)
        if isinstance(stack, Volume):
            if settings.voxel_size is not None:
                stack = replace(stack, grid=replace(stack.grid, spacing=settings.voxel_size))
            source = inputs.source_of_volume(stack)
        else:
            path, series, time_point = Path(stack), settings.series, settings.time_point
            stack = read_stack(
                path, series=series, time_point=time_point, voxel_size=settings.voxel_size
            )
            source = Source(
                name=stack.name,
                path=str(path.absolute()),
                series=series,
                time_point=time_point,
                sha256=inputs.hash_stack(path),
            )
        template = template or inputs.template_for(settings, progress)
    return register_read(stack, source, template, settings, progress, watch, on_pose)


def register_read(
    stack: Volume,
    source: Source,
    template: Template,
    settings: Settings,
    progress: Progress,
    watch: Stopwatch,
    on_pose: OnPose | None = None,
) -> Result:
    """`register`, for a stack that has been read and hashed already."""

    def fit_to(target: Target) -> Fit:
        return fit(stack, target, settings, progress, watch, on_pose)

    return complete(fit_to, stack, source, template, settings, progress, watch)


def complete(
    fit_to: Callable[[Target], Fit],
    stack: Volume,
    source: Source,
    template: Template,
    settings: Settings,
    progress: Progress,
    watch: Stopwatch,
) -> Result:
    """Fit, resample and assess on the chosen device, or on the CPU if its memory runs out."""
    grid = output_grid(template.volume.grid, settings.output_voxel_size)
    check_voxels((len(stack.data), *grid.shape), stack.data.dtype)

    def run(device: torch.device, notes: list[str]) -> Result:
        with watch("prealign"):
            target = prepare_target(template, device)
        found = fit_to(target)
        with watch("resample"):
            positions = specimen_positions(found.transform, device)
            imaged = np.zeros(grid.shape, np.uint8)
            registered = resample(stack, positions, grid, settings.interpolation, progress, imaged)
        with watch("assess"):
            provenance = _provenance(found, stack, source, target, settings, notes)
            report = _assess(found, positions, stack, target, settings, provenance, progress)
        report = report.model_copy(update={"seconds": dict(watch.seconds)})
        coverage = Volume(imaged, grid, ("coverage",))
        scored = scorer_for(template, device).volume
        return Result(found.transform, registered, coverage, scored, report)

    try:
        return run(pick_device(settings.device), [])
    except torch.OutOfMemoryError:
        logging.getLogger("napari_dlbr").warning(_OUT_OF_MEMORY)
    # Outside the handler, whose traceback keeps the GPU's tensors alive.
    torch.cuda.empty_cache()
    return run(CPU, [_OUT_OF_MEMORY])


def _assess(
    found: Fit,
    positions: Image,
    stack: Volume,
    target: Target,
    settings: Settings,
    provenance: Provenance,
    progress: Progress,
) -> Report:
    transform, device = found.transform, target.device
    progress("assess", 0.0)
    field = no_field(target) if transform.field is None else Image.of_field(transform.field, device)
    evidence = gather_evidence(
        target, found.reduced, transform.affine, field, refined=found.refined
    )
    status, flags = judge(evidence, stack, transform.affine, found.choice)

    # Sampled afresh, so that the scores do not depend on the grid or interpolation of the output.
    scorer, reference = scorer_for(target.template, device), stack.select(found.channel)
    report = part_of(progress, "assess", 0.3, 0.7)
    moved = resample(reference, positions, scorer.volume.grid, progress=report).data[0]
    moved = rescale(moved, *percentile_range(reference, SCORED_VOXELS // 2))
    metrics, landmarks = scorer.score(as_tensor(moved, device), evidence.folded_share)
    progress("assess", 1.0)
    return Report(
        status=status,
        flags=flags,
        metrics=metrics,
        agreement=evidence.agreement,
        landmarks=landmarks,
        landmark_kind=scorer.landmarks.kind,
        landmark_radii_um_zyx=list(scorer.landmarks.radii),
        regions=evidence.regions,
        channel=found.channel + 1,
        channels=list(stack.channels),
        seconds={},
        settings=inputs.absolute(settings).model_dump(mode="json"),
        provenance=provenance,
    )


def _provenance(
    found: Fit, stack: Volume, source: Source, target: Target, settings: Settings, notes: list[str]
) -> Provenance:
    template, checksum = target.template, found.weights_sha256
    packages = ["napari-dlbr", "numpy", "torch"]
    if settings.method != "default":
        packages += ["SimpleITK", *toolkit_packages(settings.method)]
    return Provenance(
        input=source,
        template=template.name,
        template_sha256=template.checksum,
        weights_sha256=checksum,
        fingerprint=inputs.fingerprint(source, settings, template, checksum),
        versions={"python": python_version()} | {name: version(name) for name in packages},
        device=str(target.device),
        seed=None if settings.method == "default" else PAPER_SEED,
        mirrored=bool(np.linalg.det(found.transform.affine) < 0),
        stored_mirrored=stack.grid.mirrored,
        time=now(),
        notes=notes,
    )
