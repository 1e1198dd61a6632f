"""Which stacks a user's inputs stand for, and which files make up a stack."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from zipfile import BadZipFile, ZipFile

from napari_dlbr.core.errors import DlbrError, UnreadableFile
from napari_dlbr.io.stacks.channels import channel_files
from napari_dlbr.io.stacks.errors import as_unreadable
from napari_dlbr.io.stacks.folders import numbered_sequences, visible_entries
from napari_dlbr.io.stacks.formats import extension, format_of, is_zarr, load_format
from napari_dlbr.io.stacks.reading import describe, unknown_format
from napari_dlbr.io.stacks.zipped import tiffs_in

OUTPUT_MARKER = ".dlbr-output"
"""A subfolder that holds a file of this name was written by us, and is not searched."""

_RESULT_FILES = ("report.json", "transform.safetensors")
_OUTPUT_FILES = (
    (OUTPUT_MARKER,),
    ("dlbr-template.json",),
    ("cohort.csv", "mean.ome.tif", "count.ome.tif"),
)
_OTHER_IMAGES = re.compile(
    r"\.(png|jpe?g|jp2|jxl|bmp|gif|webp|vsi|lof|xlef|lei|pic|zvi|ics|dv|r3d|nd|stk|svs|ndpi|scn"
    r"|am|h5j|v3draw|v3dpbd|mrc|dcm|hdr|img|m?poir|sldy?|klb|obf|msr|ipl|h5|hdf5|np[yz]|z?raw"
    r"|companion\.ome)(\.gz)?$",
    re.IGNORECASE,
)


def find_stacks(inputs: Iterable[str | Path]) -> list[Path]:
    """The stacks named, and those inside the folders named, each once.

    A named file is passed on even if it is missing or unknown, so that reading it says so.
    Of a stack in several files, only the first is listed.
    """
    return [path for path, is_candidate in _find(inputs).items() if is_candidate]


def find_unreadable(inputs: Iterable[str | Path]) -> list[tuple[Path, str]]:
    """The image files inside the folders named that no reader takes, each with a message."""
    found = _find(inputs)
    return [(path, _refusal(path)) for path, is_candidate in found.items() if not is_candidate]


def is_stack(path: str | Path) -> bool:
    """Whether a file or folder opens as a volume. Reads only headers, and unpacks nothing."""
    path = Path(path)
    if format_of(path) == "zipped":
        with suppress(BadZipFile, OSError), ZipFile(path) as archive:
            return bool(tiffs_in(archive))
        return False
    try:
        return any(info.is_volume for info in describe(path))
    except DlbrError:
        return False


def stack_files(path: str | Path, *, join_channels: bool = True) -> list[Path]:
    """Every file whose bytes make up a stack, always in the same order."""
    path = Path(path)
    with as_unreadable(path):
        name = format_of(path) if path.exists() else None
        files = getattr(load_format(name), "files", None) if name else None
        heads = channel_files(path) if join_channels else [path]
        return [file for head in heads for file in (files(head) if files else [head])]


def _find(inputs: Iterable[str | Path]) -> dict[Path, bool]:
    """Each image, and whether it is of a format that has a reader."""
    found: dict[Path, tuple[Path, bool]] = {}
    searched: set[Path] = set()
    for path in map(Path, inputs):
        if not path.is_dir():
            found[_key(path)] = found.get(_key(path), (path,))[0], True
            continue
        for image, is_candidate in _search(path, searched):
            found.setdefault(_key(image), (image, is_candidate))
    for key in list(found):
        if key in found and found[key][1]:
            for part in _further_files(found[key][0]):
                found.pop(_key(part), None)
    return dict(found.values())


def _key(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _further_files(path: Path) -> list[Path]:
    """The data files, channels and further OME-TIFF files that belong to a stack's first file."""
    with suppress(UnreadableFile, OSError):
        if extension(path.name).startswith((".ome.t", ".ome.b", ".nhdr", ".mhd")):
            return stack_files(path)[1:]
        return channel_files(path)[1:]
    return []


def _search(folder: Path, searched: set[Path]) -> list[tuple[Path, bool]]:
    if folder.resolve() in searched:  # a link may lead back to a folder above
        return []
    searched.add(folder.resolve())
    try:
        return list(_contents(folder, searched))
    except OSError:
        return [(folder, True)]  # reading it says what is wrong, and other stacks get their turn


def _contents(folder: Path, searched: set[Path]) -> Iterator[tuple[Path, bool]]:
    if _holds(folder, _RESULT_FILES):
        return
    if is_zarr(folder):
        yield folder, True
        return
    sequences = load_format("slices").slice_sequences(folder) if numbered_sequences(folder) else []
    if sequences:
        yield folder, True
    slices = {file for sequence in sequences for file in sequence}
    for entry in visible_entries(folder):
        if not entry.is_dir():
            if entry not in slices and (is_candidate := _is_candidate(entry)) is not None:
                yield entry, is_candidate
        elif entry.name.lower().endswith(".oif.files") and entry.with_suffix("").is_file():
            continue
        elif not any(_holds(entry, names) for names in _OUTPUT_FILES):
            yield from _search(entry, searched)


def _holds(folder: Path, names: Iterable[str]) -> bool:
    return all((folder / name).is_file() for name in names)


def _is_candidate(file: Path) -> bool | None:
    """True if a reader takes files of this name, False for other images, None for the rest."""
    if format_of(file) == "zipped":
        # Fiji also keeps regions of interest in zip files.
        with suppress(BadZipFile, OSError), ZipFile(file) as archive:
            if tiffs_in(archive):
                return True
            names = [PurePath(name).name for name in archive.namelist()]
            return False if any(extension(n) or _OTHER_IMAGES.search(n) for n in names) else None
    if format_of(file) is not None:
        return True
    return False if _OTHER_IMAGES.search(file.name) else None


def _refusal(path: Path) -> str:
    if format_of(path) == "zipped":
        return f"{path} holds images that are not TIFF files. Unzip it."
    return unknown_format(path)
