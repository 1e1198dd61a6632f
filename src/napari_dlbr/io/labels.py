"""Label images as regions of a template: checked, read and written, with their table."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from textwrap import fill

import numpy as np

from napari_dlbr.core.errors import MissingVoxelSize, UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.regions import Region, Regions, nearest_values
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.region_tables import (
    MAX_NUMBER,
    MAX_REGIONS,
    read_region_table,
    write_region_table,
)
from napari_dlbr.io.stacks import check_writable, stack_name, write_volume
from napari_dlbr.io.stacks.companions import read_companion
from napari_dlbr.io.tables import read_lines

_SAMPLED_VOXELS = 100_000
_LEAST_ON_TISSUE = 2 / 3
_MOST_CHANGES = 0.6
"""Of neighbouring labelled voxels, the share that may differ. In a stain, nearly all do."""


def read_regions(path: str | Path, template: Volume, grid: Grid | None = None) -> Regions:
    """Read a label image in the space of `template`, with the CSV of the same name, if any.

    An image of the template's shape is taken voxel for voxel, and any other by its own grid.
    `grid` is the template's full grid, where `template` is a thinned copy.
    """
    path, grid = Path(path), grid or template.grid
    try:
        labels = read_companion(path, grid)
    except MissingVoxelSize:
        raise UsageError(
            f"The labels {path} record no voxel size, and do not have the template's shape, "
            f"{grid.shape}. Draw them over the template, or save them with a voxel size."
        ) from None
    names = table_path(path)
    regions = make_regions(labels, template, read_region_table(names) if names.is_file() else ())
    return replace(regions, credit=read_credit(path))


def make_regions(labels: Volume, template: Volume, table: Sequence[Region] = ()) -> Regions:
    """Regions from a label image in memory. Numbers that `table` does not list get a row."""
    numbers = _numbers_in(labels)
    labels = replace(labels, data=labels.data.astype(np.min_scalar_type(numbers[-1]), copy=False))
    _require_on_template(labels, template)
    listed = {region.number for region in table}
    if table and listed.isdisjoint(numbers):
        raise UsageError(
            f"The table of the labels {labels.name} lists none of the numbers in the image. "
            "Check that the two belong together."
        )
    unlisted = [Region(number) for number in numbers if number not in listed]
    if taken := {region.key for region in table} & {region.key for region in unlisted}:
        raise UsageError(
            f"The table of the labels {labels.name} calls a region '{min(taken)}', which is the "
            "number of another in the image. Add a row that names that one."
        )
    return Regions(labels, (*table, *unlisted))


def write_regions(regions: Regions, path: str | Path) -> list[Path]:
    """Write a new label image, with its table and any credit beside it. Returns the files."""
    path = Path(path)
    check_writable(path, regions.labels.data.dtype)
    # The image moves into place last, so that it never lies there without its names.
    with ExitStack() as files:
        image = files.enter_context(staged(path))
        write_region_table(regions.table, files.enter_context(staged(table_path(path))))
        if regions.credit:
            credit = files.enter_context(staged(_credit_path(path)))
            credit.write_text(fill(regions.credit, 100, break_on_hyphens=False) + "\n", "utf-8")
        write_volume(regions.labels, image)
    return [path, table_path(path), *([_credit_path(path)] if regions.credit else [])]


def read_credit(labels: Path) -> str:
    """The credit that lies beside a label image, or ""."""
    path = _credit_path(labels)
    return " ".join("".join(read_lines(path)).split()) if path.is_file() else ""


def table_path(labels: Path) -> Path:
    """Where the table of a label image lies: `regions.csv` for `regions.ome.tif`."""
    return labels.with_name(f"{stack_name(labels)}.csv")


def _credit_path(labels: Path) -> Path:
    return labels.with_name(f"{stack_name(labels)}-credit.txt")


def _numbers_in(labels: Volume) -> list[int]:
    """The numbers other than 0, in order. Anything but a label image is refused."""
    remedy = "Give an image of one channel in which each region has a whole number, and the rest 0."
    if len(labels.data) > 1:
        raise UsageError(f"The labels {labels.name} have {len(labels.data)} channels. {remedy}")
    data = labels.data[0]
    numbers = np.unique(data[data != 0]).astype(float)
    if not len(numbers):
        raise UsageError(f"The labels {labels.name} are empty. {remedy}")
    odd = numbers[~((numbers > 0) & (numbers <= MAX_NUMBER) & (numbers == np.round(numbers)))]
    if len(odd):
        raise UsageError(f"The labels {labels.name} hold the value {odd[0]:g}. {remedy}")
    if len(numbers) > MAX_REGIONS:
        raise UsageError(
            f"The labels {labels.name} hold {len(numbers):,} different values, and the limit is "
            f"{MAX_REGIONS:,}. {remedy}"
        )
    these, following = data[:, :, :-1], data[:, :, 1:]
    both = (these != 0) & (following != 0)
    if np.count_nonzero(both & (these != following)) > _MOST_CHANGES * np.count_nonzero(both):
        raise UsageError(f"{labels.name} changes from voxel to voxel, as a stain does. {remedy}")
    return [int(number) for number in numbers]


def _require_on_template(labels: Volume, template: Volume) -> None:
    """Refuse labels that lie beside the tissue, as those of another template do."""
    voxels = np.flatnonzero(labels.data[0])
    voxels = voxels[:: len(voxels) // _SAMPLED_VOXELS + 1]
    points = labels.grid.to_world(np.transpose(np.unravel_index(voxels, labels.grid.shape)))
    thinned = template.data[0, ::2, ::4, ::4].astype(float)
    background = np.nanmin(thinned) + (np.nanmean(thinned) - np.nanmin(thinned)) / 2
    share = np.mean(nearest_values(template, points) > background)
    # Labels with the template's own box were drawn over it, and may take in much background.
    slack = 2 * max(*labels.grid.spacing, *template.grid.spacing)
    same_box = np.allclose(labels.grid.corners(), template.grid.corners(), atol=slack)
    if share == 0 or (share < _LEAST_ON_TISSUE and not same_box):
        raise UsageError(
            f"The labels {labels.name} miss the template: {share:.0%} of their voxels lie on its "
            "tissue. Use labels that are in this template's space, and check their voxel size."
        )
