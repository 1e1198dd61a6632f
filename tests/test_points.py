import csv
import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_transforms import FLIPPED, TEMPLATE, save_result, scattered, turned, worst_error

from napari_dlbr.core.errors import DlbrError, UnreadableFile, UsageError
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.swc import read_swc
from napari_dlbr.workflows import points as workflow
from napari_dlbr.workflows.points import MappedPoints, map_points

NODES = "7 1 30 40 20 2 -1\n9 3 35.5 50 25 0.5 7\n"
NODES_ZYX = np.array([[20, 40, 30], [25, 50, 35.5]])
NODES_8_NM = "7 1 3750 5000 2500 250 -1\n9 3 4437.5 6250 3125 62.5 7\n"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return save_result(turned(), tmp_path_factory.mktemp("points"))


@pytest.fixture
def mapped(result, tmp_path):
    """Map some text to the specimen, and return the file written."""

    def run(text, suffix, **options):
        source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
        source.write_bytes(text.encode())
        map_points(result, source, target, to="specimen", **options)
        return target

    return run


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def save_csv(points, path):
    np.savetxt(path, points[:, ::-1], delimiter=",", header="x,y,z", comments="")
    return path


def load_csv(path):
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    return values[:, 2::-1], values[:, 3].tolist()


@pytest.mark.parametrize(
    "transform", [turned(), turned(FLIPPED, mirrored=True), turned(bend=0), turned(bend=2)]
)
def test_round_trip(tmp_path, monkeypatch, transform):
    monkeypatch.setattr(workflow, "_POINTS_AT_ONCE", 64)
    result, points = save_result(transform, tmp_path), scattered(transform.template_grid)
    there, back = tmp_path / "there.csv", tmp_path / "back.csv"
    map_points(result, save_csv(points, tmp_path / "in.csv"), there, to="specimen")
    assert map_points(result, there, back, to="template") == MappedPoints(500, 0)
    assert worst_error(load_csv(there)[0], transform.to_specimen(points)) < 1e-3
    assert worst_error(load_csv(back)[0], points) < 0.05
    assert rows_of(back)[0] == ["x", "y", "z", "dlbr_outside"]


def test_other_columns_and_the_order_are_kept(mapped):
    text = 'Z;id;note;X;Y\n20;007;"=a; ""b""\nc";30;40\n25;-2;é;35,5;50\n'
    header, *rows = rows_of(mapped(text, ".csv"))
    assert header == ["Z", "id", "note", "X", "Y", "dlbr_outside"]
    assert [row[1:3] for row in rows] == [["007", '=a; "b"\nc'], ["-2", "é"]]
    points = np.array(rows)[:, [0, 4, 3]].astype(float)
    assert worst_error(points, turned().to_specimen(NODES_ZYX)) < 1e-3


@pytest.mark.parametrize(
    ("header", "units", "written"),
    [("x (nm),y (nm),z (nm)", None, "x (um)"), ("x,y,z", "nm", "x")],
)
def test_tables_in_other_units_come_out_in_micrometres(mapped, header, units, written):
    names, row = rows_of(mapped(f"{header}\n30000,40000,20000\n", ".csv", units=units))
    assert names[0] == written
    assert worst_error(np.float64(row[2::-1]), turned().to_specimen(NODES_ZYX[0])) < 1e-3


def test_a_table_without_points_stays_one(mapped):
    assert rows_of(mapped("x\ty\tz\n", ".tsv")) == [["x\ty\tz\tdlbr_outside"]]


@pytest.mark.parametrize("to", ["template", "specimen"])
def test_points_outside_the_template_or_the_scan_are_mapped_and_marked(tmp_path, to):
    whole = turned()
    scan = whole.specimen_grid.around(whole.to_specimen(TEMPLATE.centre), (30, 30, 30), 3)
    in_template = TEMPLATE.centre + np.array([[0, 0, 0], [33, 0, 0], [0, 58, 0], [0, 5000, 0]])
    in_specimen = whole.to_specimen(in_template)
    assert TEMPLATE.contains(in_template).tolist() == [True, False, True, False]
    assert scan.contains(in_specimen).tolist() == [True, True, False, False]
    start, end = (in_specimen, in_template) if to == "template" else (in_template, in_specimen)
    result = save_result(replace(whole, specimen_grid=scan), tmp_path)
    counts = map_points(result, save_csv(start, tmp_path / "in.csv"), tmp_path / "out.csv", to=to)
    points, marks = load_csv(tmp_path / "out.csv")
    assert (counts, marks) == (MappedPoints(4, 3), [0, 1, 1, 1])
    assert worst_error(points, end) < 0.05


