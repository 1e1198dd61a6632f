"""Where the expression patterns of two lines overlap, as for choosing split-GAL4 partners."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.channels import match_one_channel
from napari_dlbr.analysis.cohort import Brain, Cohort, Results, select_cohort
from napari_dlbr.analysis.maps import Mapper, RunningMean, backgrounds
from napari_dlbr.analysis.measure import cells
from napari_dlbr.analysis.names import list_some
from napari_dlbr.analysis.outputs import output_folder, require_new_folder
from napari_dlbr.analysis.saving import save_panel
from napari_dlbr.analysis.sources import Scan, Scans, require_one_bit_depth
from napari_dlbr.analysis.survey import Survey
from napari_dlbr.analysis.zones import load_regions, prepare_zones
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.analysis import OverlapOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.report import WHOLE
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.panels import merge, shared_span
from napari_dlbr.io.stacks import write_volume
from napari_dlbr.io.table_writing import write_table


class RegionOverlap(NamedTuple):
    """Volumes in template space, over the part of a region that both lines' scans show.

    `dice` is 1 where the two patterns are the same, and 0 where they do not meet.
    """

    region: str
    region_name: str
    first: str
    second: str
    first_threshold: float
    second_threshold: float
    first_um3: float | None
    second_um3: float | None
    both_um3: float | None
    dice: float | None
    imaged_share: float | None


@dataclass(frozen=True, eq=False)
class Overlap:
    """`rows` has the whole brain, and then the regions with the most overlap first.

    `expressed` is 1 where only the first line is expressed, 2 for the second, and 3 for both.
    """

    rows: list[RegionOverlap]
    means: dict[str, Volume]
    expressed: Volume
    cohort: Cohort


def overlap(
    results: Results,
    out: str | Path | None = None,
    options: OverlapOptions | None = None,
    *,
    labels: Volume | Regions | None = None,
    progress: Progress = silent,
) -> Overlap:
    """Find where the mean patterns of two lines overlap, region by region.

    The lines are the two that `options.lines` names, or two given folders, or a batch's two
    groups. With `out`, a new folder gets the table, the merge and the image.
    """
    options = options or OverlapOptions()
    require_new_folder(out)
    given = [results] if isinstance(results, str | Path) else list(results)
    cohort = select_cohort(given, options.groups)
    lines = _two_lines(cohort, [Path(path).resolve() for path in given], options.lines)
    channels: dict[Brain, int] = {}
    for brains in lines.values():  # each line may have a reporter of its own
        channels |= match_one_channel(brains, options.channel)
        require_one_bit_depth(brains)
    cohort = Cohort(list(channels), cohort.left_out, [])
    folder = cohort.brains[0].folder
    anatomy = Anatomy.of_result(folder)
    regions = load_regions(folder, anatomy, options.regions, labels)
    zones, anatomy = prepare_zones(regions, anatomy)
    mapper = Mapper(anatomy)

    def read(scan: Scan) -> tuple[Brain, np.ndarray]:
        survey = Survey(scan, [channels[scan.brain]], anatomy)
        (level,) = backgrounds(survey, options.subtract_background)
        return scan.brain, mapper.signal(survey, level)

    def average(maps: Iterator[tuple[Brain, np.ndarray]]) -> list[np.ndarray]:
        means = {name: RunningMean(mapper.fine) for name in lines}
        for brain, values in maps:
            means[next(name for name in lines if brain in lines[name])].add(values)
        return [each.mean for each in means.values()]

    means = Scans(cohort.brains, progress).gather(read, average)
    chosen = options.first_threshold, options.second_threshold
    levels = [level or otsu(mean) for level, mean in zip(chosen, means, strict=True)]
    seen = np.isfinite(means[0] + means[1])
    first, second = (seen & (mean > level) for mean, level in zip(means, levels, strict=True))

    # Axis 0 counts the voxels of the first line, the second, both, those imaged, and all.
    masks = first, second, first & second, seen, np.ones_like(seen)
    owners = zones.owners_at(mapper.fine.points) + 1
    counts = [np.bincount(owners, mask, len(regions.painted) + 1) for mask in masks]
    voxel = float(np.prod(mapper.fine.grid.spacing))
    facts = (*lines, *cells(levels))
    rows = [
        RegionOverlap._make((region.key, region.title, *facts, *_numbers(own, voxel)))
        for region, own in zip(regions.painted, np.transpose(counts)[1:], strict=True)
    ]
    rows.sort(key=lambda row: -(row.both_um3 or 0))
    whole = RegionOverlap._make((WHOLE, WHOLE, *facts, *_numbers(np.sum(counts, axis=1), voxel)))
    found = Overlap(
        [whole, *rows],
        {n: mapper.fine.volume(np.nan_to_num(m), n) for n, m in zip(lines, means, strict=True)},
        mapper.fine.volume((first + 2 * second).astype(np.uint8), "expressed"),
        cohort,
    )
    if out is not None:
        _save(found, out)
    return found


def otsu(values: np.ndarray) -> float:
    """The level that best splits a map into dark and bright voxels, to three digits."""
    counts, edges = np.histogram(values[np.isfinite(values)].clip(0), 512)
    below, mass = counts.cumsum(dtype=float), (counts * edges[1:]).cumsum(dtype=float)
    apart = (mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return float(f"{edges[1:][apart >= apart.max() * (1 - 1e-6)].mean():.3g}")


def _numbers(counts: np.ndarray, voxel_um3: float) -> list[float | None]:
    first, second, both, seen, size = counts
    with np.errstate(invalid="ignore"):
        volumes = counts[:3] * (voxel_um3 if seen else np.nan)
        return cells([*volumes, 2 * both / (first + second), seen / size])


def _two_lines(cohort: Cohort, given: Sequence[Path], names: str | None) -> dict[str, list[Brain]]:
    cohort.require_certain_groups()
    groups = cohort.groups
    if names is not None:
        single = {brain.name: [brain] for brain in cohort.brains}
        lines = {
            name: groups.get(name) or single.get(name) or groups[cohort.find_group(name)]
            for name in map(str.strip, names.split(","))
        }
    elif len(given) == 2:
        alike = given[0].name == given[1].name
        lines = {
            str(path) if alike else path.name: [
                brain for brain in cohort.brains if path in (brain.folder, brain.folder.parent)
            ]
            for path in given
        }
    else:
        lines = groups
    if len(lines) != 2:
        raise UsageError(
            f"An overlap takes two lines, not {list_some(list(lines))}. "
            "Name two groups or results with `lines`, with a comma between."
        )
    for name, brains in lines.items():
        if not brains:
            raise UsageError(f"No brain of {name} counts. Review them, and accept or repair some.")
    if shared := set.intersection(*map(set, lines.values())):
        raise UsageError(
            f"{shared.pop().name} is in both lines. Name two that have none in common."
        )
    return lines


def _save(found: Overlap, out: str | Path) -> None:
    pictures = [mean.data[0].max(axis=0) for mean in found.means.values()]
    spans = [shared_span(pictures)] * 2
    with output_folder(out) as folder:
        write_table(folder / "overlap.csv", RegionOverlap._fields, found.rows)
        write_volume(found.expressed, folder / "expressed.ome.tif", compress=True)
        save_panel(merge(pictures, found.expressed.grid, spans, list(found.means)), folder, "merge")
        found.cohort.save(folder)
