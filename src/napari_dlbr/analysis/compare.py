"""Compare groups of brains with a control, by region and by voxel."""

import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.channels import match_one_channel, reference_of
from napari_dlbr.analysis.cohort import Cohort, Results, select_cohort
from napari_dlbr.analysis.comparison import Comparison, Contrast
from napari_dlbr.analysis.contrasts import Tester
from napari_dlbr.analysis.measure import control_region
from napari_dlbr.analysis.names import list_some
from napari_dlbr.analysis.outputs import require_new_folder
from napari_dlbr.analysis.readings import Reader
from napari_dlbr.analysis.saving import regions_to_plot, save_comparison
from napari_dlbr.analysis.sources import Scans, require_one_bit_depth
from napari_dlbr.analysis.statistics import (
    ALPHA,
    LEAST_BRAINS,
    brains_needed,
)
from napari_dlbr.analysis.voxel_store import VoxelStore
from napari_dlbr.analysis.zones import load_regions, prepare_zones
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.analysis import CompareOptions
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.transforms import load_transform

_MARGIN_STEPS = 2


def compare(
    results: Results,
    out: str | Path | None = None,
    options: CompareOptions | None = None,
    *,
    labels: Volume | Regions | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Test each group against the control: each region's intensity and volume, and each voxel.

    With `out`, a new folder gets the page, the tables and the figures. `labels` stands in for the
    file `options.regions`.
    """
    options = options or CompareOptions()
    require_new_folder(out)
    cohort = select_cohort(results, options.groups)
    brains, first = cohort.brains, cohort.brains[0]
    control, *others = _groups_in_order(cohort, options.control)
    channels = match_one_channel(brains, options.channel)
    require_one_bit_depth(brains)

    progress("prepare", 0.0)
    anatomy = Anatomy.of_result(first.folder)
    regions = load_regions(first.folder, anatomy, options.regions, labels)
    regions = regions.with_sides_joined() if options.join_sides else regions
    divisor = control_region(options.normalise_to, regions, brains)
    normalised_to = (
        "" if divisor is None else f"{first.report.channels[channels[first]]} in {divisor.key}"
    )
    if options.normalise_to is not None and divisor is None:
        normalised_to = first.report.channels[reference_of(first)]
        if channels[first] == reference_of(first):
            raise UsageError(
                f"{normalised_to} is the reference stain, and cannot be divided by itself. "
                "Choose another `channel`, or a region for `normalise_to`."
            )
    regions_to_plot(regions, options.plot)
    margin = _usual_margin(cohort, anatomy) if options.margin is None else options.margin
    zones, anatomy = prepare_zones(regions, anatomy, margin)
    reader, scans = Reader(channels, anatomy, zones, options, divisor), Scans(brains, progress)

    groups = np.array([brain.group for brain in brains], object)
    with TemporaryFile() as file:
        store = VoxelStore(file, len(reader.mapper.coarse))
        readings = scans.gather(reader.read, partial(reader.collect, groups.tolist(), store))
        tester = Tester(readings, reader.mapper, groups, control, options.smallest_change)
        contrasts = [
            tester.test(group, part_of(progress, "test", n / len(others), (n + 1) / len(others)))
            for n, group in enumerate(others)
        ]
    if all(np.isnan(contrast.tests["intensity"].p).all() for contrast in contrasts):
        raise UsageError(
            f"No region was imaged in {LEAST_BRAINS} brains of each group. "
            "Check that the scans show the regions, or name others with `regions`."
        )
    fine = reader.mapper.fine
    comparison = Comparison(
        cohort=cohort,
        options=options,
        regions=regions,
        channel=first.report.channels[channels[first]],
        control=control,
        normalised_to=normalised_to,
        values={"intensity": readings.cores, "volume": readings.volumes},
        floor=tester.floor,
        contrasts=contrasts,
        means={g: fine.volume(np.nan_to_num(readings.means[g]), g) for g in (control, *others)},
        template=anatomy.template,
        margin=margin,
        step=anatomy.step,
        raw=scans.raw,
        warnings=[*_too_small(contrasts, control), *filter(None, [scans.warning])],
    )
    if out is not None:
        save_comparison(comparison, out, progress)
    return comparison


def _groups_in_order(cohort: Cohort, control: str | None) -> list[str]:
    """The control, and then the others."""
    cohort.require_certain_groups()
    groups = cohort.groups
    for name, brains in groups.items():
        if len(brains) < LEAST_BRAINS:
            raise UsageError(
                f"The group '{name}' has only one brain that counts, {brains[0].name}, and a test "
                f"needs two or more. {_left_out(cohort)}Add brains, or regroup them with `groups`."
            )
    if len(groups) < 2:
        raise UsageError(
            f"All the brains that count are in one group, '{next(iter(groups))}'. "
            f"{_left_out(cohort)}Keep each group's raw stacks in a folder of its own, or name "
            "a sample sheet with `groups`."
        )
    first = next(iter(groups)) if control is None else cohort.find_group(control)
    return [first, *(name for name in groups if name != first)]


def _left_out(cohort: Cohort) -> str:
    names = [f"{each.name} ({each.reason.partition(':')[0]})" for each in cohort.left_out]
    return f"These were left out: {list_some(names)}. " if names else ""


def _usual_margin(cohort: Cohort, anatomy: Anatomy) -> float:
    """About twice the error of a good fit, and no less than a voxel of any scan or the template."""
    sizes = [max(load_transform(brain.folder).specimen_grid.spacing) for brain in cohort.brains]
    return float(max(_MARGIN_STEPS * anatomy.step, *anatomy.grid.spacing, *sizes))


def _too_small(contrasts: list[Contrast], control: str) -> list[str]:
    warnings = []
    for contrast in contrasts:
        permutations = contrast.permutations
        if permutations.smallest_p >= ALPHA:
            size = int(permutations.in_group.sum())
            warnings.append(
                f"The groups are too small for any test to succeed: with {size} brains of "
                f"{contrast.group} against {len(permutations.in_group) - size} of {control}, no "
                f"adjusted p-value can be below {permutations.smallest_p:.2g}. It takes "
                f"{brains_needed(len(contrasts))} in each group, and more for a modest change."
            )
            logging.getLogger("napari_dlbr").warning(warnings[-1])
    return warnings