def test_points_that_do_not_converge_are_marked(result, tmp_path, monkeypatch):
    source = save_csv(turned().to_specimen(NODES_ZYX), tmp_path / "in.csv")
    monkeypatch.setattr(Transform, "invert", lambda self, points: (NODES_ZYX, [True, False]))
    map_points(result, source, tmp_path / "out.csv", to="template")
    assert load_csv(tmp_path / "out.csv")[1] == [0, 1]


def test_an_earlier_mark_stays(mapped):
    rows = rows_of(mapped("dlbr_outside,x,y,z\n1,30,40,20\n0,30,40,20\n", ".csv"))
    assert [row[0] for row in rows] == ["dlbr_outside", "1", "0"]
    assert {len(row) for row in rows} == {4}


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("in.csv", {}, "already exists"),
        ("out.swc", {}, "taken for a table"),
        ("out.xlsx", {}, "taken for a table"),
        ("out.csv", {"to": "atlas"}, "template, specimen or vfb"),
        ("out.csv", {"units": "voxels"}, "no unit of length"),
        ("out.csv", {"units": "nm"}, "Leave out `units`"),
    ],
)
def test_wrong_calls_write_nothing(result, tmp_path, target, options, message):
    source = tmp_path / "in.csv"
    source.write_text("x_um,y_um,z_um\n1,2,3\n")
    with pytest.raises(UsageError, match=message):
        map_points(result, source, tmp_path / target, **{"to": "template", **options})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x_um,y_um,z_um\n1,2,3\n"]


def test_a_neuron_keeps_all_but_its_geometry(mapped):
    text = "# by µ\n" + NODES + "# between\n\n4\t6\t30 400 20 NaN 9 extra # tip\n# end\n"
    lines = mapped(text, ".swc").read_text(encoding="utf-8").splitlines()
    assert [line if line[0] == "#" else line.split()[:2] + line.split()[5:] for line in lines] == [
        "# by µ",
        '# Meta: {"units": "1 micrometer"}',
        "# dlbr_outside: 4",
        ["7", "1", "2.2", "-1"],
        ["9", "3", "0.55", "7"],
        "# between",
        ["4", "6", "NaN", "9", "extra", "#", "tip"],
        "# end",
    ]


@pytest.mark.parametrize(
    ("text", "units"),
    [
        (NODES, None),
        (NODES.replace(" ", ", "), None),
        (NODES.replace(".", ","), None),
        ('# Meta: {"units": "1 dimensionless"}\n# SCALE 1.0 1.0 1.0\n' + NODES, None),
        ("# All positions and radii in µm\n" + NODES, None),
        (NODES_8_NM, "8 nm"),
        ('# Meta: {"id": "5", "units": "8 nanometer"}\n' + NODES_8_NM, None),
        ('# Meta: {"units": "8 nanometer"}\n' + NODES_8_NM, "0.008um"),
        ("# Units: 8 nm\n" + NODES_8_NM, None),
        ("# Coordinates are in voxels\n# SCALE 8 8 8\n" + NODES_8_NM, "8 nm"),
        ('# Meta: {"units": "[1.  2.  0.5] micron"}\n7 1 30 20 40 2 -1\n9 3 35.5 25 50 .5 7', None),
    ],
)
def test_neurons_come_out_in_micrometres_and_say_so(result, mapped, text, units):
    there = mapped(text, ".swc", units=units)
    assert worst_error(np.loadtxt(there)[:, 4:1:-1], turned().to_specimen(NODES_ZYX)) < 1e-3
    (meta,) = (line for line in there.read_text("utf-8").splitlines() if "Meta" in line)
    assert json.loads(meta[7:])["units"] == "1 micrometer" and ('"id"' in meta) == ('"id"' in text)
    # A stale statement would contradict that line, and so be refused here.
    map_points(result, there, there.with_stem("back"), to="template")
    back = np.loadtxt(there.with_stem("back"))
    np.testing.assert_allclose(back, np.loadtxt(NODES.splitlines()), atol=0.01)


