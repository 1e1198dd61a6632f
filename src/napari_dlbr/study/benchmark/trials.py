"""Every method on one stack. A finished row is kept, and is not worked out again."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import torch

from napari_dlbr.backend.devices import CPU, is_gpu_failure
from napari_dlbr.backend.processes import call_in_child
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.methods import Prealignment, format_shape
from napari_dlbr.core.options.study import Study
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.common_grid import paper_fixed, paper_normalised
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.stacks import find_stacks, stack_name
from napari_dlbr.io.stacks.companions import read_companion
from napari_dlbr.study.benchmark.child import timed_fit
from napari_dlbr.study.benchmark.methods import StudyMethod
from napari_dlbr.study.benchmark.panels import save_panel
from napari_dlbr.study.benchmark.rows import FORMAT_VERSION, Row, StoredRow, digest
from napari_dlbr.study.benchmark.scoring import GroundTruth, grid_scorer, score
from napari_dlbr.study.data.cache import Prealigned, cache_key, prealigned
from napari_dlbr.study.data.cases import Case
from napari_dlbr.workflows.inputs import hash_stack, versions
from napari_dlbr.workflows.registrar import Registrar


def featured(compared: list[StudyMethod]) -> StudyMethod:
    """The method whose cases are pictured."""
    return min(compared, key=lambda e: (e.settings.method != "dlbr", e.name != "default"))


def panel_file(out: Path, case: str) -> Path:
    return out / "cases" / f"{digest(case)}.png"


def failure(case: Case, method: StudyMethod, why: str) -> Row:
    return Row(
        case=case.name, stratum=case.stratum, method=method.name, status="failed", message=why
    )


def run_case(
    case: Case,
    compared: list[StudyMethod],
    study: Study,
    registrar: Registrar,
    out: Path,
    progress: Progress = silent,
) -> list[Row]:
    trial, rows = _Trial(case, compared, study, registrar, out, progress), []
    for done, method in enumerate(compared):
        trial.progress = part_of(progress, "", done / len(compared), done / len(compared))
        try:
            rows.append(trial.row(method))
        except DlbrError as error:
            # A method that needs more memory than the GPU has is a finding. A broken GPU is not.
            on_gpu = study.device == "auto" and registrar.device != CPU
            if on_gpu and is_gpu_failure(error) and "of memory" not in str(error):
                raise torch.AcceleratorError(str(error)) from error
            rows.append(failure(case, method, str(error)))
    return rows


@dataclass
class _Trial:
    """The stack is read and pre-aligned only when some row needs it."""

    case: Case
    compared: list[StudyMethod]
    study: Study
    registrar: Registrar
    out: Path
    progress: Progress

    def __post_init__(self) -> None:
        self.target, self.template = self.registrar.target, self.registrar.template

    def row(self, method: StudyMethod) -> Row:
        names = {"case": self.case.name, "stratum": self.case.stratum, "method": method.name}
        file = self.out / "cases" / f"{digest([self.case.name, method.name])}.json"
        fingerprint = digest(
            [FORMAT_VERSION, self._inputs, method.settings.method, method.weights_sha256]
        )
        with suppress(OSError, ValueError):
            stored = StoredRow.model_validate_json(file.read_bytes())
            if stored.fingerprint == fingerprint:
                return stored.row.model_copy(update=names)
        transform, costs = self._fit(method)
        scorer = self.target.cached(grid_scorer, self.study.shape)
        raw = transform.specimen_grid
        size = [round(step, 3) for step in raw.spacing]
        facts = {
            "grid": format_shape(method.shape or ()),
            "stack": f"{format_shape(raw.shape)} of {format_shape(size)} µm",
            "versions": ", ".join(map(" ".join, versions(method.settings.method).items())),
            "prealigned": None if method.shape is None else self._entry.aligned,
            "trained_on": self.case.checksum in method.stacks_seen,
        }
        scores = score(self._known, transform, self.target, scorer)
        row = Row.model_validate(names | facts | costs | scores)
        if method is featured(self.compared):
            save_panel(self._known, transform, scorer, panel_file(self.out, self.case.name))
        with staged(file, replace=True) as temporary:
            temporary.write_text(
                StoredRow(fingerprint=fingerprint, row=row).model_dump_json(), "utf-8"
            )
        return row

    def _fit(self, method: StudyMethod) -> tuple[Transform, dict[str, float]]:
        settings = method.settings.model_copy(update={"device": str(self.registrar.device)})
        limit = self.study.time_limit
        if method.shape is None:
            return call_in_child(
                partial(timed_fit, settings, self._channel, None), limit, self.progress
            )
        if isinstance(entry := self._shared_start, DlbrError):
            raise entry
        fixed, start = self.target.cached(paper_fixed, method.shape), entry.transform()
        moving = replace(entry.image(method.shape, fixed.grid), name=self.case.name)
        rest, costs = call_in_child(
            partial(timed_fit, settings, moving, fixed), limit, self.progress
        )
        return start.corrected_by(rest), costs | {"prealign_seconds": entry.seconds}

    @cached_property
    def _inputs(self) -> list[object]:
        marks = self.template.landmarks
        study, files = self.study, (self.case.labels, self._template_labels)
        return [
            cache_key(self.case, self.registrar, study.prealign),
            [self.template.checksum, marks.names, marks.regions, marks.points.round(3).tolist()],
            study.shape,
            self.target.device.type,
            [file and hash_stack(file) for file in files],
        ]

    @cached_property
    def _shared_start(self) -> Prealigned | DlbrError:
        """A failure is kept too, so that it is not repeated for every method."""
        try:
            return self._prealigned(self.study.prealign, {e.shape for e in self.compared} - {None})
        except DlbrError as error:
            return error

    @cached_property
    def _entry(self) -> Prealigned:
        """For the channel and the truth. The default must not fail with the others' start."""
        shared = self._shared_start if any(e.shape for e in self.compared) else None
        return shared if isinstance(shared, Prealigned) else self._prealigned("pose", set())

    def _prealigned(self, how: Prealignment, shapes: set[tuple[int, ...] | None]) -> Prealigned:
        folder = self.study.cache or self.out / "cache"
        return prealigned(self.case, self.registrar, how, [*shapes], folder, self.progress)

    @cached_property
    def _channel(self) -> Volume:
        return self.case.read(self.template, self.study)[0].select(self._entry.channel)

    @cached_property
    def _known(self) -> GroundTruth:
        labels, channel = None, self._channel
        if self.case.labels and self._template_labels:
            labels = (
                read_companion(self.case.labels, channel.grid),
                read_companion(self._template_labels, self.template.volume.grid),
            )
        return GroundTruth(paper_normalised(channel), self._entry.truth(), labels)

    @cached_property
    def _template_labels(self) -> Path | None:
        folder = Path(self.study.template)
        beside = find_stacks([folder]) if folder.is_dir() else []
        named = (path for path in beside if stack_name(path).casefold() == "labels")
        return self.study.template_labels or next(named, None)
