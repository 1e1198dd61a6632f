"""A large template is unpacked once, and is the same template ever after."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import napari_dlbr as dlbr
from napari_dlbr.io import templates
from napari_dlbr.io.templates import cache
from napari_dlbr.workflows import targets


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DLBR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LEAST_VOXELS", 1)
    return shutil.copytree(Path(__file__).parent / "stored" / "template-1", tmp_path / "mine")


def test_the_second_time_nothing_is_unpacked(folder, monkeypatch):
    first = dlbr.load_template(folder)
    monkeypatch.setattr(templates, "read_stack", None)
    again = dlbr.load_template(folder.rename(folder.with_name("renamed")))
    assert (again.checksum, again.name) == (first.checksum, "renamed")
    assert dlbr.make_template(again.volume, again.mask).checksum == first.checksum


def test_a_template_that_was_reduced_before_is_the_same(folder, monkeypatch):
    first = dlbr.Registrar(folder).target
    monkeypatch.setattr(targets, "prepare_target", None)
    again = dlbr.Registrar(folder).target
    assert (again.box, again.image.grid) == (first.box, first.image.grid)
    assert again.image.values.equal(first.image.values)
    assert again.tissue.values.equal(first.tissue.values)


def test_other_content_or_another_voxel_size_is_another_template(folder, tmp_path):
    first = dlbr.load_template(folder)
    wider = dlbr.load_template(folder, voxel_size=(20, 20, 20))
    (folder / "mask.nrrd").unlink()
    dlbr.write_volume(
        replace(first.mask, data=first.volume.data[..., ::-1, :]), folder / "mask.nrrd"
    )
    assert len({first.checksum, wider.checksum, dlbr.load_template(folder).checksum}) == 3
    assert len(list((tmp_path / "cache" / "unpacked").iterdir())) == 2


def test_a_damaged_or_unwritable_cache_costs_only_time(folder, tmp_path):
    wanted = dlbr.load_template(folder).volume.data
    for file in (tmp_path / "cache").rglob("0.npy"):
        file.write_bytes(file.read_bytes()[:1000])
    assert (dlbr.load_template(folder).volume.data == wanted).all()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert (dlbr.load_template(folder).volume.data == wanted).all()
