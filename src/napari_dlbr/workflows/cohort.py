"""The mean, spread and coverage of many results, read one at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from napari_dlbr.backend.threads import in_parallel
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Report
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.reports import REPORT_FILE, find_results, load_report
from napari_dlbr.io.results import load_result
from napari_dlbr.io.stacks import write_volume
from napari_dlbr.io.table_writing import write_table

MOST_RESULTS = 65_535


@dataclass(frozen=True, eq=False)
class Cohort:
    """`spread` is the sample standard deviation; `left_out` gives each omission's reason."""

    mean: Volume
    spread: Volume
    count: Volume
    included: list[Path]
    left_out: dict[Path, str]


def average(
    results: Iterable[str | Path], out: str | Path | None = None, *, progress: Progress = silent
) -> Cohort:
    """Average results, or batches of them; each voxel over the brains whose scan reached it.

    Failed and rejected brains are left out. With `out`, a new folder gets the files.
    """
    if out is not None and not (Path(out).is_dir() and not any(Path(out).iterdir())):
        require_new(Path(out))
    reports = {folder: load_report(folder) for folder in _result_folders(results)}
    left_out = {folder: _reason(report) for folder, report in reports.items() if not report.usable}
    included = [folder for folder in reports if folder not in left_out]
    if not included:
        raise DlbrError("Every result is failed or rejected. Repair or accept at least one.")
    if len(included) > MOST_RESULTS:
        raise UsageError(f"A cohort takes at most {MOST_RESULTS} results. Split it up.")
    first = included[0]
    orders = {f: _channel_order(f, reports[f], first, reports[first]) for f in included}

    for done, folder in enumerate(included):
        progress("average", done / len(included))
        result = load_result(folder)
        stack, imaged = result.registered.data, result.coverage.data[0]
        if not done:
            grid, kind = result.coverage.grid, stack.dtype
            mean, squares = np.zeros(stack.shape, np.float32), np.zeros(stack.shape, np.float32)
            count = np.zeros(grid.shape, np.uint16)
        elif result.coverage.grid != grid or stack.dtype != kind:
            raise UsageError(
                f"{folder} has another grid or bit depth than {first}. Average them separately."
            )
        planes = range(len(count))
        in_parallel(partial(_add, mean, squares, count, stack, imaged, orders[folder]), planes)
        del result, stack, imaged
    in_parallel(partial(_to_spread, squares, count), planes)
    names = tuple(reports[first].channels)
    cohort = Cohort(
        Volume(mean, grid, names, "mean"),
        Volume(squares, grid, names, "spread"),
        Volume(count, grid, ("count",), "count"),
        included,
        left_out,
    )
    if out is not None:
        _save(cohort, Path(out))
    progress("average", 1.0)
    return cohort


def _add(
    mean: np.ndarray,
    squares: np.ndarray,
    count: np.ndarray,
    stack: np.ndarray,
    imaged: np.ndarray,
    order: list[int],
    z: int,
) -> None:
    """Welford's update, a plane at a time so that it needs no further memory."""
    if not imaged[z].any():
        return
    count[z] += imaged[z]
    seen = imaged[z].astype(np.float32)
    share = seen / np.maximum(count[z], 1)
    rest = seen - share
    for channel, own in enumerate(order):
        change = np.subtract(stack[own, z], mean[channel, z], dtype=np.float32)
        mean[channel, z] += change * share
        change *= change
        change *= rest
        squares[channel, z] += change


def _to_spread(squares: np.ndarray, count: np.ndarray, z: int) -> None:
    squares[:, z] /= np.maximum(count[z], 2) - 1
    np.sqrt(squares[:, z], out=squares[:, z])


def _result_folders(results: Iterable[str | Path]) -> list[Path]:
    folders: list[Path] = []
    paths = [Path(result).resolve() for result in results]
    for path in paths:
        # `DIR/*` also names the summary.
        if not (path.is_file() and len(paths) > 1):
            folders += [path] if (path / REPORT_FILE).exists() else find_results(path) or [path]
    return list(dict.fromkeys(folders))


def _reason(report: Report) -> str:
    if report.review is not None:
        return f"rejected: {report.review.reason}"
    return f"failed: {report.message}"


def _channel_order(folder: Path, report: Report, first: Path, model: Report) -> list[int]:
    """Which of a result's channels goes into each of the cohort's."""
    if report.provenance.template_sha256 != model.provenance.template_sha256:
        raise UsageError(f"{folder} and {first} have different templates. Average them separately.")
    order = list(range(len(report.channels)))
    if sorted(report.channels) == sorted(set(model.channels)):
        order = [report.channels.index(name) for name in model.channels]
    if len(order) != len(model.channels) or order[model.channel - 1] != report.channel - 1:
        raise UsageError(
            f"{folder} has the channels {', '.join(report.channels)} with reference "
            f"{report.channel}, and {first} has {', '.join(model.channels)} with reference "
            f"{model.channel}. Average them separately."
        )
    return order


def _save(cohort: Cohort, out: Path) -> None:
    if out.is_dir():
        out.rmdir()  # it was found empty
    with staged(out) as folder:
        for volume in (cohort.mean, cohort.spread, cohort.count):
            write_volume(volume, folder / f"{volume.name}.ome.tif")
        rows = [(result, "yes", "") for result in cohort.included]
        rows += [(result, "no", reason) for result, reason in cohort.left_out.items()]
        write_table(folder / "cohort.csv", ("result", "included", "reason"), rows)
