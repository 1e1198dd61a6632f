"""TIFF files of every kind, through tifffile. ImageJ's and OME's headers have own modules."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks import imagej, ome_tiff
from napari_dlbr.io.stacks.axes import STANDARD_AXES, extra_positions, selection, to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile, captured_logs, logged_damage_raises
from napari_dlbr.io.stacks.limits import FEW_CHANNELS
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series
from napari_dlbr.io.stacks.tiles import join_tiles

_PREVIEWS = ("label", "label image", "macro", "macro image", "thumbnail")


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    with ExitStack() as stack:
        with logged_damage_raises():
            file = stack.enter_context(TiffFile(path))
            images = _images(file)
            found = [series for image in images for series in _split(file, image)]
        yield found


def files(path: Path) -> list[Path]:
    """An OME-TIFF may keep its planes in other files."""
    with TiffFile(path) as file:
        return [path, *ome_tiff.linked_files(file, path)] if file.is_ome else [path]


def _images(file: TiffFile) -> list[TiffPageSeries]:
    if file.is_ome:
        ome_tiff.check_plane_limit(file)
    images = [image for image in file.series if not _is_preview(image)]
    if file.is_ome and any(i.kind in ("generic", "uniform") and len(i) > 1 for i in images):
        raise UnsupportedFile(
            "is an OME-TIFF that does not itself say how its planes are arranged. "
            "Open it in Fiji with Bio-Formats, and save it as one TIFF."
        )
    if images and images[0].kind == "imagej":
        _check_page_count(file, images[0])
    # Saving slice by slice makes tifffile call each page a series.
    if len(images) > 1 and all(i.kind == "shaped" and len(i) == 1 for i in images):
        first = images[0]
        alike = all((i.shape, i.dtype) == (first.shape, first.dtype) for i in images)
        if alike and first.shape == first.keyframe.shape:
            shape, axes = (len(images), *first.shape), "Z" + first.keyframe.axes
            return [TiffPageSeries([image[0] for image in images], shape, first.dtype, axes)]
    return images


def _check_page_count(file: TiffFile, image: TiffPageSeries) -> None:
    """Refuse pages that the ImageJ header leaves out, since it cannot say what they are."""
    with captured_logs():  # ImageJ needs no list of its later pages, so a broken one is no harm
        pages, listed = len(file.pages), image.size // image.keyframe.size
    if pages > listed:
        raise UnsupportedFile(
            f"has {pages} pages, but its ImageJ header lists {listed}, as when pages are added "
            "to a finished file. Save it again in one piece, from the program that made it."
        )


def _is_preview(image: TiffPageSeries) -> bool:
    if image.kind == "ome":
        return len(image) == 1 and image.name.lower() in _PREVIEWS
    return image.keyframe.is_reduced


def _split(file: TiffFile, image: TiffPageSeries) -> Iterator[Series]:
    sizes = dict(zip(_axes(image), image.shape, strict=True))
    placement, channels = _metadata(file, image, sizes)
    whole = Series(sizes, image.dtype, partial(_load, image, sizes, {}), placement, channels)
    in_pages = "Z" not in list(sizes)[-image.keyframe.ndim :]
    tiles = defaultdict(list)
    for i, (name, chosen) in enumerate(extra_positions(image.name, sizes)):
        load = partial(_load, image, sizes, chosen)
        others = tuple(index for axis, index in chosen.items() if axis != "M")
        tile = replace(
            whole, name=name, load=load, load_slice=load if in_pages else None, tiles=(i,)
        )
        tiles[others].append(tile)
    metres_xyz = (file.lsm_metadata or {}).get("TilePositions", np.empty((0, 3)))
    for number, group in enumerate(tiles.values(), 1):
        name = f"{image.name} position {number}".strip() if len(tiles) > 1 else image.name
        yield from join_tiles(group, metres_xyz[:, ::-1] * 1e6, name)


def _metadata(
    file: TiffFile, image: TiffPageSeries, sizes: Mapping[str, int]
) -> tuple[Placement, Sequence[str | None]]:
    if image.kind == "lsm":
        header = file.lsm_metadata or {}
        steps = [to_micrometres(header[f"VoxelSize{axis}"], "m") for axis in "ZYX"]
        return Placement(steps), (header.get("ChannelColors") or {}).get("ColorNames", ())
    if image.kind == "ome":
        return ome_tiff.metadata(file, image)
    if file.is_imagej:
        return imagej.metadata(file, sizes)
    # A plain TIFF has no field for the step between its pages.
    return Placement(), ()


def _axes(image: TiffPageSeries) -> list[str]:
    """Give a meaning to the axes that a plain TIFF leaves unnamed."""
    axes = list(image.axes.upper())
    if image.axes.endswith("QQYX") and image.shape[-1] < min(*image.shape[:-1], FEW_CHANNELS + 1):
        axes[-3:] = "YXC"  # tifffile takes the last two axes of any array for y and x
    unnamed = [i for i, axis in enumerate(axes) if axis in "IQ"]
    # Slices outnumber channels. Among equals, the order is ImageJ's: z before c.
    unnamed.sort(key=lambda i: -image.shape[i])
    free = [axis for axis in "ZC" if axis not in axes]
    if not unnamed and "Z" in free and image.kind == "shaped" and axes[0] == "S":
        # tifffile saves a stack of three or four slices as the planes of a colour picture.
        unnamed = [0]
    for i in unnamed:
        axes[i] = free.pop(0) if free else f"axis {i + 1}, index"
    return axes


def _load(
    image: TiffPageSeries,
    sizes: Mapping[str, int],
    position: Mapping[str, int],
    time: int,
    z: int | None = None,
) -> np.ndarray:
    chosen, axes = selection(position, time, z), list(sizes)
    with logged_damage_raises():
        _check_whole(image)
        offsets = _plane_offsets(image) if axes[-2:] == ["Y", "X"] else None
        if offsets is not None:
            return _read_planes(image, to_czyx(offsets, axes[:-2], chosen)[..., 0, 0])
        return _decode(image, sizes, chosen)


def _plane_offsets(image: TiffPageSeries) -> np.ndarray | None:
    """Where each plane starts, if all lie in this file as they would in memory."""
    page, plane_bytes = image.keyframe, prod(image.shape[-2:]) * image.dtype.itemsize
    if not page.is_final or image.is_multifile or image.transform is not None:
        return None
    if image.dataoffset is not None:
        offsets = image.dataoffset + np.arange(0, image.nbytes, plane_bytes)
    elif len(page.dataoffsets) * plane_bytes == page.nbytes:
        offsets = np.array([each.dataoffsets for each in image if each is not None])
    else:
        return None
    return offsets.reshape(image.shape[:-2])


def _read_planes(image: TiffPageSeries, offsets: np.ndarray) -> np.ndarray:
    """Read each plane straight to its place: reordering afterwards takes as long as reading."""
    file = image.keyframe.parent
    data = np.empty((*offsets.shape, *image.shape[-2:]), image.dtype)
    stored = data.dtype.newbyteorder(file.byteorder)
    in_order = (np.diff(offsets.ravel()) == data[0, 0].nbytes).all()
    pieces = data.reshape(1 if in_order else offsets.size, -1)
    for offset, piece in zip(offsets.ravel().tolist(), pieces, strict=False):
        file.filehandle.seek(offset)
        file.filehandle.read_array(stored, out=piece)
    return data


def _decode(
    image: TiffPageSeries, sizes: Mapping[str, int], chosen: Mapping[str, int]
) -> np.ndarray:
    """Decode only the pages of one time point or position, where it has pages of its own."""
    axes = list(sizes)
    outer, inner = axes[: -image.keyframe.ndim], axes[-image.keyframe.ndim :]
    shape = [sizes[axis] for axis in outer]
    if len(image) == 1 or prod(shape) != len(image) or chosen.keys() & inner:
        return to_czyx(image.asarray().reshape(image.shape), axes, chosen)
    pages = to_czyx(np.arange(len(image)).reshape(shape), outer, chosen)
    kept = [axis for axis in STANDARD_AXES if axis in outer and axis not in chosen] + inner
    array = image.asarray(key=pages.ravel().tolist())
    return to_czyx(array.reshape([sizes[axis] for axis in kept]), kept, {})


def _check_whole(image: TiffPageSeries) -> None:
    """Raise if voxels are absent from the file. tifffile would fill them with zeros."""
    if image.dataoffset is not None:
        if image.dataoffset + image.nbytes > image.keyframe.parent.filehandle.size:
            raise ValueError("it ends before its last plane")
        return
    for page in image:
        # A scan that was stopped early leaves its last strips with no address.
        if page is None or not (
            all([*page.dataoffsets, *page.databytecounts]) or image.keyframe.is_tiled
        ):
            raise ValueError("planes are missing")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise ValueError("it ends before its last plane")
