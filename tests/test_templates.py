import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr import Grid, Volume
from napari_dlbr.io.templates import larvalign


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
    marks = dlbr.load_template(shared_data / name).landmarks
    assert marks.kind == "approximate, model-labelled" and len(marks.names) == 30
    assert set(marks.regions) == {"lobes", "thorax", "cord tip"}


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
