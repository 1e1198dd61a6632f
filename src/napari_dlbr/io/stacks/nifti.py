"""NIfTI files, through nibabel, placed in space as ITK places them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Extension
from nibabel.openers import ImageOpener

from napari_dlbr.core.volume import Volume
from napari_dlbr.io.numerals import to_micrometres
from napari_dlbr.io.stacks.axes import index_of, to_czyx
from napari_dlbr.io.stacks.errors import UnsupportedFile, captured_logs
from napari_dlbr.io.stacks.notes import CHANNELS, make_notes, read_note
from napari_dlbr.io.stacks.placement import Placement
from napari_dlbr.io.stacks.series import Series

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LONGEST_NIFTI1_AXIS = 2**15 - 1
_SCANNER = 1
_XYZ = np.array([2, 1, 0, 3])


@contextmanager
def open_series(path: Path) -> Iterator[list[Series]]:
    # Given a name and not a stream, nibabel changes the case of an extension such as .Nii.
    with ImageOpener(str(path)) as file:
        yield [_series(file.fobj, is_packed=path.suffix.lower() == ".gz")]


def _series(file: Any, *, is_packed: bool) -> Series:
    is_second = nibabel.Nifti2Header.may_contain_header(file.read(nibabel.Nifti2Header.sizeof_hdr))
    kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
    with captured_logs() as repairs:
        image = kind.from_file_map(kind.make_file_map({"image": file}), mmap=False)
    header, voxels = image.header, image.dataobj
    if len(image.shape) > 5:
        raise UnsupportedFile(
            "has more than five axes. Save it with x, y, z, time and channels only."
        )
    channels = read_note(_notes(header), CHANNELS)
    axes = "XYZC" if image.shape[3:] == (len(channels),) else "XYZTC"[: len(image.shape)]
    sizes = dict(zip(axes[::-1], image.shape[::-1], strict=True))
    stored = header.get_data_dtype()
    scaled = (voxels.slope, voxels.inter) != (1, 0)
    dtype = np.promote_types(stored, np.float32) if scaled else stored
    if stored.names:
        sizes["S"], dtype = len(stored.names), stored[0]

    def load(time: int) -> np.ndarray:
        chosen = {"T": time} if sizes.get("T", 1) > 1 else {}
        array = voxels[index_of(axes, chosen)]
        while is_packed and file.read(2**20):
            pass  # gzip notices damage only at the end of its stream, where nibabel never goes
        kept = [axis for axis in axes if axis not in chosen]
        if stored.names:
            array, kept = np.stack([array[name] for name in stored.names]), ["S", *kept]
        return to_czyx(array.astype(dtype, copy=False), kept, {"T": 0})

    placement = _placement(header)
    if any("should be non-zero" in record.getMessage() for record in repairs):
        placement = Placement()  # nibabel has put 1 for a voxel size of 0
    return Series(sizes, dtype, load, placement, channels)


def write(volume: Volume, path: Path) -> None:
    affine = _RAS_TO_LPS @ volume.grid.matrix[_XYZ][:, _XYZ]
    # The standard has channels on the fifth axis, but Bio-Formats shuffles those with the slices.
    # On the fourth, every program keeps them apart, and our note says that they are not time.
    data = volume.data[0].T if len(volume.data) == 1 else volume.data.T
    kind = nibabel.Nifti1Image if max(data.shape) <= _LONGEST_NIFTI1_AXIS else nibabel.Nifti2Image
    image = kind(data, affine, dtype=data.dtype)
    image.set_qform(affine, _SCANNER)
    image.set_sform(affine, _SCANNER)
    image.header.set_xyzt_units("micron")
    notes = json.dumps(make_notes(volume, CHANNELS)).encode()
    image.header.extensions.append(Nifti1Extension("comment", notes))
    image.to_file_map(kind.make_file_map({"image": str(path)}))


def _notes(header: Any) -> dict[str, str]:
    ours = (e.content for e in header.extensions if e.content.startswith(b'{"dlbr_'))
    return json.loads(next(ours, b"{}").rstrip(b"\0"))


def _placement(header: Any) -> Placement:
    if header["sform_code"] and (header["sform_code"] == _SCANNER or not header["qform_code"]):
        affine = _RAS_TO_LPS @ header.get_sform()
    elif header["qform_code"]:
        affine = _RAS_TO_LPS @ header.get_qform()
    else:
        affine = np.diag([*header["pixdim"][1:4], 1])
    # By way of text, the header's single-precision 0.15 becomes 0.15 and not 0.150000006.
    affine = affine.astype(header["pixdim"].dtype).astype(str).astype(float)
    unit = to_micrometres(1, header.get_xyzt_units()[0])
    return Placement.from_xyz(affine[:3, :3], affine[:3, 3], unit)
