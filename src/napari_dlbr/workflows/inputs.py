"""Reading what a registration needs, and recording exactly what that was."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.report import Source
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.stacks import stack_files
from napari_dlbr.io.templates import load_template

# These count by their content, or not at all.
_NOT_BY_VALUE = {"template", "template_voxel_size", "landmarks", "weights", "mask", "device"}
_PART_OF_SOURCE = {"series", "time_point"}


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


def source_of_volume(volume: Volume) -> Source:
    digest = hashlib.sha256(f"{volume.data.dtype} {volume.grid}".encode())
    digest.update(np.ascontiguousarray(volume.data).data)
    return Source(name=volume.name, sha256=digest.hexdigest())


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


@lru_cache(maxsize=1)
def template_identity(template: Template) -> list[object]:
    marks = template.landmarks
    return [template.checksum, marks.names, marks.regions, marks.points.round(3).tolist()]
