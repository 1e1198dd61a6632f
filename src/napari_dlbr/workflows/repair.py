"""Refit a saved result with a few landmark pairs, and score it again."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.core.methods import METHOD_OPTIONS
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Report, Source, now
from napari_dlbr.core.result import Result
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Pairs, Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import claimed
from napari_dlbr.io.frames import Coordinates
from napari_dlbr.io.landmarks import load_pairs
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import (
    earlier_results,
    is_complete,
    load_result,
    save_result,
)
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.workflows import inputs
from napari_dlbr.workflows.decisions import pairs_of, record_repairs
from napari_dlbr.workflows.inputs import current_series
from napari_dlbr.workflows.raw_stacks import read_same_stack
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.review import refresh_batch_of, result_folder
from napari_dlbr.workflows.stopwatch import Stopwatch

MOST_PAIRS = 1000


def repair(
    result: str | Path,
    pairs: str | Path | Pairs,
    *,
    stack: Volume | str | Path | None = None,
    template: Template | str | Path | None = None,
    coordinates: Coordinates = "auto",
    device: str = "auto",
    progress: Progress = silent,
) -> Result:
    """Replace a result by one that honours the pairs. The old one moves to its `earlier` folder.

    `pairs` is a CSV in the given `coordinates`, or (template points, specimen points) in µm and
    z, y, x order. `stack` and `template` are needed only if they have moved.
    """
    folder = result_folder(result)
    with claimed(folder.parent, folder.name):
        report, before = load_report(folder), load_transform(folder)
        if isinstance(pairs, str | Path):
            table = load_pairs(pairs, before.template_grid, before.specimen_grid, coordinates)
            pairs = table.template, table.specimen
            for note in table.notes:
                logging.getLogger("napari_dlbr").warning(note)
        _check_pairs(*pairs, before)
        # A repair runs the refinement alone, whichever method made the map.
        unused = {name: Settings.model_fields[name].default for name in ("method", *METHOD_OPTIONS)}
        changes = unused | {"use_network": False, "device": device}
        registrar, read = _reopen(report, before, stack, template, changes, progress)
        repaired = registrar.revise(read, before, report.channel - 1, [pairs], progress)
        where = {name: repaired.report.settings[name] for name in ("template", "device")}
        repaired = repaired.with_report(settings=report.settings | where)
        return _supersede(record_repairs(repaired, report, [(now(), pairs)]), folder, progress)


def _reopen(
    report: Report,
    transform: Transform,
    stack: Volume | str | Path | None,
    template: Template | str | Path | None,
    changes: dict[str, object],
    progress: Progress,
) -> tuple[Registrar, inputs.Input]:
    """Load the template and the raw stack that a result was made from."""
    watch, settings = Stopwatch(), Settings.checked(report.settings | changes)
    if isinstance(template, str | Path):
        settings = settings.model_copy(update={"template": str(template)})
    with watch("read"):
        fixed = _same_template(report, settings, template, progress)
        volume, source = _same_stack(report, transform, stack)
    return Registrar(fixed, settings), inputs.Input(volume, source, watch)


def _supersede(result: Result, folder: Path, progress: Progress) -> Result:
    progress("write", 0.0)
    report = save_result(result, folder, supersede=True)
    refresh_batch_of(folder)
    return replace(result, report=report)


def raw_stack(result: str | Path, stack: str | Path | None = None) -> Volume:
    """The stack that a result was made from. `stack` is needed only if it has moved."""
    return _same_stack(load_report(result), load_transform(result), stack)[0]


def before_repair(result: str | Path) -> Path | None:
    """Return the folder that keeps a result as it was before its last repair, if one does."""
    provenance = load_report(result).provenance
    wanted = provenance.fingerprint, provenance.edits[:-1]
    for folder in reversed(earlier_results(Path(result))) if provenance.edits else ():
        with suppress(UnreadableFile):
            earlier = load_report(folder)
            found = earlier.provenance.fingerprint, earlier.provenance.edits
            if found == wanted and is_complete(folder, earlier):
                return folder
    return None


def undo_repair(result: str | Path, *, progress: Progress = silent) -> Result:
    """Go back one repair. The repaired result is kept too, in the `earlier` folder.

    If the brain has been fitted anew since that repair, it is fitted again without it.
    """
    folder = result_folder(result)
    with claimed(folder.parent, folder.name):
        report = load_report(folder)
        if not report.provenance.edits:
            raise UsageError(f"{result} has no repair to undo.")
        if (earlier := before_repair(folder)) is not None:
            restored = load_result(earlier)
            restored = restored.with_provenance(input=report.provenance.input)
            restored = restored.with_report(format_version=report.format_version)
        else:
            registrar, read = _reopen(report, load_transform(folder), None, None, {}, progress)
            restored = registrar.register(read, progress=progress)
            if repairs := [(edit.time, pairs_of(edit)) for edit in report.provenance.edits[:-1]]:
                restored = repeat_repairs(registrar, read, restored, repairs, progress)
        return _supersede(restored, folder, progress)


def repeat_repairs(
    registrar: Registrar,
    read: inputs.Input,
    fitted: Result,
    repairs: list[tuple[str, Pairs]],
    progress: Progress,
) -> Result:
    """Make earlier repairs, each given with its time, again on a new fit."""
    channel, sets = fitted.report.channel - 1, [pairs for _, pairs in repairs]
    revised = registrar.revise(read, fitted.transform, channel, sets, progress)
    return record_repairs(revised, fitted.report, repairs)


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
    path = Path(path)
    if (volume := read_same_stack(report, grid, path)) is None:
        raise UnreadableFile(
            f"{path} is not the stack that this result was made from, or has changed since. "
            "Name the original with `stack`, or register it again."
        )
    now_at = {"path": str(path.resolve()), "series": current_series(report, path)}
    return volume, source.model_copy(update=now_at)
