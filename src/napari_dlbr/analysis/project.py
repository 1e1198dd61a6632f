"""A figure of results or of any stacks, side by side on one intensity scale."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from napari_dlbr.analysis.channels import match_one_channel, reference_of
from napari_dlbr.analysis.cohort import load_brains
from napari_dlbr.analysis.sources import read_registered
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.panels import Sheet, Span, journal_style, save_figure, shared_span, shares
from napari_dlbr.io.reports import REPORT_FILE, find_results
from napari_dlbr.io.stacks import read_stack

MOST_PICTURES = 64

# From blue to yellow through green: an order that colour-blind readers can follow as well.
_DEPTH_COLOURS = LinearSegmentedColormap.from_list(
    "depth", ["#5a3cff", "#00a0ff", "#00dca0", "#a0f028", "#fff000"]
)


@dataclass(frozen=True, eq=False)
class _Projection:
    """The brightest voxel along z, and how many µm deep it lies."""

    name: str
    channel: str
    grid: Grid
    kind: np.dtype
    brightest: np.ndarray
    depths: np.ndarray


def project(
    source: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    channel: str | int | None = None,
    depth: bool = False,
    intensity_range: Span | None = None,
) -> None:
    """Save one channel's maximum projection as a PNG or SVG, in grey or coloured by depth.

    `source` is a result, a batch or a stack, or several, which then share one linear intensity
    scale. `intensity_range` sets it. Without `channel`, a result shows its reference stain, and
    a stack its first channel.
    """
    out = Path(out)
    if out.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"A projection is a PNG or an SVG. End the name {out} in .png or .svg.")
    require_new(out)
    if intensity_range and not -np.inf < intensity_range[0] < intensity_range[1] < np.inf:
        raise UsageError("`intensity_range` takes the value for black, and a higher one for white.")
    given = [source] if isinstance(source, str | Path) else source
    paths = [each for path in map(Path, given) for each in _expanded(path)]
    if not 0 < len(paths) <= MOST_PICTURES:
        raise UsageError(f"A figure takes 1 to {MOST_PICTURES} pictures, not {len(paths)}.")
    projections = [_project(volume) for volume in _volumes(paths, channel)]
    for each in projections:
        first = projections[0]
        if each.kind != first.kind and "f" not in (each.kind.kind, first.kind.kind):
            raise UsageError(
                f"{each.name} has another bit depth ({each.kind}) than {first.name} "
                f"({first.kind}), so they cannot share a scale. Project them separately."
            )
    span = intensity_range or shared_span([each.brightest for each in projections])
    with staged(out) as partial:
        save_figure(_sheet(projections, span, depth).figure, partial)


def _expanded(path: Path) -> list[Path]:
    return [path] if (path / REPORT_FILE).exists() else find_results(path) or [path]


def _volumes(paths: list[Path], channel: str | int | None) -> Iterator[Volume]:
    """The chosen channel of each, in turn. Results are matched by their channels' names."""
    folders = [path.resolve() for path in paths if (path / REPORT_FILE).exists()]
    brains = {brain.folder: brain for brain in load_brains(list(dict.fromkeys(folders)))}
    indices = {brain: reference_of(brain) for brain in brains.values()}
    if brains and channel is not None:
        indices = match_one_channel(list(indices), channel)
    alike = len({path.name for path in paths}) < len(paths)
    for path in paths:
        if brain := brains.get(path.resolve()):
            yield read_registered(brain).select(indices[brain])
        else:
            volume = read_stack(path)
            name = f"{path.resolve().parent.name}/{volume.name}" if alike else volume.name
            yield replace(volume.select(volume.channel_index(channel or 1)), name=name)


def _project(volume: Volume) -> _Projection:
    data, grid = volume.data[0], volume.grid
    brightest = np.full(grid.shape[1:], -np.inf, np.float32)
    depths = np.zeros_like(brightest)
    for z, plane in enumerate(data):
        brighter = plane > brightest
        brightest[brighter], depths[brighter] = plane[brighter], z * grid.spacing[0]
    brightest = np.nan_to_num(brightest, posinf=0, neginf=0)
    return _Projection(volume.name, volume.channels[0], grid, data.dtype, brightest, depths)


@journal_style()
def _sheet(projections: list[_Projection], span: Span, depth: bool) -> Sheet:
    channels = list({each.channel.casefold(): each.channel for each in projections}.values())
    titles = [f"{p.name}: {p.channel}" if len(channels) > 1 else p.name for p in projections]
    sheet = Sheet([each.grid for each in projections], titles)
    deepest = max(each.grid.extent[0] - each.grid.spacing[0] for each in projections)
    for number, each in enumerate(projections):
        if depth:
            colours = _DEPTH_COLOURS(each.depths / deepest)[..., :3]
            sheet.show(number, colours * shares(each.brightest, span)[..., None])
        else:
            sheet.show(number, each.brightest, span)
    sheet.add_bar(
        span, "gray", f"{channels[0]} (grey value)" if len(channels) == 1 else "Grey value"
    )
    if depth:
        sheet.add_bar((0, float(f"{deepest:.3g}")), _DEPTH_COLOURS, "Depth (µm)")
    return sheet
