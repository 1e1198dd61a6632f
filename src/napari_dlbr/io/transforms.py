"""Our own file format for a transform."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.io.versions import check_version

FORMAT_VERSION = 1
TRANSFORM_FILE = "transform.safetensors"


def save_transform(transform: Transform, path: Path) -> None:
    arrays = {"affine": np.ascontiguousarray(transform.affine, dtype=np.float64)}
    header = {
        "format_version": FORMAT_VERSION,
        "template_grid": asdict(transform.template_grid),
        "specimen_grid": asdict(transform.specimen_grid),
    }
    if transform.field is not None:
        arrays["field"] = np.ascontiguousarray(transform.field.vectors, dtype=np.float32)
        header["field_grid"] = asdict(transform.field.grid)
    path.write_bytes(save(arrays, {"transform": json.dumps(header)}))


def load_transform(path: str | Path) -> Transform:
    """Read the transform of a result folder, or a transform file itself."""
    path = Path(path)
    file = path / TRANSFORM_FILE if path.is_dir() else path
    if not file.is_file():
        raise UnreadableFile(
            f"{path} is not a result: it has no {TRANSFORM_FILE}. "
            "Name the folder of one stack, inside a batch's folder."
        )
    try:
        with safe_open(file, "np") as stored:
            header = json.loads(stored.metadata()["transform"])
            check_version(header["format_version"], FORMAT_VERSION, file)
            field = None
            if "field_grid" in header:
                field = Field(stored.get_tensor("field"), Grid(**header["field_grid"]))
            grids = Grid(**header["template_grid"]), Grid(**header["specimen_grid"])
            transform = Transform(stored.get_tensor("affine"), *grids, field)
        if fault := transform.fault():
            raise ValueError(fault)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFile(
            f"{file} is damaged, or is no transform ({error}). Register the stack again."
        ) from error
    return transform
