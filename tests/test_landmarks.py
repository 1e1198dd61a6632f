from contextlib import suppress
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_dlbr.core.errors import DlbrError, UnreadableFile
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.template import Landmarks
from napari_dlbr.io.landmarks import load_pairs, read_landmarks, write_landmarks

OURS = "specimen_x,specimen_y,specimen_z,template_x,template_y,template_z\n1.5,2,3,4,5,6\n"
BIGWARP = (
    '"Pt-0","false","9","9","9","9","9","9"\n'
    '"Pt-1","true","1.5","2.0","3.0","4.0","5.0","6.0"\n'
    '"Pt-2","true","9","9","9","Infinity","Infinity","Infinity"\n'
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("landmarks") / "typed.csv"

    def save(text):
        path.write_bytes(text.encode())
        return path

    return save


def test_the_shipped_landmarks_read():
    landmarks = read_landmarks(files("napari_dlbr") / "data" / "landmarks.csv")
    assert len(landmarks.names) == len(landmarks.points) == 30
    assert all(landmarks.regions)


def test_points_are_stored_zyx_and_region_is_optional(saved):
    landmarks = read_landmarks(saved("Name;X;Y;Z\ntip;1,5;2;3\n"))
    assert landmarks.points.tolist() == [[3, 2, 1.5]]
    assert (landmarks.names, landmarks.regions, landmarks.kind) == (("tip",), ("",), "supplied")


@pytest.mark.parametrize(
    ("rows", "message"),
    [("", "no landmarks"), (",1,2,3", "line 2.*no name"), ("a,1,2,3\na,4,5,6", "lines 2 and 3")],
)
def test_faulty_landmarks_are_named(saved, rows, message):
    with pytest.raises(UnreadableFile, match=message):
        read_landmarks(saved("name,x,y,z\n" + rows))


@settings(max_examples=60)
@given(
    st.text("=-+@'\"#,; aé1", min_size=1, max_size=5).filter(lambda name: name == name.strip()),
    st.tuples(*[st.floats(-1e5, 1e5)] * 3),
)
def test_written_landmarks_read_back(tmp_path_factory, name, point):
    path = tmp_path_factory.mktemp("written") / "landmarks.csv"
    write_landmarks(Landmarks((name,), np.array([point]), (name,)), path)
    landmarks = read_landmarks(path)
    assert landmarks.names == landmarks.regions == (name,)
    assert tuple(landmarks.points[0]) == point


def read_pairs(path):
    grid = Grid((10, 10, 10), (1, 1, 1))
    pairs = load_pairs(path, grid, grid)
    return pairs.template, pairs.specimen


def test_bigwarp_pairs_are_counted_and_placed(saved):
    forwards = Grid((10, 10, 10), (1, 1, 1))
    backwards = Grid((10, 10, 10), (1, 1, 1), direction=np.diag([-1, 1, 1]))
    pairs = load_pairs(saved(BIGWARP), forwards, backwards)
    assert (pairs.template.tolist(), pairs.specimen.tolist()) == ([[6, 5, 4]], [[-3, 2, 1.5]])
    assert "2 of the 3 pairs" in pairs.notes[0] and "Fiji" in pairs.notes[1]
    assert load_pairs(saved(OURS), forwards, forwards).notes == ()


@pytest.mark.parametrize(
    "text",
    [
        OURS,
        "Name;Template X;Template Y;Template Z;Specimen X;Specimen Y;Specimen Z\nt;4;5;6;1,5;2;3",
        BIGWARP,
        BIGWARP.replace('"', "").replace(",", ";").replace(".", ",").upper(),
    ],
)
def test_pairs_come_template_first(saved, text):
    template, specimen = read_pairs(saved(text))
    assert (template.tolist(), specimen.tolist()) == ([[6, 5, 4]], [[3, 2, 1.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"Pt-0","true","1","2","3","4"\n', "2D"),
        (BIGWARP.replace("true", "false"), "no pair that is active"),
        (BIGWARP + "Pt-3,maybe,1,2,3,4,5,6", "line 4.*'maybe'"),
        ("Pt-3,maybe,1,2,3,4,5,6\n" + BIGWARP, "line 1"),
        (OURS.replace("template_z", "z"), "no column template_z"),
    ],
)
def test_faulty_pairs_are_named(saved, text, message):
    with pytest.raises(UnreadableFile, match=message):
        read_pairs(saved(text))


@settings(max_examples=200)
@given(
    st.sampled_from([OURS, BIGWARP]),
    st.integers(0, len(BIGWARP)),
    st.integers(0, 12),
    st.text('\n",;.-# e1', max_size=4),
)
def test_damage_gives_pairs_or_a_message(saved, text, start, lost, inserted):
    with suppress(DlbrError):
        pairs = np.array(read_pairs(saved(text[:start] + inserted + text[start + lost :])))
        assert pairs.shape[::2] == (2, 3) and pairs.size and np.isfinite(pairs).all()
