"""A whole study, here or on a Dask cluster. It resumes, and tries failed cases again."""

import logging
import platform
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from napari_dlbr.backend.threads import usable_cores
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import format_shape
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.options.study import Study
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import claimed, require_new
from napari_dlbr.io.table_writing import begins_with
from napari_dlbr.study.benchmark import report
from napari_dlbr.study.benchmark.methods import StudyMethod, choose_methods
from napari_dlbr.study.benchmark.rows import Footprint, Row
from napari_dlbr.study.benchmark.scoring import grid_scorer
from napari_dlbr.study.benchmark.trials import failure, featured, run_case
from napari_dlbr.study.data.cases import Case, find_cases
from napari_dlbr.workflows.cluster import WORKERS_DIED, on_cluster
from napari_dlbr.workflows.inputs import absolute, template_for
from napari_dlbr.workflows.registrar import Registrar

_FIRST_SEED = 2000


def benchmark(
    data: str | Path,
    out: str | Path,
    study: Study | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> list[Row]:
    """Run every method on every stack, and write `cases.csv` and `report.html` into `out`."""
    study, out = absolute(study or Study()), Path(out).absolute()
    study.check_one_grid()
    cases, template = study_cases(data, study), template_for(study, progress)
    compared = choose_methods(study, template)
    return run_study(cases, compared, study, template, out, scheduler, progress)


def study_cases(data: str | Path, study: Study) -> list[Case]:
    cases = find_cases(data, study, first_seed=_FIRST_SEED, upright=study.prealign == "paper")
    if not cases:
        raise UsageError(f"There is no stack in {data}. Name a folder that holds some.")
    return cases


def run_study(
    cases: list[Case],
    compared: list[StudyMethod],
    study: Study,
    template: Template,
    out: Path,
    scheduler: str | None,
    progress: Progress,
    footprints: Sequence[Footprint] = (),
) -> list[Row]:
    registrar = Registrar(template, Settings.from_stack_options(study))
    with claimed(out):
        if not begins_with(out / report.CASES_FILE, report.FIRST_COLUMNS):
            for name in (report.CASES_FILE, report.REPORT_PAGE, report.DETAILS):
                require_new(out / name)
            report.save_cases(out, [])
        work = partial(run_case, compared=compared, study=study, out=out)

        def run_all(_: torch.device) -> list[Row]:
            found, running = {}, _run(work, cases, registrar, progress)
            if scheduler is not None:
                running = on_cluster(scheduler, work, cases, registrar.settings, template, progress)
            with closing(running):
                for case, done in running:
                    found[case] = done or [failure(case, each, WORKERS_DIED) for each in compared]
                    report.save_cases(out, [row for each in cases for row in found.get(each, [])])
            return [row for case in cases for row in found[case]]

        rows = registrar.processor.run(run_all)
        progress("report", 0.0)
        facts = _facts(study, template, registrar.device)
        scorer = registrar.target.cached(grid_scorer, study.shape)
        report.save_report(out, rows, scorer, featured(compared).name, facts, footprints)
    for method in dict.fromkeys(row.method for row in rows if row.trained_on):
        logging.getLogger("napari_dlbr").warning(
            "Warning: %s was trained on some of these stacks, so its scores flatter it.", method
        )
    if lost := dict.fromkeys(row.case for row in rows if row.prealigned is False):
        logging.getLogger("napari_dlbr").warning(
            "The shared pre-alignment failed on %s, so the scores there say little.",
            ", ".join(lost),
        )
    return rows


def _run(
    work: Callable[..., list[Row]], cases: list[Case], registrar: Registrar, progress: Progress
) -> Generator[tuple[Case, list[Row] | None]]:
    for done, case in enumerate(cases):
        span = part_of(progress, "benchmark", done / len(cases), (done + 1) / len(cases))
        yield case, work(case, registrar=registrar, progress=span)


def _facts(study: Study, template: Template, device: torch.device) -> dict[str, str]:
    cores = f"{torch.get_num_threads()} of {usable_cores()} cores"
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    return {
        "Template": f"{template.name}, with {template.landmarks.kind} landmarks",
        "Scored on": format_shape(study.shape),
        "Pre-alignment": "the paper's affine" if study.prealign == "paper" else "our pose search",
        "Hardware": f"{platform.system()} {platform.machine()}, {cores}{gpu}",
    }
