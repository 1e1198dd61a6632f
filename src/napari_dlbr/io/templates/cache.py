"""Keep large templates on disk, unpacked and reduced, because that work takes seconds."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.spool import mapped
from napari_dlbr.core.version import VERSION
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import remove_partial, staged
from napari_dlbr.io.stacks import stack_files

FORMAT_VERSION = 1
"""Raise it also when `prepare_target` changes what it gives."""
LEAST_VOXELS = 2**25
"""Smaller templates are read afresh."""

_MOST_ENTRIES = 2
_FACTS_FILE = "facts.json"

Entry = tuple[list[Volume], dict[str, Any]]


@dataclass(frozen=True, eq=False)
class TemplateImages:
    """A template's images, and what takes a pass over all their voxels to know."""

    volume: Volume
    mask: Volume | None
    checksum: str
    is_larvalign: bool


def cache_folder() -> Path:
    return Path(os.environ.get("DLBR_CACHE") or user_cache_path("napari-dlbr"))


def cached_images(
    stacks: Sequence[Path], grid: Grid, read: Callable[[], TemplateImages]
) -> TemplateImages:
    """Return `read()`, which gives the images in `stacks`; or its answer for the same content."""
    if np.prod(grid.shape) < LEAST_VOXELS:
        return read()
    key = hashlib.sha256(str(grid).encode())
    for file in (file for stack in stacks for file in stack_files(stack)):
        try:
            with file.open("rb") as content:
                key.update(hashlib.file_digest(content, "sha256").digest())
        except OSError:
            return read()  # it says what is wrong

    def unpack() -> Entry:
        images = read()
        volumes = [volume for volume in (images.volume, images.mask) if volume is not None]
        return volumes, {"checksum": images.checksum, "is_larvalign": images.is_larvalign}

    (volume, *mask), facts = cached_volumes("unpacked", key.hexdigest(), unpack)
    return TemplateImages(volume, next(iter(mask), None), facts["checksum"], facts["is_larvalign"])


def cached_volumes(kind: str, key: str, make: Callable[[], Entry]) -> Entry:
    """Return `make()`, or what it gave under this key before. Stored volumes cannot be changed."""
    name = hashlib.sha256(f"{FORMAT_VERSION} {VERSION} {key}".encode()).hexdigest()
    entry = cache_folder() / kind / name[:32]
    with suppress(OSError, ValueError, KeyError, TypeError, EOFError):
        return _load(entry)
    made = make()
    with suppress(DlbrError, OSError):  # a cache that cannot be written only costs time
        _save(*made, entry)
    return made


def _load(entry: Path) -> Entry:
    facts = json.loads((entry / _FACTS_FILE).read_bytes())
    volumes = [
        Volume(mapped(entry / f"{number}.npy"), Grid(**image["grid"]), tuple(image["channels"]))
        for number, image in enumerate(facts.pop("images"))
    ]
    return volumes, facts


def _save(volumes: list[Volume], facts: dict[str, Any], entry: Path) -> None:
    if any(volume.imaged is not None for volume in volumes):
        return
    remove_partial(entry.parent)
    others = sorted(entry.parent.glob("[!.]*"), key=lambda path: path.stat().st_mtime, reverse=True)
    for old in (entry, *others[_MOST_ENTRIES - 1 :]):
        shutil.rmtree(old, ignore_errors=True)
    with staged(entry) as partial:
        partial.mkdir()
        for number, volume in enumerate(volumes):
            np.save(partial / f"{number}.npy", volume.data)
        described = [{"grid": asdict(v.grid), "channels": v.channels} for v in volumes]
        (partial / _FACTS_FILE).write_text(json.dumps(facts | {"images": described}))
