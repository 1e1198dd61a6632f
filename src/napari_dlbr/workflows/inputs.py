"""Reading what a registration needs, and recording exactly what that was."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.methods import METHODS, PAPER_SEED
from napari_dlbr.core.options.reading import ReadOptions, TemplateOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Provenance, Report, Source, now
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.version import VERSION
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import read_stack, renumbered_series, stack_files
from napari_dlbr.io.templates import load_template
from napari_dlbr.io.templates.larvalign import larvalign_regions
from napari_dlbr.workflows.stopwatch import Stopwatch


@dataclass(frozen=True, eq=False)
class Input:
    """A stack that has been read, where it came from, and the time spent on it so far."""

    volume: Volume
    source: Source
    stopwatch: Stopwatch


def template_for(options: TemplateOptions, progress: Progress = silent) -> Template:
    return load_template(
        options.template,
        voxel_size=options.template_voxel_size,
        landmarks=options.landmarks,
        progress=progress,
    )


def absolute[Options: TemplateOptions](settings: Options) -> Options:
    """The same settings, with paths that still hold in another working directory."""
    paths: dict[str, object] = {
        name: value.absolute() for name, value in settings if isinstance(value, Path)
    }
    if settings.template not in ("larvalign", "stand-in"):
        paths["template"] = str(Path(settings.template).absolute())
    return settings.model_copy(update=paths)


def hash_stack(path: Path, *, join_channels: bool = True) -> str:
    """The SHA-256 of a stack's file; of several files, that of all their bytes in turn."""
    digest = hashlib.sha256()
    try:
        for file in stack_files(path, join_channels=join_channels):
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    except OSError as error:
        raise UnreadableFile(
            f"{path} could not be read ({error.strerror or error}). Check its name and folder."
        ) from error
    return digest.hexdigest()


def read_input(
    stack: Volume | str | Path, options: ReadOptions, sha256: str | None = None
) -> Input:
    """Read a file or take a volume, and hash it unless its `sha256` is known."""
    watch = Stopwatch()
    with watch("read"):
        if isinstance(stack, Volume):
            grid = replace(stack.grid, spacing=options.voxel_size or stack.grid.spacing)
            digest = hashlib.sha256(f"{stack.data.dtype} {grid}".encode())
            digest.update(np.ascontiguousarray(stack.data).data)
            source = Source(name=stack.name, sha256=digest.hexdigest())
            return Input(replace(stack, grid=grid), source, watch)
        path, which = Path(stack).absolute(), options.model_dump(include={"series", "time_point"})
        volume = read_stack(stack, voxel_size=options.voxel_size, axes=options.axes, **which)
        where: dict[str, Any] = {"name": volume.name, "path": str(path), "group": path.parent.name}
        source = Source(**where, sha256=sha256 or hash_stack(path), **which)
        return Input(volume, source, watch)


def provenance(
    read: Input,
    transform: Transform,
    settings: Settings,
    template: Template,
    weights_sha256: str | None,
    device: str,
    notes: list[str],
) -> Provenance:
    """Record exactly what a map was made from, and with what."""
    fit = hashlib.sha256(read.source.sha256.encode() + transform.affine.tobytes())
    fit.update(transform.field.vectors.tobytes() if transform.field else b"")
    shipped_regions = None if template.divisions is None else larvalign_regions()
    direction = read.volume.slice_direction or "Slices are taken to run as the stack's grid says."
    if settings.reversed_slices:
        way = "forwards" if read.volume.grid.mirrored else "backwards"
        direction = f"Slices are taken to run {way}, because they were declared to be reversed."
    return Provenance(
        input=read.source,
        template=template.name,
        template_sha256=template.checksum,
        own_regions=template.regions is not shipped_regions,
        weights_sha256=weights_sha256,
        mask_sha256=hash_stack(settings.mask) if settings.mask else None,
        fingerprint=fit.hexdigest(),
        versions=versions(settings.method),
        device=device,
        seed=None if settings.method == "default" else PAPER_SEED,
        mirrored=bool(np.linalg.det(transform.affine) < 0),
        stored_mirrored=read.volume.grid.mirrored,
        slice_direction=direction,
        time=now(),
        notes=notes,
    )


def versions(method: str) -> dict[str, str]:
    """Return the versions of Python and of the packages that a method runs on."""
    others = [] if method == "default" else ["SimpleITK", METHODS[method].package]
    packages = filter(None, ["numpy", "torch", *others])
    own = {"python": python_version(), "napari-dlbr": VERSION}
    return own | {name: version(name) for name in packages}


def current_series(report: Report, path: Path) -> int | None:
    """Return the number of a result's series in its file. Format version 1 counted each tile."""
    series = report.provenance.input.series
    if series is not None and report.format_version == 1:
        with suppress(UnreadableFile):
            return renumbered_series(path).get(series, series)
    return series
