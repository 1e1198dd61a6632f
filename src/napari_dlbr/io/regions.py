"""The regions that belong to a stored result. No template is ever downloaded for them."""

from pathlib import Path

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.regions import Regions
from napari_dlbr.io.bridges import is_on_larvalign
from napari_dlbr.io.labels import read_regions
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import TEMPLATE_FILE
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.templates import larvalign, load_template, regions_file, stand_in
from napari_dlbr.io.transforms import load_transform


def regions_of_result(folder: str | Path, labels: str | Path | None = None) -> Regions:
    """The regions of the label image `labels`, or else those of the result's template."""
    regions = find_regions(folder, labels)
    if regions is None:
        template = load_report(folder).settings.get("template")
        raise UsageError(
            f"{folder} was registered to the template {template}, which has no regions, or has "
            "been moved or changed. Name a label image in its space with `regions`."
        )
    return regions


def find_regions(folder: str | Path, labels: str | Path | None = None) -> Regions | None:
    """As `regions_of_result`, but None where the template has no regions."""
    folder = Path(folder)
    report = load_report(folder)
    if labels is not None:
        grid = load_transform(folder).template_grid
        return read_regions(labels, read_stack(folder / TEMPLATE_FILE), grid)
    if report.provenance.template == stand_in.NAME:
        return stand_in.draw_stand_in_regions()
    source = Path(str(report.settings.get("template")))
    if source.is_dir() and regions_file(source):
        size = report.settings.get("template_voxel_size")
        template = load_template(source.absolute(), voxel_size=size)
        if template.checksum == report.provenance.template_sha256:
            return template.regions
        return None
    shipped = not report.provenance.own_regions and is_on_larvalign(folder)
    return larvalign.larvalign_regions() if shipped else None
