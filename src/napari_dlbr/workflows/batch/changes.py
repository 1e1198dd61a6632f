"""What has changed since a brain's result was made, and so how much must be done again.

Settings are compared by what they mean, so a new option, new shipped weights or new shipped
landmarks change nothing.
"""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.methods import METHOD_OPTIONS, METHODS
from napari_dlbr.core.options.fitting import FitOptions
from napari_dlbr.core.options.output import OutputOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.report import Report
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import channel_index
from napari_dlbr.io.results import is_complete, stored_transform
from napari_dlbr.io.stacks import describe
from napari_dlbr.workflows.batch.planning import Job
from napari_dlbr.workflows.decisions import doubt_of
from napari_dlbr.workflows.inputs import hash_stack

Outdated = Literal["map", "verdict", "output"]
"""The first part of a result that is out of date. The later ones then are too."""

_COMPARED_BY_MEANING = {"channel", "mask", "weights", "any_template", "grid", "preset"}


def outdated(job: Job, report: Report, settings: Settings, template: Template) -> Outdated | None:
    """Compare the result in a job's folder with what is now asked for."""
    before = Settings.checked(report.settings)
    if not (
        job.is_in(report)
        and report.provenance.input.sha256 == job.hashes[0]
        and report.provenance.template_sha256 == template.checksum
        and _same_fit(report, before, settings)
        and _same_grid(job, before, settings)
        and _same_channel(report, before, settings)
        and _same_mask(report, before.mask, settings.mask)
    ):
        return "map"
    settled = settings.channel is not None and "channel" in map(doubt_of, report.flags)
    if settled or not _same_landmarks(report, template):
        return "verdict"
    alike = all(getattr(before, n) == getattr(settings, n) for n in OutputOptions.model_fields)
    return None if alike and is_complete(job.folder, report) else "output"


def _same_fit(report: Report, before: Settings, settings: Settings) -> bool:
    method = METHODS[settings.method]
    unused = set(METHOD_OPTIONS) - set(method.options)
    names = {"axes", *FitOptions.model_fields} - _COMPARED_BY_MEANING - unused
    if any(getattr(before, name) != getattr(settings, name) for name in names):
        return False
    if settings.affine_only or not method.is_network:
        return settings.affine_only or before.shape == settings.shape
    if settings.weights is None:
        return before.weights is None or report.provenance.weights_sha256 is None
    return hashlib.sha256(settings.weights.read_bytes()).hexdigest() == (
        report.provenance.weights_sha256
    )


def _same_grid(job: Job, before: Settings, settings: Settings) -> bool:
    transform, part = stored_transform(job.folder), job.part
    if transform is None or transform.specimen_grid.shape != part.shape:
        return False
    if before.voxel_size == settings.voxel_size:
        return True
    stated = describe(part.path, axes=settings.axes)[(part.series or 1) - 1].voxel_size_um_zyx
    size = settings.voxel_size or stated
    return size is not None and np.allclose(size, transform.specimen_grid.spacing, 1e-6, 0)


def _same_channel(report: Report, before: Settings, settings: Settings) -> bool:
    if settings.channel is None:
        # A channel that was named for this brain, and that fitted, need not be searched for.
        return before.channel is None or report.status == "ok" or len(report.channels) == 1
    try:
        return channel_index(report.channels, settings.channel, "") == report.channel - 1
    except DlbrError:
        return False


def _same_mask(report: Report, before: Path | None, mask: Path | None) -> bool:
    if mask is None or before is None:
        return mask == before
    if report.provenance.mask_sha256 is not None:
        return hash_stack(mask) == report.provenance.mask_sha256
    # Format version 1 recorded no hash of the mask. Times are stored in whole seconds.
    fitted = datetime.fromisoformat(report.provenance.time).timestamp()
    return mask.name == before.name and mask.stat().st_mtime < fitted + 1


def _same_landmarks(report: Report, template: Template) -> bool:
    marks = template.landmarks
    if "supplied" not in (report.landmark_kind, marks.kind):
        return True
    stored = report.landmarks
    return [mark.name for mark in stored] == list(marks.names) and np.allclose(
        [(mark.z, mark.y, mark.x) for mark in stored], marks.points, atol=1e-3
    )