@pytest.mark.parametrize(
    ("text", "units", "error", "message"),
    [
        (NODES_8_NM, None, UsageError, "x 3750 to 4437.5.*`units`"),
        ("1 1 .03 .04 .02 .002 -1\n2 1 .04 .04 .02 .002 1\n", None, UsageError, "`units`"),
        ("# units: pixels\n" + NODES, None, UsageError, "`units`"),
        ("# SCALE 0.5 0.5 2\n" + NODES, None, UsageError, "`units`"),
        ("# units: um\n" + NODES, "nm", UsageError, "contradicts `units`"),
        ("# OFFSET 100 0 0\n" + NODES, None, UnreadableFile, "OFFSET"),
        ("# nothing\n", None, UnreadableFile, "no nodes"),
        (NODES + "10 3 1 2 3 9\n", None, UnreadableFile, "line 3.*no node"),
        (NODES + "10 3 1 two 3 1 9\n", None, UnreadableFile, "line 3: 'two'"),
    ],
)
def test_doubtful_neurons_are_refused(mapped, text, units, error, message):
    with pytest.raises(error, match=message):
        mapped(text, ".swc", units=units)


@pytest.mark.parametrize(
    ("name", "units", "size"),
    [
        ("EBT7R.CNG", None, 1),
        ("XT6L2.CNG", None, 1),
        ("hemibrain_722817260", "8 nm", 0.008),
        ("hemibrain_754538881", "8 nm", 0.008),
    ],
)
def test_real_neurons(shared_data, result, tmp_path, name, units, size):
    source, there, back = (
        shared_data / "swc" / f"{name}.swc",
        tmp_path / "a.swc",
        tmp_path / "b.swc",
    )
    if units:
        with pytest.raises(UsageError, match="`units`"):
            map_points(result, source, there, to="specimen")
    map_points(result, source, there, to="specimen", units=units)
    map_points(result, there, back, to="template")
    expected = np.loadtxt(source) * [1, 1, size, size, size, size, 1]
    np.testing.assert_allclose(np.loadtxt(back), expected, atol=0.05)
    comments = {line.strip() for line in source.read_text().splitlines() if line.startswith("#")}
    assert comments <= set(back.read_text().splitlines())


@pytest.mark.slow
def test_navis_and_we_read_each_others_neurons(result, tmp_path):
    navis = pytest.importorskip("navis")
    neuron = navis.example_neurons(1, kind="skeleton")
    navis.write_swc(neuron, tmp_path / "in.swc")
    counts = map_points(result, tmp_path / "in.swc", tmp_path / "out.swc", to="specimen")
    before, after = navis.read_swc(tmp_path / "in.swc"), navis.read_swc(tmp_path / "out.swc")
    assert counts.outside > 0 and str(after.units) == "1 micrometer"
    assert after.nodes.parent_id.equals(before.nodes.parent_id)
    expected = turned().to_specimen(before.nodes[["z", "y", "x"]] * 0.008)
    assert worst_error(after.nodes[["z", "y", "x"]].to_numpy(), expected) < 0.01


@settings(max_examples=300)
@given(st.integers(0, 110), st.integers(0, 6), st.text('\n\t#",;.-[]{} e019', max_size=5))
def test_damage_gives_a_neuron_or_a_message(result, start, lost, inserted):
    text = '# Meta: {"units": "[8 8 8] nm"}\n# SCALE 1 1 1\n' + NODES_8_NM
    path = result.parent / "damaged.swc"
    path.write_text(text[:start] + inserted + text[start + lost :])
    with suppress(DlbrError):
        neuron = read_swc(path)
        assert neuron.points.shape == (len(neuron.radii), 3) and np.isfinite(neuron.points).all()


def test_no_heavy_library_is_imported():
    code = (
        "import sys, napari_dlbr.workflows.points, napari_dlbr.workflows.export;"
        "print(*{'torch', 'SimpleITK', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_fijis_coordinates_work_both_ways(run, result, tmp_path):
    """The specimen has an origin and two reversed axes, of which Fiji knows nothing."""
    transform, points = turned(), scattered(TEMPLATE, 20)
    scan = transform.specimen_grid
    in_fiji = scan.to_index(transform.to_specimen(points)) * scan.spacing
    source, there, back = (tmp_path / f"{name}.csv" for name in ("in", "there", "back"))
    status, printed, _ = run("points", result, save_csv(in_fiji, source), there, "--to", "template")
    assert status == 0 and "--coordinates file" in printed
    assert worst_error(load_csv(there)[0], points) < 0.05
    assert run("points", result, there, back, "--to", "specimen", "--coordinates", "fiji")[0] == 0
    assert worst_error(load_csv(back)[0], in_fiji) < 0.05
