"""The folder of one stack's result. It appears whole or not at all, and nothing in it is lost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.report import Report
from napari_dlbr.core.result import Result
from napari_dlbr.core.transform import Transform
from napari_dlbr.io import pictures
from napari_dlbr.io.atomic import staged, updating
from napari_dlbr.io.reports import REPORT_FILE, load_report, save_report
from napari_dlbr.io.stacks import read_stack, write_volume
from napari_dlbr.io.transforms import TRANSFORM_FILE, load_transform, save_transform

OVERLAY_FILE = "overlay.png"
COVERAGE_FILE, TEMPLATE_FILE = "coverage.ome.tif", "template-as-scored.ome.tif"
ERROR_FILE = "estimated-error.ome.tif"
EARLIER = "earlier"

_SUPERSEDED = ".dlbr-superseded-"


def registered_file(report: Report) -> str:
    return f"registered.{report.settings['output_format']}"


def save_result(result: Result, folder: str | Path, *, supersede: bool = False) -> Report:
    """Write a new result folder, and return its report, now with the time that writing took.

    With `supersede`, a result that is there already moves into the new one's `earlier` folder.
    If it is of the same brain, its review carries over, even one made a moment ago.
    """
    start, folder, report = perf_counter(), Path(folder).absolute(), result.report
    with staged(folder, replace=supersede) as partial:
        partial.mkdir()
        with ThreadPoolExecutor(2, "dlbr-write") as pool:
            written = [
                pool.submit(write_volume, result.registered, partial / registered_file(report)),
                pool.submit(write_volume, result.coverage, partial / COVERAGE_FILE, mask=True),
                pool.submit(write_volume, result.template, partial / TEMPLATE_FILE, compress=True),
                pool.submit(save_transform, result.transform, partial / TRANSFORM_FILE),
                pool.submit(_save_overlay, result, partial / OVERLAY_FILE),
            ]
            if result.error is not None:
                write_volume(result.error, partial / ERROR_FILE, compress=True)
        for each in written:
            each.result()
        result = result.with_report(seconds=report.seconds | {"write": perf_counter() - start})
        if supersede:
            return _supersede(result, partial, folder)
        save_report(result.report, partial)
    return result.report


def _supersede(result: Result, written: Path, folder: Path) -> Report:
    with updating(folder.parent):
        finish_superseding(folder)
        present = load_report(folder) if folder.exists() else None  # only a result is moved aside
        brain = result.report.provenance.input.identity
        if present and present.review and present.provenance.input.identity == brain:
            result = result.with_review(present.review, stored_transform(folder))
        save_report(result.report, written)
        if present:
            folder.rename(_aside(folder))
        written.rename(folder)
        finish_superseding(folder)
    return result.report


def stored_transform(folder: Path) -> Transform | None:
    """Return a result's map, or None if its file is gone or damaged."""
    with suppress(UnreadableFile):
        return load_transform(folder)
    return None


def _save_overlay(result: Result, path: Path) -> None:
    moved = result.registered.select(result.report.channel - 1)
    provenance = result.report.provenance
    caption = [
        f"green: {provenance.input.name}, {moved.channels[0]}",
        f"magenta: {provenance.template}",
    ]
    pictures.overlay(result.template, moved, caption).save(path)


def load_result(folder: str | Path) -> Result:
    """Read a result folder, with its images."""
    folder = Path(folder)
    report = load_report(folder)
    names = registered_file(report), COVERAGE_FILE, TEMPLATE_FILE
    registered, coverage, template = (read_stack(folder / name) for name in names)
    error = read_stack(folder / ERROR_FILE) if (folder / ERROR_FILE).exists() else None
    return Result(load_transform(folder), registered, coverage, template, report, error)


def is_complete(folder: Path, report: Report) -> bool:
    return all((folder / name).exists() for name in _own_files(report))


def is_or_was_result(folder: Path) -> bool:
    """Also true of one that a killed run had just moved aside."""
    return (folder / REPORT_FILE).is_file() or _aside(folder).exists()


def _aside(folder: Path) -> Path:
    return folder.parent / (_SUPERSEDED + folder.name)


def finish_superseding(folder: Path) -> None:
    """Finish superseding a result, or undo the start of it. The caller is `updating`."""
    aside = _aside(folder)
    if not aside.exists():
        return
    if not folder.exists():
        aside.rename(folder)
        return
    # Older results, and whatever the user keeps here, stay where they were.
    own = _own_files(load_report(aside))
    for entry in aside.iterdir():
        if entry.name not in own and not (folder / entry.name).exists():
            entry.rename(folder / entry.name)
    (folder / EARLIER).mkdir(exist_ok=True)
    numbers = [int(path.name) for path in earlier_results(folder)]
    aside.rename(folder / EARLIER / str(max(numbers, default=0) + 1))


def earlier_results(folder: Path) -> list[Path]:
    """Oldest first."""
    numbered = (path for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))


def recover_results(batch: Path) -> None:
    """Put right every result that a killed run was superseding."""
    with updating(batch):
        for aside in list(batch.glob(f"{_SUPERSEDED}*")):
            finish_superseding(batch / aside.name.removeprefix(_SUPERSEDED))


def _own_files(report: Report) -> set[str]:
    fixed = {REPORT_FILE, TRANSFORM_FILE, OVERLAY_FILE, COVERAGE_FILE, TEMPLATE_FILE}
    later = [] if report.error_um is None else [ERROR_FILE]
    return {registered_file(report), *fixed, *later}
