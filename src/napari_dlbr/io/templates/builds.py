"""The folder of a template that is being built, and the record of what went into it."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.stacks.discovery import OUTPUT_MARKER
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.io.templates import save_template

STACKS_FILE = "stacks.csv"

_RECORD_FILE = ".dlbr-build.json"
_WORK_PREFIX = ".dlbr-work-"
_IMAGE_FILE = "template.nrrd"


class Contribution(BaseModel, frozen=True):
    """Whether a stack is in the template. `message` says why not.

    `agreement` is its mean local correlation with the last round's template.
    """

    input: str
    series: int | None = None
    time_point: int | None = None
    used: bool = False
    channel: str = ""
    agreement: float | None = None
    message: str = ""


class Build(BaseModel, frozen=True):
    """What became of each stack, and what to check. `signature` stands for the whole request."""

    signature: str
    stacks: list[Contribution]
    notes: list[str]


def finished_build(folder: Path, signature: str) -> Build | None:
    """Return the record if `folder` holds this very template, or None if it is free for it."""
    if folder.is_dir():
        try:
            build = Build.model_validate_json((folder / _RECORD_FILE).read_bytes())
            if build.signature == signature:
                return build if (folder / _IMAGE_FILE).exists() else None
        except (OSError, ValueError):
            pass
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise UsageError(
                f"{folder} already holds other files, or a template from other stacks or "
                "settings. Choose another `out`."
            )
    else:
        require_new(folder)
    return None


def work_folder(folder: Path, signature: str) -> Path:
    """Return the place for a request's unfinished work, and clear away that of other requests."""
    work = folder / f"{_WORK_PREFIX}{signature[:12]}"
    with staged(folder / OUTPUT_MARKER, replace=True) as partial:
        partial.touch()
    for other in set(folder.glob(f"{_WORK_PREFIX}*")) - {work}:
        shutil.rmtree(other, ignore_errors=True)
    return work


def finish_build(folder: Path, work: Path, template: Template, build: Build) -> None:
    """Write the template's files. Its image comes last, so a folder that has one is whole."""
    ready = work / "ready"
    shutil.rmtree(ready, ignore_errors=True)
    save_template(template, ready)
    rows = [list(row.model_dump().values()) for row in build.stacks]
    write_table(ready / STACKS_FILE, list(Contribution.model_fields), rows)
    with staged(folder / _RECORD_FILE, replace=True) as partial:
        partial.write_text(build.model_dump_json(), encoding="utf-8")
    for file in sorted(ready.iterdir(), key=lambda file: file.name == _IMAGE_FILE):
        with staged(folder / file.name, replace=True) as partial:
            file.replace(partial)
    shutil.rmtree(work, ignore_errors=True)
