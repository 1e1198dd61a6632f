"""The folders that analyses write. They appear whole, and are never taken for raw stacks."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.stacks.discovery import OUTPUT_MARKER


def require_new_folder(out: str | Path | None) -> None:
    """Refuse a folder that holds anything, before the work begins."""
    if out is not None and not (Path(out).is_dir() and not any(Path(out).iterdir())):
        require_new(Path(out))


@contextmanager
def output_folder(out: str | Path) -> Iterator[Path]:
    """Yield a folder to write in, which becomes `out` at the end."""
    out = Path(out).absolute()
    require_new_folder(out)
    # An empty folder is filled, not replaced: it may be the one that the user stands in.
    target = out / "output" if out.is_dir() else out
    with staged(target) as folder:
        folder.mkdir()
        (folder / OUTPUT_MARKER).write_text("These files were made by napari-dlbr.\n", "ascii")
        yield folder
    if target != out:
        for entry in sorted(target.iterdir()):
            entry.rename(out / entry.name)
        target.rmdir()


def file_names(names: Iterable[str]) -> dict[str, str]:
    """For each of a user's names, a distinct one that is safe as part of a file's name."""
    safe: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w+]+", "-", name).strip("-")[:48] or "group"
        taken = {each.casefold() for each in safe.values()}
        numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        safe[name] = next(each for each in numbered if each.casefold() not in taken)
    return safe
