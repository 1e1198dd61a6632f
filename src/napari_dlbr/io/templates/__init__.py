"""Templates: Larvalign, the embedded stand-in, a folder, or any 3D image."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import DlbrError, MissingVoxelSize, UsageError
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.template import Landmarks, Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.labels import read_regions, write_regions
from napari_dlbr.io.landmarks import read_landmarks, write_landmarks
from napari_dlbr.io.stacks import find_stacks, read_stack, stack_name, write_volume
from napari_dlbr.io.stacks.companions import read_mask
from napari_dlbr.io.stacks.reading import read_grid
from napari_dlbr.io.templates import larvalign
from napari_dlbr.io.templates.automatic import automatic_landmarks
from napari_dlbr.io.templates.cache import TemplateImages, cached_images
from napari_dlbr.io.templates.stand_in import draw_stand_in, draw_stand_in_regions
from napari_dlbr.io.versions import check_version

FORMAT_VERSION = 1

_VERSION_FILE = "dlbr-template.json"
_IMAGE_NAMES = ("template", stack_name(larvalign.IMAGE), stack_name(larvalign.QUARTER_SIZE))
_MASK_NAMES = ("mask", stack_name(larvalign.MASK))


def load_template(
    source: str | Path = "larvalign",
    *,
    voxel_size: Sequence[float] | None = None,
    landmarks: str | Path | None = None,
    progress: Progress = silent,
) -> Template:
    """Load `larvalign`, `stand-in`, a template folder, or a single 3D image.

    `voxel_size` (z, y, x in µm) overrides the image's, and `landmarks` the template's own.
    """
    try:
        marks = None if landmarks is None else read_landmarks(Path(landmarks))
        if source == "stand-in":
            image, outline, drawn = draw_stand_in()
            return make_template(image, outline, marks or drawn, draw_stand_in_regions())
        path = larvalign.fetch_larvalign(progress) if source == "larvalign" else Path(source)
        if not path.exists():
            raise UsageError(
                f"There is no template '{source}'. Name larvalign, stand-in, a folder or an image."
            )
        if not path.is_dir() or find_stacks([path]) == [path]:
            return _assemble(_read_images(path, None, voxel_size, path.name), marks, None)
        return _load_folder(path, voxel_size, marks)
    except MissingVoxelSize as error:
        raise UsageError(str(error).replace("`voxel_size`", "`template_voxel_size`")) from error
    except DlbrError as error:
        raise UsageError(str(error)) from error


def make_template(
    volume: Volume,
    mask: Volume | None = None,
    landmarks: Landmarks | None = None,
    regions: Regions | None = None,
) -> Template:
    """A template from an image in memory. Without landmarks it gets automatic ones.

    Larvalign, at any resolution, gets the shipped landmarks and regions unless others are given.
    """
    return _assemble(_identify(volume, mask), landmarks, regions)


def _identify(volume: Volume, mask: Volume | None) -> TemplateImages:
    """Check a template's images, and hash them."""
    if len(volume.data) > 1:
        raise UsageError(
            f"The template {volume.name} has {len(volume.data)} channels. "
            "Save its reference stain alone, and name that file."
        )
    digest = hashlib.sha256()
    for what, part in (("", volume), ("mask of the ", mask)):
        if part is not None:
            if not np.nanmax(part.data) > (0 if what else np.nanmin(part.data)):
                raise UsageError(f"The {what}template {volume.name} is empty. Check the file.")
            digest.update(f"{part.data.dtype} {part.grid}".encode())
            digest.update(np.ascontiguousarray(part.data).data)
    return TemplateImages(volume, mask, digest.hexdigest(), larvalign.is_larvalign(volume))


def _assemble(
    images: TemplateImages, landmarks: Landmarks | None, regions: Regions | None
) -> Template:
    volume, mask, known = images.volume, images.mask, images.is_larvalign
    if landmarks is not None and not volume.grid.contains(landmarks.points).any():
        raise UsageError(
            f"No landmark lies inside the template {volume.name}. "
            "Give x, y and z in micrometres, in the template's own frame."
        )
    if landmarks is None or landmarks.kind == "supplied":
        own = larvalign.larvalign_landmarks() if known else automatic_landmarks(mask or volume)
        landmarks = own if landmarks is None else _completed(landmarks, own, on_larvalign=known)
    divisions = larvalign.larvalign_divisions() if known else None
    if known and regions is None:
        regions = larvalign.larvalign_regions()
    return Template(volume, mask, landmarks, images.checksum, regions, divisions)


