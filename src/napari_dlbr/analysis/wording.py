"""A comparison in words: its finding in a sentence, and its methods in a paragraph."""

from collections import Counter
from importlib.metadata import version

import numpy as np

from napari_dlbr.analysis.comparison import Comparison, Contrast, Finding, Quantity
from napari_dlbr.analysis.maps import REFERENCE_SMOOTHING_STEPS, SMOOTHING_STEPS
from napari_dlbr.analysis.names import list_some
from napari_dlbr.analysis.readings import LEAST_IMAGED
from napari_dlbr.analysis.statistics import ALPHA


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figures(value: float, digits: int = 3) -> str:
    """A number rounded to some significant digits, with no exponent."""
    return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-")


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else figures(ratio, 2)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def finding_sentence(comparison: Comparison) -> str:
    """What differs most, and what else does; or that nothing does."""
    findings, control = comparison.findings, comparison.control
    if findings:
        rest = list(dict.fromkeys(_subject(comparison, each) for each in findings[1:]))
        others = (
            f"other differences are in {list_some(rest)}" if rest else "no other region differs"
        )
        return f"{_clause(comparison, findings[0])}; {others}."
    others = " or ".join(contrast.group for contrast in comparison.contrasts)
    if all(contrast.permutations.smallest_p >= ALPHA for contrast in comparison.contrasts):
        return f"The groups are too small to tell whether {others} differs from {control}."
    sentence = (
        f"No region differs significantly between {others} and {control}, "
        f"in {comparison.channel} or in volume"
    )
    voxels = sum(int(np.count_nonzero(each.significant.data)) for each in comparison.contrasts)
    return sentence + (
        f", but {counted(voxels, 'voxel')} of the map can be told apart."
        if voxels
        else ", and no voxel does."
    )


def _clause(comparison: Comparison, finding: Finding) -> str:
    region = finding.region
    place = region.title if region.key in region.title else f"{region.title} ({region.key})"
    if finding.quantity == "volume":
        subject, quality = f"The volume of {place}", "large"
    else:
        relative = f", relative to {comparison.normalised_to}," if comparison.normalised_to else ""
        subject, quality = f"In {place}, {comparison.channel}{relative}", "bright"
    low, high, ratio = map(ratio_text, (finding.low, finding.high, finding.ratio))
    bound = ""
    if finding.quantity == "intensity" and reaches_floor(comparison, finding.group)[finding.index]:
        bound = "about "
    return (
        f"{subject} is {bound}{ratio} times as {quality} in {finding.group} as in "
        f"{comparison.control} (95% interval {low} to {high}, adjusted "
        f"{p_value(finding.p_adjusted)})"
    )


def _subject(comparison: Comparison, finding: Finding) -> str:
    what = (
        finding.region.key
        if finding.quantity == "intensity"
        else f"the volume of {finding.region.key}"
    )
    return f"{what} of {finding.group}" if len(comparison.contrasts) > 1 else what


def reaches_floor(comparison: Comparison, group: str) -> np.ndarray:
    """The regions that are dark in some brain of a group or the control: their ratio is rough."""
    rows = [*comparison.members[group], *comparison.members[comparison.control]]
    return np.asarray((comparison.values["intensity"][rows] < comparison.floor).any(axis=0))


def result_line(comparison: Comparison, contrast: Contrast, quantity: Quantity, index: int) -> str:
    """One region's ratio and p-value, as for the caption of its dot plot."""
    tests = contrast.tests[quantity]
    name = f"{contrast.group}: " if len(comparison.contrasts) > 1 else ""
    if np.isnan(tests.ratio[index]):
        return f"{name}imaged in too few brains"
    return f"{name}×{ratio_text(tests.ratio[index])}, adjusted {p_value(tests.p_adjusted[index])}"


