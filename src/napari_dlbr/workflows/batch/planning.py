"""Which stacks a batch holds, and which folder each one gets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.settings import StackOptions
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.stacks import describe, stack_name
from napari_dlbr.io.summary import SHEET_FILE, SUMMARY_FILE, Outcome
from napari_dlbr.workflows.inputs import hash_stack

_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Part:
    """One volume of a file. `series` and `time_point` are None where the file has no choice."""

    path: Path
    series: int | None
    time_point: int | None
    name: str

    @property
    def key(self) -> tuple[str, int | None, int | None]:
        return str(self.path), self.series, self.time_point


@dataclass(frozen=True)
class Job:
    part: Part
    folder: Path


def parts_of(path: Path, options: StackOptions) -> Iterator[Part]:
    """The volumes asked for. A file that has none gives one part, whose reading says why."""
    path, name = path.parent.resolve() / path.name, stack_name(path)
    infos = []
    with suppress(DlbrError):
        infos = describe(path)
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
            yield Part(
                path, series if len(infos) > 1 else None, None if only_time else time, name + suffix
            )


def assign_folders(parts: Sequence[Part], batch: Path, earlier: Sequence[Outcome]) -> list[Job]:
    """A stack keeps the folder that it has. A new one gets its name, numbered if that is taken."""
    own = {row.key: row.result for row in earlier if row.result}
    orphans: dict[tuple[object, ...], list[str]] = {}
    for (source, *which), result in own.items():
        if not Path(source).exists():
            orphans.setdefault((Path(source).name, *which), []).append(result)
    # Windows and macOS do not tell capitals from small letters.
    taken = {entry.name.casefold() for entry in batch.iterdir()} | {SUMMARY_FILE, SHEET_FILE}
    jobs = []
    for part in parts:
        alike = orphans.get((part.path.name, part.series, part.time_point), [])
        name = own.get(part.key) or _adopt(part, batch, alike)
        if name is None:
            stem = part.name.lstrip(".").rstrip(". ") or "stack"
            stem = stem.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(name for name in names if name.casefold() not in taken)
            taken.add(name.casefold())
        jobs.append(Job(part, batch / name))
    return jobs


def _adopt(part: Part, batch: Path, orphans: list[str]) -> str | None:
    """The result of this very stack, made before it was moved."""
    with suppress(DlbrError):
        for name in orphans:
            if load_report(batch / name).provenance.input.sha256 == hash_stack(part.path):
                orphans.remove(name)
                return name
    return None
