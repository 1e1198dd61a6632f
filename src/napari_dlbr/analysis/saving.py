"""Write a comparison's folder: its tables, its images, its panels and its page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_dlbr.analysis.comparison import QUANTITIES, Comparison, Contrast, Quantity
from napari_dlbr.analysis.figures import difference_panel, dot_panel, mean_panels, section_panel
from napari_dlbr.analysis.measure import cells
from napari_dlbr.analysis.names import list_some
from napari_dlbr.analysis.outputs import file_names, output_folder
from napari_dlbr.analysis.page import PAGE_FILE, PANELS, write_page
from napari_dlbr.analysis.wording import methods_paragraph, reaches_floor
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.regions import Regions
from napari_dlbr.io.panels import save_figure
from napari_dlbr.io.stacks import write_volume
from napari_dlbr.io.table_writing import write_table

_MOST_PLOTTED = 12
_PLOTTED_WITHOUT_FINDINGS = 4
_TEST_COLUMNS = ("ratio", "ratio_low", "ratio_high", "p", "p_adjusted")


def save_comparison(comparison: Comparison, out: str | Path, progress: Progress = silent) -> Path:
    """Write a new folder, and return the path of its page."""
    names = file_names(comparison.means)
    progress("report", 0.0)
    with output_folder(out) as folder:
        _save_tables(comparison, folder)
        for name, mean in comparison.means.items():
            write_volume(mean, folder / "images" / f"mean-{names[name]}.ome.tif", compress=True)
        means, *merges = mean_panels(comparison)
        plots = _plots(comparison)
        panels = {"means": means, "dots": dot_panel(comparison, plots)}
        panels["section"] = section_panel(comparison, plots[0][1])
        for contrast, merge in zip(comparison.contrasts, merges, strict=True):
            name = names[contrast.group]
            panels[f"merge-{name}"] = merge
            panels[f"difference-{name}"] = difference_panel(comparison, contrast)
            for volume in (contrast.difference, contrast.significant):
                path = folder / "images" / f"{volume.name}-{name}.ome.tif"
                write_volume(volume, path, compress=True)
        for done, (name, figure) in enumerate(panels.items(), 1):
            save_panel(figure, folder / PANELS, name)
            progress("report", done / (len(panels) + 1))
        methods = methods_paragraph(comparison) + "\n"
        (folder / "methods.txt").write_text(methods, "utf-8", "replace")
        write_page(comparison, folder, names)
    progress("report", 1.0)
    return Path(out) / PAGE_FILE


def save_panel(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(exist_ok=True)
    for extension in ("svg", "png"):
        save_figure(figure, folder / f"{name}.{extension}")


def regions_to_plot(regions: Regions, wanted: str | None) -> list[int]:
    """The indices of the painted regions that a list names. A whole stands for its parts."""
    indices = []
    for name in filter(str.strip, (wanted or "").split(",")):
        members = regions.members(regions.find(name).number)
        indices += [i for i, region in enumerate(regions.painted) if region.number in members]
    if len(set(indices)) > 4 * _MOST_PLOTTED:
        listed = list_some([regions.painted[i].key for i in indices])
        raise UsageError(f"`plot` takes {4 * _MOST_PLOTTED} regions at most, not {listed}.")
    return list(dict.fromkeys(indices))


def _plots(comparison: Comparison) -> list[tuple[Quantity, int]]:
    if chosen := regions_to_plot(comparison.regions, comparison.options.plot):
        return [(quantity, index) for quantity in QUANTITIES for index in chosen]
    found = dict.fromkeys((finding.quantity, finding.index) for finding in comparison.findings)
    closest = comparison.ranked[:_PLOTTED_WITHOUT_FINDINGS]
    return list(found)[:_MOST_PLOTTED] or [("intensity", index) for index in closest]


def _save_tables(comparison: Comparison, folder: Path) -> None:
    comparison.cohort.save(folder)
    header = (
        *("region", "region_name", "group", "control", "channel", "normalised_to"),
        *("n", "n_control", "mean", "mean_control", *_TEST_COLUMNS, "ratio_with_rim"),
        *("volume_um3", "volume_um3_control", *(f"volume_{name}" for name in _TEST_COLUMNS)),
        "note",
    )
    rows = [row for contrast in comparison.contrasts for row in _rows(comparison, contrast)]
    write_table(folder / "regions.csv", header, rows)
    values = np.stack([comparison.values[quantity] for quantity in QUANTITIES], axis=-1)
    dots = (
        (brain.name, brain.group, region.key, *cells(pair))
        for brain, own in zip(comparison.cohort.brains, values, strict=True)
        for region, pair in zip(comparison.regions.painted, own.tolist(), strict=True)
    )
    write_table(folder / "dots.csv", ("result", "group", "region", "intensity", "volume_um3"), dots)


def _rows(comparison: Comparison, contrast: Contrast) -> list[tuple[object, ...]]:
    pair = [comparison.members[name] for name in (contrast.group, comparison.control)]
    counts = [np.isfinite(comparison.values["intensity"][rows]).sum(axis=0) for rows in pair]
    columns = []
    for quantity, tests in contrast.tests.items():
        for rows in pair:
            columns.append(
                np.ma.masked_invalid(comparison.values[quantity][rows]).mean(axis=0).filled(np.nan)
            )
        columns += [tests.ratio, tests.low, tests.high, tests.p, tests.p_adjusted]
        columns += [contrast.whole_ratios] if quantity == "intensity" else []
    numbers = np.transpose(columns).tolist()
    notes = np.select(
        [np.isnan(contrast.tests["intensity"].p), reaches_floor(comparison, contrast.group)],
        ["imaged in too few brains", "as dark as the background in some brains: a rough ratio"],
        "",
    ).tolist()
    facts = contrast.group, comparison.control, comparison.channel, comparison.normalised_to
    painted = comparison.regions.painted
    return [
        (
            painted[i].key,
            painted[i].title,
            *facts,
            *(n[i] for n in counts),
            *cells(numbers[i]),
            notes[i],
        )
        for i in comparison.ranked
    ]
