"""Many stacks into one folder. A batch survives bad files and interruptions, and resumes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import claimed, remove_partial
from napari_dlbr.io.results import settle_all
from napari_dlbr.io.stacks import find_stacks
from napari_dlbr.io.summary import Outcome, check_summary_is_ours, load_outcomes, save_summary
from napari_dlbr.workflows.batch.jobs import Done
from napari_dlbr.workflows.batch.planning import assign_folders, parts_of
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
    on_done: Callable[[Done, int, int], None] | None = None,
) -> list[Outcome]:
    """Register stacks, or folders of them, each into a folder of its own inside `out`.

    A stack whose result is up to date is skipped. `on_done` hears of each stack as it ends, with
    how many have ended and how many there are. `scheduler` is a Dask scheduler's address.
    """
    settings, out, inputs = absolute(settings or Settings()), Path(out).absolute(), list(inputs)
    parts = [part for path in find_stacks(inputs) for part in parts_of(path, settings)]
    if settings.mask is not None:
        parts = [part for part in parts if part.path.resolve() != settings.mask.resolve()]
        if len({part.path for part in parts}) > 1:
            raise UsageError("A mask belongs to one stack. Register that stack on its own.")
    if not parts:
        raise UsageError(
            f"There is no stack in {', '.join(map(str, inputs))}. "
            "Name TIFF, LSM, CZI, LIF, ND2, NRRD, MHD, NIfTI or OME-Zarr files, or their folder."
        )
    template = template_for(settings, progress)
    _check_request(settings, template, here=scheduler is None)

    with claimed(out):
        check_summary_is_ours(out)
        settle_all(out)
        earlier = load_outcomes(out)
        todo = assign_folders(parts, out, earlier)
        paths, folders = {str(part.path) for part in parts}, {job.folder.name for job in todo}
        others = [
            r for r in earlier if (r.result not in folders if r.result else r.input not in paths)
        ]
        if scheduler is None:
            running = run_here(todo, template, settings, progress)
        else:
            running = run_on_cluster(scheduler, todo, template, settings, progress)
        outcomes: list[Outcome] = []
        saved = monotonic()
        try:
            for done in running:
                outcomes.append(done.outcome)
                if on_done is not None:
                    on_done(done, len(outcomes), len(todo))
                if monotonic() - saved > _SECONDS_BETWEEN_SUMMARIES:
                    # A spreadsheet that has the summary open must not end the night's work.
                    with suppress(DlbrError):
                        save_summary(out, others + outcomes)
                    saved = monotonic()
        finally:
            running.close()
            refresh_summary(out, [row for row in others + outcomes if not row.result])
        settle_all(out)
        remove_partial(out)
    return outcomes


def _check_request(settings: Settings, template: Template, *, here: bool) -> None:
    """Refuse settings that cannot work. The defaults can, so torch need not be waited for."""
    if (
        settings.method != "default"
        or settings.weights
        or settings.device not in ("auto", "cpu")
        or settings.output_voxel_size
    ):
        from napari_dlbr.workflows.registrar import Registrar

        Registrar(template, settings if here else settings.model_copy(update={"device": "cpu"}))
