"""Hand a saved registration to other programs."""

from pathlib import Path
from typing import Literal

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.atomic import require_new
from napari_dlbr.io.transforms import load_transform


def export_transform(
    result: str | Path | Transform, target: str | Path, *, format: Literal["itk", "ants", "h5"]
) -> list[Path]:
    """Write a result's transform for SimpleITK, ANTs or navis, and list the files written.

    `target` is a new file for `itk` and `h5`, and a new folder for `ants`.
    """
    # Each library is slow to import, and only one is needed.
    if format == "itk":
        from napari_dlbr.io.exports.itk import write_itk as write
    elif format == "ants":
        from napari_dlbr.io.exports.itk import write_ants as write
    elif format == "h5":
        from napari_dlbr.io.exports.saalfeld import write_saalfeld as write
    else:
        raise UsageError(f"There is no export format '{format}'. Choose itk, ants or h5.")
    require_new(Path(target))
    return write(result if isinstance(result, Transform) else load_transform(result), Path(target))
