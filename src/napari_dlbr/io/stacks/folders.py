"""The files of a folder, in the order that a person would put them."""

import re
from collections import defaultdict
from pathlib import Path

from napari_dlbr.io.stacks.formats import format_of

NUMBER = re.compile(r"([0-9]+)")
# Only these words name a channel. Any other, such as "control", may name another brain.
_STAIN = re.compile(
    r"(?<![a-z])(?:dapi|hoechst|phalloidin|nc82|brp|n?-?cad|dlg|elav|repo|hrp|fas(?:2|ii)|bp104"
    r"|[a-z]{0,3}[bcgry]fp|m?cherry|(?:td)?tomato|m?scarlet|dsred|fitc|tritc|cy[2357]"
    r"|(?:alexa|af|atto)[ _-]?[0-9]{3}|(?:far-?)?red|green|blue|cyan|magenta|yellow|gr[ae]y"
    r"|neuropil|reference|reporter|signal)(?![a-z])",
    re.IGNORECASE,
)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A key that sorts 2 before 10."""
    parts = NUMBER.split(name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[Path]:
    """Everything but hidden entries and what macOS adds to archives."""
    entries = (e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: natural_key(entry.name))


def split_name(name: str) -> tuple[list[str], str]:
    """A file name as text and numbers in turn, and apart from them the stains that it names."""
    return NUMBER.split(_STAIN.sub("*", name).casefold()), " ".join(_STAIN.findall(name))


def numbered_sequences(folder: Path) -> list[list[Path]]:
    """Each set of TIFF files whose names differ only in their numbers and stains."""
    sequences = defaultdict(list)
    for entry in visible_entries(folder):
        parts, _ = split_name(entry.name)
        if format_of(entry) == "tiff" and len(parts) > 1:
            sequences[tuple(parts[::2])].append(entry)
    return [files for files in sequences.values() if len(files) > 1]
