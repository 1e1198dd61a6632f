"""Reading what a registration needs, and recording exactly what that was."""

import hashlib
import json
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.methods import METHODS, PAPER_SEED
from napari_dlbr.core.options.reading import ReadOptions, TemplateOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Provenance, Source, now
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import read_stack, stack_files
from napari_dlbr.io.templates import load_template
from napari_dlbr.workflows.stopwatch import Stopwatch

# These count by their content, or not at all.
_NOT_BY_VALUE = {"template", "template_voxel_size", "landmarks", "weights", "mask", "device"}
_PART_OF_SOURCE = {"series", "time_point"}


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


def hash_stack(path: Path) -> str:
    """The SHA-256 of a stack's file; of several files, that of all their bytes in turn."""
    digest = hashlib.sha256()
    try:
        for file in stack_files(path):
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    except OSError as error:
        raise UnreadableFile(
            f"{path} could not be read ({error.strerror or error}). Check its name and folder."
        ) from error
    return digest.hexdigest()


def read_input(stack: Volume | str | Path, options: ReadOptions) -> Input:
    """Read and hash a file, or hash a volume that is in memory."""
    watch = Stopwatch()
    with watch("read"):
        if isinstance(stack, Volume):
            grid = replace(stack.grid, spacing=options.voxel_size or stack.grid.spacing)
            digest = hashlib.sha256(f"{stack.data.dtype} {grid}".encode())
            digest.update(np.ascontiguousarray(stack.data).data)
            source = Source(name=stack.name, sha256=digest.hexdigest())
            return Input(replace(stack, grid=grid), source, watch)
        path, which = Path(stack).absolute(), options.model_dump(include=_PART_OF_SOURCE)
        volume = read_stack(stack, voxel_size=options.voxel_size, **which)
        source = Source(name=volume.name, path=str(path), sha256=hash_stack(path), **which)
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
    return Provenance(
        input=read.source,
        template=template.name,
        template_sha256=template.checksum,
        weights_sha256=weights_sha256,
        fingerprint=fingerprint(read.source, settings, template, weights_sha256),
        versions=versions(settings.method),
        device=device,
        seed=None if settings.method == "default" else PAPER_SEED,
        mirrored=bool(np.linalg.det(transform.affine) < 0),
        stored_mirrored=read.volume.grid.mirrored,
        time=now(),
        notes=notes,
    )


def versions(method: str) -> dict[str, str]:
    """Return the versions of Python and of the packages that a method runs on."""
    others = [] if method == "default" else ["SimpleITK", METHODS[method].package]
    packages = filter(None, ["napari-dlbr", "numpy", "torch", *others])
    return {"python": python_version()} | {name: version(name) for name in packages}


def fingerprint(source: Source, settings: Settings, template: Template, weights: str | None) -> str:
    """A hash that changes whenever the result could: with the input, or any setting."""
    parts = [
        source.model_dump(include={"sha256", *_PART_OF_SOURCE}),
        settings.model_dump(mode="json", exclude=_NOT_BY_VALUE | _PART_OF_SOURCE),
        template_identity(template),
        weights,
        None if settings.mask is None else hash_stack(settings.mask),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def template_identity(template: Template) -> list[object]:
    marks = template.landmarks
    return [template.checksum, marks.names, marks.regions, marks.points.round(3).tolist()]
