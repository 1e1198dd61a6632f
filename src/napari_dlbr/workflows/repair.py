"""Refit a saved result with a few landmark pairs, and score it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Edit, Report, Source, now
from napari_dlbr.core.result import Result
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Pairs, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import claimed
from napari_dlbr.io.landmarks import read_pairs
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import (
    earlier_results,
    is_or_was_result,
    load_result,
    save_result,
    settle,
)
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.workflows import inputs
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.review import refresh_batch_of
from napari_dlbr.workflows.stopwatch import Stopwatch

MOST_PAIRS = 1000
_REFINEMENT_ALONE = {"method": "default", "use_network": False, "weights": None}


def repair(
    result: str | Path,
    pairs: str | Path | Pairs,
    *,
    stack: Volume | str | Path | None = None,
    template: Template | str | Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Result:
    """Replace a result by one that honours the pairs. The old one moves to its `earlier` folder.

    `pairs` is a CSV, or (template points, specimen points) in µm and z, y, x order. `stack` and
    `template` are needed only if they are no longer where the result remembers them.
    """
    with _held(result) as folder:
        return _repair(folder, pairs, stack, template, device, progress)


@contextmanager
def _held(result: str | Path) -> Iterator[Path]:
    """A result that no other run may repair meanwhile, with any half-done change completed."""
    folder = Path(result).resolve()
    if not is_or_was_result(folder):
        load_report(folder)  # it says what is wrong, before a lock is made
    with claimed(folder.parent, folder.name):
        settle(folder)
        yield folder


def _repair(
    folder: Path,
    pairs: str | Path | Pairs,
    stack: Volume | str | Path | None,
    template: Template | str | Path | None,
    device: str,
    progress: Progress,
) -> Result:
    watch = Stopwatch()
    with watch("read"):
        report, before = load_report(folder), load_transform(folder)
        points, partners = read_pairs(Path(pairs)) if isinstance(pairs, str | Path) else pairs
        _check_pairs(points, partners, before)
        settings = Settings.checked(report.settings | _REFINEMENT_ALONE | {"device": device})
        if isinstance(template, str | Path):
            settings = Settings.checked(settings.model_dump() | {"template": str(template)})
        fixed = _same_template(report, settings, template, progress)
        volume, source = _same_stack(report, before, stack)
    repaired = Registrar(fixed, settings).repair(
        inputs.Input(volume, source, watch),
        before,
        report.channel - 1,
        (points, partners),
        progress,
    )
    misses = np.linalg.norm(repaired.transform.to_specimen(points) - partners, axis=1)
    edit = Edit(
        time=now(),
        template_points=points[:, ::-1].tolist(),
        specimen_points=partners[:, ::-1].tolist(),
        misses_um=misses.tolist(),
    )
    # The fingerprint stays, so that running the batch again does not undo the repair.
    kept = report.provenance.model_dump(include={"fingerprint", "weights_sha256"})
    provenance = repaired.report.provenance.model_copy(
        update=kept | {"edits": [*report.provenance.edits, edit]}
    )
    stored = report.settings | {"device": device, "template": repaired.report.settings["template"]}
    report = repaired.report.model_copy(update={"provenance": provenance, "settings": stored})
    progress("write", 0.0)
    report = save_result(replace(repaired, report=report), folder, supersede=True)
    refresh_batch_of(folder)
    return replace(repaired, report=report)


def raw_stack(result: str | Path, stack: str | Path | None = None) -> Volume:
    """The stack that a result was made from. `stack` is needed only if it has moved."""
    return _same_stack(load_report(result), load_transform(result), stack)[0]


def before_repair(result: str | Path) -> Path | None:
    """The folder that keeps a result as it was before its last repair, if it had one."""
    provenance = load_report(result).provenance
    wanted = provenance.fingerprint, provenance.edits[:-1]
    for folder in reversed(earlier_results(Path(result))) if provenance.edits else ():
        earlier = load_report(folder).provenance
        if (earlier.fingerprint, earlier.edits) == wanted:
            return folder
    return None


def undo_repair(result: str | Path) -> Result:
    """Go back one repair. The repaired result is kept too, in the `earlier` folder."""
    with _held(result) as folder:
        if (earlier := before_repair(folder)) is None:
            raise UsageError(f"{result} has no repair to undo.")
        restored = load_result(earlier)
        save_result(restored, folder, supersede=True)
    refresh_batch_of(folder)
    return restored


def _check_pairs(points: np.ndarray, partners: np.ndarray, transform: Transform) -> None:
    if not 1 <= len(points) <= MOST_PAIRS:
        raise UsageError(f"A repair takes 1 to {MOST_PAIRS} pairs, and got {len(points)}.")
    sides = (
        ("template", points, transform.template_grid),
        ("specimen", partners, transform.specimen_grid),
    )
    for side, placed, grid in sides:
        # A click at the very edge of a scan is fine.
        roomy = grid.around(grid.centre, (1, 1, 1), 1.2 * grid.extent)
        for z, y, x in placed[~roomy.contains(placed)]:
            raise UsageError(
                f"The {side} point at x {x:g}, y {y:g}, z {z:g} lies outside the {side}. Give "
                "points in micrometres, with the specimen as BigWarp's moving image."
            )


def _same_template(
    report: Report, settings: Settings, given: Template | str | Path | None, progress: Progress
) -> Template:
    template = given if isinstance(given, Template) else inputs.template_for(settings, progress)
    if template.checksum != report.provenance.template_sha256:
        raise UsageError(
            f"{template.name} is not the template that this result was registered to "
            f"({report.provenance.template}). Name that one with `template`."
        )
    return template


def _same_stack(
    report: Report, transform: Transform, given: Volume | str | Path | None
) -> tuple[Volume, Source]:
    source, grid = report.provenance.input, transform.specimen_grid
    if isinstance(given, Volume):
        if given.data.shape != (len(report.channels), *grid.shape):
            raise UsageError(f"{given.name} has another shape than {source.name}. Pass that stack.")
        return replace(given, grid=grid), source
    path = given or source.path
    if path is None or not Path(path).exists():
        raise UnreadableFile(
            f"A repair needs the raw stack, and {path or source.name} is not there. "
            "Say where it is with `stack`."
        )
    if inputs.hash_stack(Path(path)) != source.sha256:
        raise UnreadableFile(
            f"{path} is not the stack that this result was made from, or has changed since. "
            "Name the original with `stack`, or register it again."
        )
    volume = read_stack(
        path, series=source.series, time_point=source.time_point, voxel_size=grid.spacing
    )
    return volume, source.model_copy(update={"path": str(Path(path).resolve())})
