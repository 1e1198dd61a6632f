"""Which stacks a batch holds, and which folder each one gets."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, product
from pathlib import Path

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.settings import StackOptions
from napari_dlbr.core.report import Report
from napari_dlbr.io.reports import find_results, load_report
from napari_dlbr.io.results import earlier_results
from napari_dlbr.io.stacks import describe, find_stacks, stack_name
from napari_dlbr.io.stacks.channels import channel_files
from napari_dlbr.io.summary import SHEET_FILE, SUMMARY_FILE
from napari_dlbr.workflows.inputs import current_series, hash_stack

_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Part:
    """One volume of a file. `series` and `time_point` are None where the file has no choice."""

    path: Path
    series: int | None
    time_point: int | None
    name: str
    shape: tuple[int, ...] = ()
    group: str = ""

    @property
    def key(self) -> tuple[str, int | None, int | None]:
        return str(self.path), self.series, self.time_point


@dataclass(frozen=True)
class Job:
    """`history` lists the results that hold this brain or once did, and so may hold decisions.

    `hashes` are those that its results may carry, its own first. A new batch has neither.
    """

    part: Part
    folder: Path
    hashes: tuple[str, ...] = ()
    history: tuple[Path, ...] = ()

    def is_in(self, report: Report) -> bool:
        """Whether a result is of this very brain, whatever its file was called."""
        return report.provenance.input.sha256 in self.hashes and _same_place(self.part, report)


def list_parts(inputs: Sequence[str | Path], options: StackOptions) -> list[Part]:
    """List the volumes in some files and folders, each with the subfolder that it lies in."""
    roots, parts = [Path(each).resolve() for each in inputs], []
    for path in find_stacks(inputs):
        place = Path(os.path.abspath(path)).parent  # noqa: PTH100 - a linked subfolder keeps its name
        above = [*roots, *(Path(each).absolute() for each in inputs)]
        below = (place.relative_to(root).parts for root in above if root in place.parents)
        group = next(below, (place.name,))[0]
        parts += [replace(part, group=group) for part in parts_of(path, options)]
    return parts


def parts_of(path: Path, options: StackOptions) -> Iterator[Part]:
    """The volumes asked for. A file that has none gives one part, whose reading says why."""
    path, name = path.parent.resolve() / path.name, stack_name(path)
    infos = []
    with suppress(DlbrError):
        infos = describe(path, axes=options.axes)
    volumes = [number for number, info in enumerate(infos, 1) if info.is_volume]
    chosen = [options.series] if options.series else volumes
    if not chosen or not set(chosen) <= set(volumes):
        yield Part(path, options.series, options.time_point, name)
        return
    for series in chosen:
        available = infos[series - 1].time_points
        times = [options.time_point] if options.time_point else range(1, available + 1)
        for time in times:
            suffix = f"-series-{series}" * (len(chosen) > 1) + f"-time-{time}" * (len(times) > 1)
            only_time = available == time == 1
            which = series if len(infos) > 1 else None, None if only_time else time
            yield Part(path, *which, name + suffix, tuple(infos[series - 1].shape_czyx[1:]))


def assign_folders(parts: Sequence[Part], batch: Path) -> list[Job]:
    """Give each brain the folder that it has, even under another name, or else a new one."""
    stored = {folder: _reports_in(folder) for folder in find_results(batch)}
    present = {folder: reports[0] for folder, reports in stored.items() if reports}
    hashes = cache(partial(_hashes, any(r.format_version == 1 for r in present.values())))
    jobs = [Job(part, batch, hashes(part.path) if present else ()) for part in parts]

    def same_file(job: Job, report: Report) -> bool:
        return report.provenance.input.path == str(job.part.path) and _same_place(job.part, report)

    def unchanged(job: Job, report: Report) -> bool:
        return same_file(job, report) and job.is_in(report)

    def moved(job: Job, report: Report) -> bool:
        """A copy, whose original is still in its place, gets a folder of its own."""
        source = report.provenance.input
        return job.is_in(report) and not (
            source.path and source.sha256 in hashes(Path(source.path))
        )

    folders: dict[Job, Path] = {}
    for belongs in (unchanged, moved, same_file):
        for job, folder in product(jobs, list(present)):
            if job not in folders and folder in present and belongs(job, present[folder]):
                folders[job] = folder
                del present[folder]
    # Windows and macOS do not tell capitals from small letters.
    taken = {entry.name.casefold() for entry in batch.iterdir()} | {SUMMARY_FILE, SHEET_FILE}
    return [
        replace(
            job,
            folder=folders.get(job) or batch / _new_name(job.part.name, taken),
            history=tuple(f for f, reports in stored.items() if any(map(job.is_in, reports))),
        )
        for job in jobs
    ]


def _same_place(part: Part, report: Report) -> bool:
    """Whether a result is of the same series and time point of its file."""
    series, time = current_series(report, part.path), report.provenance.input.time_point
    return (series or 1, time or 1) == (part.series or 1, part.time_point or 1)


def _hashes(each_channel: bool, path: Path) -> tuple[str, ...]:
    """Hash a stack; and each channel's file, which format version 1 took for a stack."""
    with suppress(DlbrError):
        own = hash_stack(path)
        files = channel_files(path) if each_channel else []
        return own, *(hash_stack(file, join_channels=False) for file in files if len(files) > 1)
    return ()


def _reports_in(folder: Path) -> list[Report]:
    """Read a result's report, and then those of the results that it replaced."""
    reports = []
    with suppress(DlbrError):
        reports.append(load_report(folder))
        for earlier in earlier_results(folder):
            with suppress(DlbrError):
                reports.append(load_report(earlier))
    return reports


def _new_name(wanted: str, taken: set[str]) -> str:
    """Number a name if it is in `taken`, and add it there."""
    stem = wanted.lstrip(".").rstrip(". ") or "stack"
    stem = stem.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
