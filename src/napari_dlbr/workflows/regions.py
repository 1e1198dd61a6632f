"""Hand a template's regions to other programs."""

from dataclasses import replace
from pathlib import Path

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.template import Template
from napari_dlbr.io.labels import write_regions


def export_regions(template: Template, out: str | Path, *, by_side: bool = False) -> list[Path]:
    """Write the regions as a label image on the template's grid. Returns the files written.

    A region that covers both sides has one number, unless `by_side` gives each half its own.
    """
    if template.regions is None:
        raise UsageError(
            f"The template {template.name} has no regions. Put it in a folder as template.*, "
            "with a label image named regions.* and its table, regions.csv."
        )
    regions = template.regions if by_side else template.regions.with_sides_joined()
    grid = template.volume.grid
    labels = replace(regions.labels, data=regions.on(grid), grid=grid)
    return write_regions(replace(regions, labels=labels), out)
