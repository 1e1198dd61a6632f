"""Many stacks into one folder. A batch survives bad files and interruptions, and resumes."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import claimed, remove_partial, updating
from napari_dlbr.io.results import recover_results
from napari_dlbr.io.stacks import find_unreadable
from napari_dlbr.io.summary import (
    Outcome,
    check_summary_is_ours,
    load_outcomes,
    mixed_slices,
    save_summary,
)
from napari_dlbr.workflows.batch.jobs import Finished
from napari_dlbr.workflows.batch.planning import assign_folders, list_parts
from napari_dlbr.workflows.batch.runners import run_here, run_on_cluster
from napari_dlbr.workflows.inputs import absolute, template_for
from napari_dlbr.workflows.review import refresh_summary

_SECONDS_BETWEEN_SUMMARIES = 10


def register_batch(
    inputs: Iterable[str | Path],
    out: str | Path,
    settings: Settings | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = silent,
    on_done: Callable[[Finished, int, int], None] | None = None,
) -> list[Outcome]:
    """Register stacks, or folders of them, each into a folder of its own inside `out`.

    A stack whose result is up to date is skipped. Reviews and repairs belong to a stack's content,
    and outlast new names and new settings.

    `on_done` hears of each stack as it ends, with
    how many have ended and how many there are. `scheduler` is a Dask scheduler's address.
    """
    settings, out, inputs = absolute(settings or Settings()), Path(out).absolute(), list(inputs)
    parts = list_parts(inputs, settings)
    if settings.mask is not None:
        parts = [part for part in parts if part.path.resolve() != settings.mask.resolve()]
        if len({part.path for part in parts}) > 1:
            raise UsageError("A mask belongs to one stack. Register that stack on its own.")
    unread = [Outcome(str(p.absolute()), "failed", why) for p, why in find_unreadable(inputs)]
    if not parts and not unread:
        raise UsageError(
            f"There is no stack in {', '.join(map(str, inputs))}. "
            "Name the files that the microscope wrote, or TIFF files, or their folder."
        )
    template = template_for(settings, progress)
    _check_request(settings, template, here=scheduler is None)

    with claimed(out):
        check_summary_is_ours(out)
        recover_results(out)
        earlier = load_outcomes(out)
        todo = assign_folders(parts, out)
        paths, folders = {str(part.path) for part in parts}, {job.folder.name for job in todo}
        paths |= {row.input for row in unread}
        # A stack that failed stays in the summary until it is tried again, or its file is gone.
        others = [r for r in earlier if r.result and r.result not in folders]
        others += [
            r for r in earlier if not r.result and r.input not in paths and Path(r.input).exists()
        ]
        outcomes: list[Outcome] = []
        saved = monotonic()

        def record(done: Finished) -> None:
            nonlocal saved
            outcomes.append(done.outcome)
            if on_done is not None:
                on_done(done, len(outcomes), len(todo) + len(unread))
            if monotonic() - saved > _SECONDS_BETWEEN_SUMMARIES:
                # A spreadsheet that has the summary open must not end the night's work.
                with suppress(DlbrError), updating(out):
                    save_summary(out, others + outcomes)
                saved = monotonic()

        try:
            for row in unread:
                record(Finished(row))
            run = run_here if scheduler is None else partial(run_on_cluster, scheduler)
            run(todo, template, settings, progress, record)
        finally:
            refresh_summary(out, [row for row in others + outcomes if not row.result])
        recover_results(out)
        remove_partial(out)
    if warning := mixed_slices(others + outcomes):
        logging.getLogger("napari_dlbr").warning(warning)
    return outcomes


def _check_request(settings: Settings, template: Template, *, here: bool) -> None:
    """Refuse settings that cannot work. The defaults can, so torch need not be waited for."""
    settings.check_applicable()
    if (
        settings.method != "default"
        or settings.weights
        or settings.device not in ("auto", "cpu")
        or settings.output_voxel_size
    ):
        from napari_dlbr.workflows.registrar import Registrar

        Registrar(template, settings if here else settings.model_copy(update={"device": "cpu"}))
