"""A figure of a result or of any stack."""

from dataclasses import replace
from pathlib import Path

from napari_dlbr.core.errors import UsageError
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.pictures import projection
from napari_dlbr.io.reports import REPORT_FILE, load_report
from napari_dlbr.io.results import registered_file
from napari_dlbr.io.stacks import read_stack


def project(
    source: str | Path, out: str | Path, *, channel: str | int | None = None, depth: bool = False
) -> None:
    """Save one channel's maximum projection as a PNG with a scale bar, in grey or by depth.

    Without `channel`, it is a result's reference stain, or a stack's first channel.
    """
    source, out = Path(source), Path(out)
    if out.suffix.lower() != ".png":
        raise UsageError(f"A projection is a PNG. End the name {out} in .png.")
    require_new(out)
    if (source / REPORT_FILE).exists():
        report = load_report(source)
        volume = read_stack(source / registered_file(report))
        volume = replace(volume, channels=tuple(report.channels), name=source.resolve().name)
        channel = channel or report.channel
    else:
        volume = read_stack(source)
    picture = projection(volume.select(volume.channel_index(channel or 1)), depth=depth)
    with staged(out) as partial:
        picture.save(partial)
