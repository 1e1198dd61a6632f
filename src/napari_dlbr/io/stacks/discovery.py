"""Which stacks a user's inputs stand for, and which files make up a stack."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.io.stacks.errors import as_unreadable
from napari_dlbr.io.stacks.folders import numbered_sequences, visible_entries
from napari_dlbr.io.stacks.formats import extension, format_of, is_zarr, load_format
from napari_dlbr.io.stacks.zipped import tiffs_in

_RESULT_FILES = ("report.json", "transform.safetensors")


def find_stacks(inputs: Iterable[str | Path]) -> list[Path]:
    """The stacks named, and those inside the folders named, each once.

    A named file is passed on even if it is missing or unknown, so that reading it says so.
    """
    found: dict[Path, Path] = {}
    searched: set[Path] = set()
    for path in map(Path, inputs):
        for stack in _search(path, searched) if path.is_dir() else [path]:
            found.setdefault(stack.parent.resolve() / stack.name, stack)
    return list(found.values())


def stack_files(path: str | Path) -> list[Path]:
    """Every file whose bytes make up a stack, always in the same order."""
    path = Path(path)
    with as_unreadable(path):
        name = format_of(path) if path.exists() else None
        files = getattr(load_format(name), "files", None) if name else None
        return files(path) if files else [path]


def _search(folder: Path, searched: set[Path]) -> list[Path]:
    if folder.resolve() in searched:  # a link may lead back to a folder above
        return []
    searched.add(folder.resolve())
    try:
        return list(_contents(folder, searched))
    except OSError:
        return [folder]  # reading it says what is wrong, and the other stacks get their turn


def _contents(folder: Path, searched: set[Path]) -> Iterator[Path]:
    if all((folder / name).is_file() for name in _RESULT_FILES):
        return
    if is_zarr(folder):
        yield folder
        return
    runs = load_format("slices").slice_sequences(folder) if numbered_sequences(folder) else []
    if runs:
        yield folder
    taken = {file for run in runs for file in run}
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _search(entry, searched)
        elif entry not in taken and _is_stack(entry):
            yield entry
            if extension(entry.name).startswith(".ome."):
                # Every file of a multi-file OME-TIFF opens as the same stack.
                with suppress(UnreadableFile):
                    taken.update(stack_files(entry))


def _is_stack(file: Path) -> bool:
    if format_of(file) == "zipped":
        # Fiji also keeps regions of interest in zip files.
        with suppress(BadZipFile, OSError), ZipFile(file) as archive:
            return bool(tiffs_in(archive))
    return format_of(file) is not None
