"""Which module of this package handles which file.

Each has `open_series(path)`, a context manager that yields a list of `Series`. Those whose
stacks may span files have `files(path)`, and those that we write have `write(volume, path)`.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

# Where one extension ends in another, the longer comes first.
_MODULES = {
    **dict.fromkeys((".ome.tif.zip", ".ome.tiff.zip", ".tif.zip", ".tiff.zip", ".zip"), "zipped"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf2", ".ome.tf8"), "tiff"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm"), "tiff"),
    ".czi": "czi",
    ".lif": "lif",
    ".nd2": "nikon",
    **dict.fromkeys((".oib", ".oif"), "oif"),
    ".oir": "oir",
    ".ims": "imaris",
    **dict.fromkeys((".nrrd", ".nhdr"), "nrrd"),
    **dict.fromkeys((".mhd", ".mha"), "mhd"),
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "ome_zarr"),
}


def extension(name: str) -> str:
    """The format's extension in lower case, or "" if it is not one of ours."""
    return next((known for known in _MODULES if name.lower().endswith(known)), "")


def file_stem(path: str | Path) -> str:
    """A file's name without its format's extensions. Other dots stay."""
    path = Path(path)
    if path.name in ("", ".."):
        path = path.resolve()
    name = path.name[: len(path.name) - len(extension(path.name))]
    # The name becomes a folder's, so it must not be empty or "..".
    return name if name.strip(". ") else path.name


def is_zarr(folder: Path) -> bool:
    markers = (folder / name for name in ("zarr.json", ".zgroup", ".zarray"))
    return format_of_name(folder.name) == "ome_zarr" or any(map(Path.is_file, markers))


def format_of(path: Path) -> str | None:
    """The name of the module that reads a file or folder."""
    if path.is_dir():
        return "ome_zarr" if is_zarr(path) else "slices"
    return format_of_name(path.name)


def format_of_name(name: str) -> str | None:
    return _MODULES.get(extension(name))


def load_format(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")