def save_template(template: Template, folder: str | Path) -> None:
    """Write a new folder that `template` takes, as of a cohort's mean."""
    with staged(Path(folder)) as partial:
        write_volume(template.volume, partial / "template.nrrd")
        if (mask := template.mask) is not None:
            inside = replace(mask, data=(mask.data != 0).astype(np.uint8))
            write_volume(inside, partial / "mask.nrrd")
        write_landmarks(template.landmarks, partial / "landmarks.csv")
        if template.regions is not None:
            write_regions(template.regions, partial / "regions.nrrd")
        (partial / _VERSION_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION}))


def _check_format(file: Path) -> None:
    """A folder that was put together by hand has no version, and is of the first."""
    if file.exists():
        try:
            check_version(json.loads(file.read_bytes())["format_version"], FORMAT_VERSION, file)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is damaged ({error}). Copy the template again.") from error


def _completed(supplied: Landmarks, own: Landmarks, *, on_larvalign: bool) -> Landmarks:
    """A user's landmarks, with the template's radii, and its regions where they name none."""
    if supplied.names == own.names and np.allclose(supplied.points, own.points, atol=0.01):
        return own
    if on_larvalign:
        around = larvalign.division_names(supplied.points)
    else:
        nearest = np.linalg.norm(supplied.points[:, None] - own.points, axis=-1).argmin(axis=1)
        around = tuple(own.regions[i] for i in nearest)
    regions = tuple(name or other for name, other in zip(supplied.regions, around, strict=True))
    if larvalign.were_shipped(supplied):
        # A copy of a shipped table is still not the experts' own, nor are its regions the user's.
        supplied = replace(supplied, kind="approximate, model-labelled")
        regions = around if on_larvalign else regions
    return replace(supplied, regions=regions, radii=own.radii)


def _load_folder(
    folder: Path, voxel_size: Sequence[float] | None, landmarks: Landmarks | None
) -> Template:
    _check_format(folder / _VERSION_FILE)
    image_path, mask_path = _image_named(folder, _IMAGE_NAMES), _image_named(folder, _MASK_NAMES)
    if image_path is None:
        raise UsageError(
            f"{folder} holds no image named template.*. Rename the image, or name it directly."
        )
    images = _read_images(image_path, mask_path, voxel_size, folder.resolve().name)
    tables = [path for path in folder.iterdir() if path.name.casefold() == "landmarks.csv"]
    if landmarks is None and tables:
        landmarks = read_landmarks(tables[0])
    labels = regions_file(folder)
    regions = None if labels is None else read_regions(labels, images.volume)
    return _assemble(images, landmarks, regions)


def _read_images(
    image: Path, mask: Path | None, voxel_size: Sequence[float] | None, name: str
) -> TemplateImages:
    grid = read_grid(image, voxel_size)

    def read() -> TemplateImages:
        with ThreadPoolExecutor(1, "dlbr-read") as reader:  # unpacking each takes most of a second
            volume = reader.submit(read_stack, image, voxel_size=voxel_size)
            outline = None if mask is None else read_mask(mask, grid)
        return _identify(replace(volume.result(), name=name), outline)

    images = cached_images([path for path in (image, mask) if path], grid, read)
    return replace(images, volume=replace(images.volume, name=name))


def regions_file(folder: Path) -> Path | None:
    """The label image of a template folder, if it has one."""
    return _image_named(folder, ("regions",))


def _image_named(folder: Path, names: Sequence[str]) -> Path | None:
    """The image in a folder that has the first of these names that any has."""
    stacks = [path for path in find_stacks([folder]) if path.parent == folder]
    for name in names:
        found = [path for path in stacks if stack_name(path).casefold() == name.casefold()]
        if len(found) > 1:
            raise UsageError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one.")
        if found:
            return found[0]
    return None