def voxel_sentence(comparison: Comparison, contrast: Contrast) -> str:
    """How many voxels differ, and in which regions most of them lie."""
    signs, parts = contrast.significant, []
    for code, word in ((1, "brighter"), (2, "dimmer")):
        points = signs.grid.to_world(np.argwhere(signs.data[0] == code))
        if len(points):
            places = Counter(comparison.regions.at(points).tolist()).most_common(3)
            where = ", ".join(
                f"{count / len(points):.0%} in {comparison.regions[n].key if n else 'no region'}"
                for n, count in places
            )
            parts.append(f"{word} in {len(points):,} ({where})")
    tested = f"Of {counted(contrast.voxels_tested, 'voxel')} tested, {contrast.group} is"
    if not parts:
        return f"{tested} significantly brighter or dimmer than {comparison.control} in none."
    return f"{tested} significantly {' and '.join(parts)}."


def normalisation_sentence(comparison: Comparison) -> str:
    background = (
        "Each stack's background, the median level around the tissue, was subtracted"
        if comparison.options.subtract_background
        else "No background was subtracted"
    )
    if not comparison.normalised_to:
        return f"{background}, and intensities were not normalised."
    if comparison.normalised_to.startswith(f"{comparison.channel} in "):
        return (
            f"{background}, and intensities were divided by the mean of {comparison.normalised_to}."
        )
    return (
        f"{background}, and intensities were divided by the reference stain, "
        f"{comparison.normalised_to}, in the same region (for voxels, smoothed with a Gaussian of "
        f"SD {figures(REFERENCE_SMOOTHING_STEPS * comparison.step, 2)} µm)."
    )


def methods_paragraph(comparison: Comparison) -> str:
    cohort, options = comparison.cohort, comparison.options
    reports = [brain.report for brain in cohort.brains]
    first = reports[0]
    made_with = ", ".join(sorted({r.provenance.versions.get("napari-dlbr", "") for r in reports}))
    methods = ", ".join(sorted({str(r.settings.get("method", "default")) for r in reports}))
    sizes = ", ".join(f"{name}, n = {len(rows)}" for name, rows in comparison.members.items())
    repaired = sum(bool(report.provenance.edits) for report in reports)
    permutations = [contrast.permutations for contrast in comparison.contrasts]
    dealt = " and ".join(
        dict.fromkeys(
            f"all {p.count:,}" if p.exact else f"{p.count:,} random" for p in permutations
        )
    )
    voxel = " × ".join(figures(s, 2) for s in comparison.contrasts[0].difference.grid.spacing)
    sentences = [
        f"Stacks were registered by their {first.channels[first.channel - 1]} channel to the "
        f"template {first.provenance.template} with napari-dlbr {made_with} (method: {methods}).",
        repaired and f"In {counted(repaired, 'brain')}, the fit was corrected with landmarks.",
        f"The analysis took in {len(reports)} brains ({sizes}), and left out "
        f"{len(cohort.left_out) or 'none'}.",
        f"The mean intensity of {comparison.channel} was measured in "
        f"{counted(len(comparison.regions.painted), 'region')}, "
        + (
            "carried onto each raw stack by its registration."
            if comparison.raw
            else "in the registered stacks, with each voxel weighted by its volume in the specimen."
        ),
        comparison.regions.credit,
        comparison.margin
        and f"Against spill from its neighbours, the outer {figures(comparison.margin, 2)} µm of "
        "each region were left out (a thin region kept its innermost tenth).",
        "Volumes are those of the whole regions in the specimen.",
        f"A brain counted for a region if at least {LEAST_IMAGED:.0%} of it was imaged.",
        normalisation_sentence(comparison),
        f"Intensities below {figures(comparison.floor, 2)} were set to that value.",
        f"With the brain as the unit, each group was compared with {comparison.control} by Welch's "
        f"t-test on logarithms (SciPy {version('scipy')}); ratios are of geometric means, with "
        "unadjusted 95% confidence intervals.",
        f"Voxels of {voxel} µm were tested likewise, after smoothing with a Gaussian of "
        f"SD {figures(SMOOTHING_STEPS * comparison.step, 2)} µm.",
        f"The family-wise error rate over all intensities, volumes and voxels was held at "
        f"{ALPHA:.0%} by the maximum statistic (Welch's t, with standard errors raised to at "
        f"least their median) over {dealt} permutations of the brains' groups"
        + (", with Bonferroni's correction across groups." if len(permutations) > 1 else "."),
        options.smallest_change
        and f"Changes of less than {options.smallest_change:g}% were not counted as findings.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)
