import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr import Grid, Volume
from napari_dlbr.io.templates import larvalign

LEFT_T1 = "left thoracic nerve entry T1"


@pytest.fixture
def upstream(tmp_path, monkeypatch, template):
    """A local server that publishes a small template under Larvalign's file names."""
    import SimpleITK as sitk

    from napari_dlbr.backend.itk import to_image

    folder, volume = tmp_path / "upstream", template.volume
    folder.mkdir()
    for name, data in ((larvalign.IMAGE, volume.data[0]), (larvalign.MASK, volume.data[0] > 0)):
        sitk.WriteImage(to_image(data, volume.grid), folder / name, useCompression=True)
    ids = {name: larvalign._blob_id(folder / name) for name in larvalign.BLOB_IDS}
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setattr(larvalign, "SOURCE", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(larvalign, "BLOB_IDS", ids)
    monkeypatch.setenv("DLBR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield folder, server
    server.shutdown()
    server.server_close()


def go_offline(server):
    server.shutdown()
    server.server_close()


def test_larvalign_is_fetched_once(upstream, template):
    first = dlbr.load_template("larvalign")
    assert (first.volume.data == template.volume.data).all() and first.mask is not None
    go_offline(upstream[1])
    assert dlbr.load_template("larvalign").checksum == first.checksum


def test_a_changed_download_is_refused_and_not_kept(upstream, tmp_path):
    (upstream[0] / "AtlasImgMedian.zraw").write_bytes(b"something else")
    with pytest.raises(dlbr.DlbrError, match="not the published file"):
        dlbr.load_template("larvalign")
    assert [path.name for path in (tmp_path / "cache/larvalign").iterdir()] == [larvalign.IMAGE]


def test_offline_the_message_says_which_files_to_put_where(upstream, tmp_path):
    go_offline(upstream[1])
    with pytest.raises(dlbr.DlbrError) as caught:
        dlbr.load_template("larvalign")
    cache = tmp_path / "cache" / "larvalign"
    assert all(word in str(caught.value) for word in (*larvalign.BLOB_IDS, str(cache)))
    for file in upstream[0].iterdir():
        file.rename(cache / file.name)
    assert dlbr.load_template("larvalign").name == "larvalign"


def test_the_published_mask_has_its_recorded_id(shared_data):
    for name in ("AtlasImgMedian_Mask.mhd", "AtlasImgMedian_Mask.zraw"):
        assert larvalign._blob_id(shared_data / "larvalign" / name) == larvalign.BLOB_IDS[name]


@pytest.mark.parametrize(
    "name",
    ["larvalign", "larvalign/AtlasImgMedian25.mhd", "larvalign-256", "larvalign-256/template.nrrd"],
)
def test_larvalign_gets_the_shipped_landmarks(shared_data, name):
    template = dlbr.load_template(shared_data / name)
    marks = template.landmarks
    assert template.regions.find("AL").number == 209 and len(template.divisions.table) == 7
    assert marks.kind == "approximate, model-labelled" and len(marks.names) == 30


def test_the_landmarks_lie_in_real_divisions_on_the_animals_own_side():
    marks = larvalign.larvalign_landmarks()
    region = dict(zip(marks.names, marks.regions, strict=True))
    assert region["center SEZ neuropil fusion"] == "SEZ"
    assert region["left A6 nerve entry"] == "abdomen"
    assert region["right thoracic nerve entry T3"] == "thorax"
    assert region["left tip of vertical lobe"] == "left brain lobe"
    assert region["right tip of vertical lobe"] == "right brain lobe"
    leg = larvalign.larvalign_regions().at(marks.points[marks.names.index(LEFT_T1)])
    assert larvalign.larvalign_regions()[int(leg)].key == "T1Leg L"
    assert larvalign.were_shipped(marks)


def test_a_copy_of_the_earlier_landmarks_is_still_model_labelled(shared_data, tmp_path):
    shutil.copy(shared_data / "larvalign-256" / "template.nrrd", tmp_path)
    shutil.copy(Path(__file__).parent / "stored" / "landmarks-1.csv", tmp_path / "landmarks.csv")
    marks = dlbr.load_template(tmp_path).landmarks
    assert marks.kind == "approximate, model-labelled"
    assert marks.points[marks.names.index(LEFT_T1)].tolist() == [54, 277.1, 162]
    assert {"SEZ", "abdomen", "left brain lobe"} <= set(marks.regions)


def test_a_cohorts_mean_with_the_shipped_landmarks_is_still_model_labelled(template, tmp_path):
    marks = larvalign.larvalign_landmarks()
    dlbr.save_template(dlbr.make_template(template.volume, landmarks=marks), tmp_path / "mean")
    loaded = dlbr.load_template(tmp_path / "mean").landmarks
    assert (loaded.kind, loaded.regions) == (marks.kind, marks.regions)


def test_another_image_gets_automatic_landmarks_in_proportion(template):
    volume = template.volume
    large = Grid(volume.grid.shape, np.multiply(volume.grid.spacing, 25), (7, -300, 90))
    small, big = (dlbr.make_template(v).landmarks for v in (volume, Volume(volume.data, large)))
    assert big.kind == "automatic" and len(np.unique(big.points, axis=0)) == 30
    assert volume.data[0][tuple(large.to_index(big.points).round().astype(int).T)].all()
    assert np.divide(big.radii, small.radii) == pytest.approx(25)


def test_supplied_landmarks_replace_the_templates(template_folder, tmp_path):
    (tmp_path / "own.csv").write_text("name,x,y,z\ntip,219,515,50\n")
    marks = dlbr.load_template(template_folder, landmarks=tmp_path / "own.csv").landmarks
    assert (marks.kind, marks.names, marks.points.tolist()) == (
        "supplied",
        ("tip",),
        [[50, 515, 219]],
    )
    assert all(marks.regions)


def test_the_stand_in_says_what_it_is():
    assert "not anatomy" in dlbr.load_template("stand-in").name


def test_a_template_without_a_voxel_size_names_the_right_option(tmp_path, template):
    import tifffile

    tifffile.imwrite(tmp_path / "bare.tif", template.volume.data[0])
    with pytest.raises(dlbr.UsageError, match="`template_voxel_size`"):
        dlbr.load_template(tmp_path / "bare.tif")
