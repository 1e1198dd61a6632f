"""Stacks that are unpacked into a temporary file, here with the threshold lowered to nothing."""

import errno
import io
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from test_stacks_as_they_come import CZYX, SIZE, write_tiles
from vendor_files import write_ims

import napari_dlbr as dlbr
from napari_dlbr.core import spool


def is_spooled(array):
    return isinstance(array.base, spool._Spool)


def read_both_ways(path, monkeypatch):
    plain = dlbr.read_stack(path)
    monkeypatch.setattr(spool, "LEAST_BYTES", 0)
    spooled = dlbr.read_stack(path)
    assert is_spooled(spooled.data)
    assert not is_spooled(plain.data)
    return plain, spooled


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.ome.zarr", "big.tif", "a.ims", "a.lif"])
def test_the_voxels_are_the_same(tmp_path, monkeypatch, name):
    path = tmp_path / name
    if name == "a.lif":  # tiles that overlap, leave gaps, and start at different depths
        starts = np.array([(0, 0, 0), (1, 5, 0), (0, 4, 4)])
        tiles = [CZYX[:, :5, :7, :6] + number for number in range(3)]
        write_tiles(path, tiles, starts * SIZE)
    elif name == "a.ims":
        write_ims(path, CZYX[None], SIZE)
    elif name == "big.tif":
        header = {"axes": "ZCYX", "unit": "um"}
        data = CZYX.swapaxes(0, 1).astype(">u2")
        tifffile.imwrite(path, data, imagej=True, metadata=header, resolution=(2, 2))
    else:
        dlbr.write_volume(dlbr.Volume(CZYX, dlbr.Grid(CZYX.shape[1:], SIZE)), path)
    plain, spooled = read_both_ways(path, monkeypatch)
    np.testing.assert_array_equal(spooled.data, plain.data, strict=True)


def test_the_result_is_the_same_and_changes_are_kept(stack_file, template, monkeypatch):
    volumes, registrar = read_both_ways(stack_file, monkeypatch), dlbr.Registrar(template)
    for volume in volumes:
        volume.data[1, 5:20] = 77
    plain, spooled = map(registrar.register, volumes)
    np.testing.assert_array_equal(spooled.registered.data, plain.registered.data)
    assert spooled.report.metrics == plain.report.metrics


def test_a_temporary_folder_without_room(stack_file, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "LEAST_BYTES", 0)
    monkeypatch.setattr(spool, "TemporaryFile", Full)
    with pytest.raises(dlbr.DlbrError, match="TMPDIR"):
        dlbr.read_stack(stack_file)
    monkeypatch.setattr(spool.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert not is_spooled(dlbr.read_stack(stack_file).data)
