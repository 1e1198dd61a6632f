"""The files of a folder, in the order that a person would put them."""

import re
from collections import defaultdict
from pathlib import Path

from napari_dlbr.io.stacks.formats import format_of

NUMBER = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A key that sorts 2 before 10."""
    parts = NUMBER.split(name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[Path]:
    """Everything but hidden entries and what macOS adds to archives."""
    entries = (e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: natural_key(entry.name))


def numbered_sequences(folder: Path) -> list[list[Path]]:
    """Each set of TIFF files whose names differ only in their numbers."""
    runs = defaultdict(list)
    for entry in visible_entries(folder):
        if format_of(entry) == "tiff":
            runs[tuple(NUMBER.split(entry.name.casefold())[::2])].append(entry)
    return [run for run in runs.values() if len(run) > 1]
