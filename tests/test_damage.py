"""Our own files, changed at random: a right answer or a clear error."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_dlbr as dlbr
from napari_dlbr.cli.flags import options_from
from napari_dlbr.cli.parser import build_parser
from napari_dlbr.io.landmarks import MAX_LANDMARKS, read_landmarks
from napari_dlbr.io.summary import load_outcomes
from napari_dlbr.io.transforms import save_transform

RESULT = Path(__file__).parent / "stored" / "result-1"
VALUES = [None, True, -1, 0, 99, 1e400, "", "../../x", [], [[]], {}, {"a": 1}]
TOML = 'network = "voxelmorph"\ngrid = [64, 256, 128]\nlearning-rate = 0.001\naugment = false\n'


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from places(inner, (*path, key))


def test_any_wrong_value_in_a_report(tmp_path):
    folder = shutil.copytree(RESULT, tmp_path / "batch" / "result")
    text, refused = (folder / "report.json").read_text(), 0
    for *path, last in list(places(json.loads(text)))[1:]:
        for value in VALUES:
            inner = content = json.loads(text)
            for key in path:
                inner = inner[key]
            inner[last] = value
            (folder / "report.json").write_text(json.dumps(content))
            try:
                report = dlbr.load_report(folder)
            except dlbr.DlbrError as error:
                assert "report.json" in str(error)
                refused += 1
            else:
                assert load_outcomes(folder.parent)[0].status == report.status
                assert report.settings["output_format"] == "ome.tif"
    assert refused > 500


@settings(max_examples=100)
@given(st.integers(0, 9000), st.integers(0, 40), st.binary(max_size=8))
def test_damage_to_a_reports_bytes(tmp_path_factory, start, lost, inserted):
    folder, content = tmp_path_factory.mktemp("report"), (RESULT / "report.json").read_bytes()
    (folder / "report.json").write_bytes(content[:start] + inserted + content[start + lost :])
    with suppress(dlbr.DlbrError):
        assert dlbr.load_report(folder).landmarks


@settings(max_examples=100)
@given(st.integers(0, len(TOML)), st.integers(0, 9), st.text('[]{}"=.,\n 019eanif-µ', max_size=6))
def test_damage_to_a_settings_file(tmp_path_factory, start, lost, inserted):
    file = tmp_path_factory.mktemp("settings") / "settings.toml"
    file.write_text(TOML[:start] + inserted + TOML[start + lost :], "utf-8")
    parsed = build_parser().parse_args(["train", "x", "--out", "y", "--settings", str(file)])
    with suppress(dlbr.UsageError):
        recipe = options_from(parsed, dlbr.Recipe)
        assert 0 < recipe.learning_rate <= 1 and min(recipe.shape) >= 8


def test_a_transform_that_maps_nowhere_is_refused(tmp_path):
    good = dlbr.load_transform(RESULT)
    lost = replace(good.field, vectors=np.nan * good.field.vectors)
    cut = replace(good.field, vectors=good.field.vectors[:, 1:])
    for change in ({"affine": 0 * good.affine}, {"field": lost}, {"field": cut}):
        save_transform(replace(good, **change), tmp_path / "transform.safetensors")
        with pytest.raises(dlbr.DlbrError, match="damaged"):
            dlbr.load_transform(tmp_path)


def test_too_many_landmarks_are_refused(tmp_path):
    rows = "".join(f"{n},1,2,3\n" for n in range(MAX_LANDMARKS + 1))
    (tmp_path / "landmarks.csv").write_text("name,x,y,z\n" + rows)
    with pytest.raises(dlbr.DlbrError, match="the limit is"):
        read_landmarks(tmp_path / "landmarks.csv")
