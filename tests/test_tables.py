import csv
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_dlbr.core.errors import DlbrError, UnreadableFile, UsageError
from napari_dlbr.io import tables
from napari_dlbr.io.numerals import micrometres_per
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.io.tables import read_table

XYZ = ("x", "y", "z")
CLEAN = "name,x,y,z\na,1.5,1200.25,-3\nb,4,5.125,6\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


def read(path, text):
    path.write_bytes(text.encode())
    return read_table(path, XYZ)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        SEMICOLONS.replace("1200", "1\u202f200"),
        SEMICOLONS.replace(";", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace("-", "−").replace("1200.25", '"1,200.25"'),
        "\ufeff" + CLEAN,
        'Somata of the 5" dish; brain 3,,,\n\n' + CLEAN + "# checked\n",
        "Coordinates in µm\n# " + CLEAN,
        CLEAN.replace("name,x,y,z", 'Name, X (µm),"Y\n[Microns]",z_um'),
        'z,name,y,x\n-3,a,"1200,25","1,5"\n6,b,"5,125",4\n',
        "name,x (nm),y in mm,z (0.5 um)\na,1500,1.20025,-6\nb,4e3,0.005125,12\n",
    ],
)
def test_tables_as_people_save_them_read_like_clean_ones(path, text):
    table = read(path, text)
    assert table.text("name") == ["a", "b"]
    np.testing.assert_allclose(table.lengths(XYZ), [[1.5, 1200.25, -3], [4, 5.125, 6]])


@pytest.mark.parametrize("text", ["x;y;z\n123.456;2.500;7\n", "x\ty\tz\n123,456\t2,500\t7\n"])
def test_three_decimals_are_no_thousands_where_no_specimen_is_that_large(path, text):
    assert read(path, text).lengths(XYZ).tolist() == [[123.456, 2.5, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no table.*header x,y,z"),
        ("title\nx,y,depth\n1,2,3\n", "no column z: line 2 reads 'x,y,depth'"),
        ("x,y,z,X\n1,2,3,4\n", "more than one column x"),
        ("x,y,z\n\n1,2,3\n1,n/a,3\n", "line 4, column y: 'n/a' is not a number"),
        ("x,y,z\n1,2\n", "line 2, column z: the cell is empty"),
        ("x,y,z\nnan,2,3\n", "'nan' is not a number"),
        ("x,y,z\n1_0,2,3\n", "'1_0' is not a number"),
        ("x,y,z\n1e999,2,3\n", "too large"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2, has 6 cells where 3.*decimals with a point"),
        ("x;y;z\n1.234;2,5;3\n", "line 2, column x: '1.234' could mean 1234 or 1.234"),
        ('x,y,z\n"1,234",2,3\n', "could mean 1234 or 1.234"),
        ('x,y,z,note\n1,2,3,"open\n4,5,6,\n', "line 2.*quotation marks"),
        ("x (px),y (px),z (px)\n1,2,3\n", "'px' in the heading .* no unit of length"),
        ("x,y,z (nm)\n1,2,3\n", "unit for only some"),
        ("Positions in nm\nx,y,z\n1,2,3\n", "says 'Positions in nm' above its header"),
        ("id,x,y,z\n1,1,2,3\nTotal,1,2,3\n", "line 3, is a total"),
    ],
)
def test_faults_are_named(path, text, message):
    with pytest.raises(UnreadableFile, match=message):
        read(path, text).lengths(XYZ)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(path, encoding):
    path.write_bytes("x (µm),y,z\n1,2,3\n".encode(encoding))
    with pytest.raises(UnreadableFile, match="CSV UTF-8"):
        read_table(path, XYZ)


def test_absent_files_and_folders_are_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(UnreadableFile, match="could not be read"):
            read_table(path, XYZ)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_limits(path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(UnreadableFile, match="Split it up"):
        read(path, CLEAN)


def test_unit_spellings():
    assert [micrometres_per(u) for u in ("µm", "μm", "UM", "1 micrometer")] == [1] * 4
    assert micrometres_per("8nm") == micrometres_per("8.0 nanometres") == pytest.approx(0.008)
    assert [micrometres_per(u) for u in ("", "8", "0 nm", "-1 nm", "voxel")] == [None] * 5


def test_our_tables_hold_no_formulas(tmp_path):
    cells = ["=1+1", " @a", Path("-b.tif"), "+c", "-2.5", -3, np.float32(0.5), None, "d,\r\n\udcff"]
    write_table(tmp_path / "t.csv", ["=h"], [cells])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["'=h"],
            ["'=1+1", "' @a", "'-b.tif", "'+c", "-2.5", "-3", "0.5", "", "d,\r\n\\udcff"],
        ]


def test_a_table_is_replaced_only_on_request(tmp_path):
    write_table(tmp_path / "t.csv", ["a"], [])
    with pytest.raises(UsageError, match="already exists"):
        write_table(tmp_path / "t.csv", ["b"], [])
    write_table(tmp_path / "t.csv", ["c"], [], replace=True)
    assert (tmp_path / "t.csv").read_text() == "c\n"


@settings(max_examples=150)
@given(
    st.lists(st.tuples(*[st.floats(-20_000, 20_000)] * 3), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.integers(0, 5),
)
def test_any_dialect_is_read_rightly_or_called_ambiguous(path, points, delimiter, mark, decimals):
    typed = [[f"{value:.{decimals}f}" for value in point] for point in points]
    rows = [XYZ, *([f'"{cell.replace(".", mark)}"' for cell in row] for row in typed)]
    table = read(path, "\n".join(delimiter.join(row) for row in rows))
    try:
        assert table.lengths(XYZ).tolist() == [[float(cell) for cell in row] for row in typed]
    except UnreadableFile as error:
        assert decimals == 3 and "could mean" in str(error)


@settings(max_examples=300)
@given(st.integers(0, len(CLEAN)), st.integers(0, 4), st.text("\n\r\0\"',;.-#( e19xµ²", max_size=6))
def test_damage_gives_numbers_or_a_message(path, start, lost, inserted):
    with suppress(DlbrError):
        table = read(path, CLEAN[:start] + inserted + CLEAN[start + lost :])
        values = table.lengths(XYZ)
        assert values.shape == (len(table.rows), 3) and np.isfinite(values).all()
