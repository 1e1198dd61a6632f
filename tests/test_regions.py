"""Regions: their tables and label images, Larvalign's own, and points and cable by region."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_transforms import turned
from scipy.spatial.transform import Rotation

import napari_dlbr as dlbr
from napari_dlbr import Grid, UsageError, Volume
from napari_dlbr.core.regions import Region, Regions, nearest_values
from napari_dlbr.io.bridges import transform_to_vfb
from napari_dlbr.io.labels import make_regions, read_regions
from napari_dlbr.io.region_tables import read_region_table, write_region_table
from napari_dlbr.io.regions import regions_of_result
from napari_dlbr.io.results import TEMPLATE_FILE
from napari_dlbr.io.swc import read_swc
from napari_dlbr.io.templates import larvalign, stand_in
from napari_dlbr.io.transforms import TRANSFORM_FILE, save_transform
from napari_dlbr.workflows.cable import cable_by_region


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def xyz(rows):
    return np.array([[float(row[axis]) for axis in "xyz"] for row in rows])


def save_points(points, path):
    np.savetxt(path, np.asarray(points)[:, ::-1], "%.4f", ",", header="x,y,z", comments="")
    return path


def centre_of(regions, key):
    inside = np.isin(regions.labels.data[0], regions.members(regions.find(key).number))
    return regions.labels.grid.to_world(np.argwhere(inside).mean(axis=0))


@pytest.fixture
def halves(template, tmp_path):
    """A label image of the small template's front and back, whose names a spreadsheet would run."""
    grid = template.volume.grid
    labels = np.where(grid.points()[..., 1] < 290, 7, 300).astype(np.uint16)
    dlbr.write_volume(Volume(labels, grid), tmp_path / "halves.tif")
    (tmp_path / "halves.csv").write_text("label,name,parent\n7,=front,1\n300,back,1\n1,all,\n")
    return tmp_path / "halves.tif"


@pytest.fixture
def on_larvalign(shared_data, result_folder):
    """A result on Larvalign, with a known map."""
    volume = dlbr.read_stack(shared_data / "larvalign" / "AtlasImgMedian25.mhd")
    (result_folder / TEMPLATE_FILE).unlink()
    dlbr.write_volume(volume, result_folder / TEMPLATE_FILE)
    scan = Grid((100, 100, 100), (20, 20, 20), (-1000, -1000, -1000))
    known = replace(turned(), template_grid=volume.grid, specimen_grid=scan)
    save_transform(known, result_folder / TRANSFORM_FILE)
    return result_folder


@given(st.integers(0, 4999))
def test_labels_on_a_grid_are_those_at_its_points(seed):
    rng = np.random.default_rng(seed)
    one, other = (
        Grid(
            (5, 6, 7),
            rng.uniform(1, 3, 3),
            rng.normal(size=3),
            Rotation.random(rng=rng).as_matrix(),
        )
        for _ in range(2)
    )
    regions = Regions(Volume(rng.integers(1, 2**32, one.shape, np.uint32), one), ())
    assert (regions.at(one.points()) == regions.labels.data[0]).all()
    assert (regions.on(other) == regions.at(other.points())).all()


@given(st.lists(st.text("aZ9=+@' ,;\"é", min_size=1).map(lambda t: f"{t.strip()}x"), unique=True))
def test_a_table_reads_back_as_it_was_written(tmp_path_factory, names):
    table = (Region(1), *(Region(i, n, n, 1, "left", "#0a0b0c") for i, n in enumerate(names, 2)))
    path = tmp_path_factory.mktemp("table") / "regions.csv"
    write_region_table(table, path)
    assert read_region_table(path) == table


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "Atlas\nName;ID;Side;Color;Parent\nnone;0;;;\nCX;2,0;L;FF0000;9\nMB;9.0E+00;;;0\n"
    (tmp_path / "t.csv").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_region_table(tmp_path / "t.csv") == (
        Region(2, "CX", "CX", 9, "left", "#ff0000"),
        Region(9, "MB", "MB"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\nAL\n", "no column label"),
        ("label,name\n", "lists no regions"),
        ("label,name\n1.5,AL\n", "line 2, column label"),
        ("label,name\n1.000,AL\n", "line 2, column label"),
        ("label,name\n,AL\n", "line 2, column label"),
        ("label,name\n1,AL\n1,MB\n", "lines 2 and 3.*number"),
        ("label,name\n1,AL\n2,AL\n", "lines 2 and 3.*name"),
        ("label,parent\n1,2\n", "does not list"),
        ("label,parent\n1,2\n2,1\n", "part of itself"),
        ("label,side\n1,up\n", "left or right"),
        ("label,colour\n1,url(x)\n", "a colour such as"),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(dlbr.DlbrError, match=message):
        read_region_table(tmp_path / "t.csv")


def test_what_is_no_label_image_of_the_template_is_refused(template):
    volume, grid = template.volume, template.volume.grid
    blob = (volume.data[0] > 50).astype(np.float32)
    corner = np.zeros(grid.shape, np.uint8)
    corner[:2, :2, :2] = 1
    for labels, message in (
        (Volume(blob * 0, grid), "empty"),
        (Volume(blob * 1.5, grid), "value 1.5"),
        (Volume(-blob, grid), "value -1"),
        (Volume(np.where(blob, np.nan, 0), grid), "value nan"),
        (Volume(np.stack([blob, blob]), grid), "2 channels"),
        (volume, "as a stain does"),
        (Volume(corner, grid), "miss the template"),
        (Volume(blob, replace(grid, origin=(0, 0, 110))), "miss the template"),
    ):
        with pytest.raises(UsageError, match=message):
            make_regions(labels, volume)
    with pytest.raises(UsageError, match="lists none of the numbers"):
        make_regions(Volume(blob, grid), volume, [Region(5)])
    assert [region.key for region in make_regions(Volume(blob * 40, grid), volume).table] == ["40"]


def test_a_template_folder_keeps_its_regions_and_its_checksum(template, tmp_path):
    drawn = stand_in.draw_stand_in_regions()
    dlbr.save_template(replace(template, regions=drawn), tmp_path / "with")
    dlbr.save_template(template, tmp_path / "without")
    loaded, bare = (dlbr.load_template(tmp_path / name) for name in ("with", "without"))
    assert (loaded.regions.table, loaded.regions.credit) == (drawn.table, drawn.credit)
    assert (loaded.regions.on(drawn.labels.grid) == drawn.labels.data[0]).all()
    assert bare.regions is None and loaded.checksum == bare.checksum


def test_a_result_finds_the_regions_that_its_template_folder_got_later(
    result_folder, template_folder, halves, tmp_path
):
    with pytest.raises(UsageError, match=r"no regions.*`regions`"):
        regions_of_result(result_folder)
    folder = shutil.copytree(template_folder, tmp_path / "own")
    for suffix in (".tif", ".csv"):
        shutil.copy(halves.with_suffix(suffix), folder / f"regions{suffix}")
    report = result_folder / "report.json"
    report.write_text(report.read_text().replace(template_folder.as_posix(), folder.as_posix()))
    assert regions_of_result(result_folder).members(1) == (1, 7, 300)
    volume = dlbr.read_stack(folder / "template.nrrd")
    (folder / "template.nrrd").unlink()
    dlbr.write_volume(replace(volume, data=volume.data // 2), folder / "template.nrrd")
    with pytest.raises(UsageError, match="moved or changed"):
        regions_of_result(result_folder)


def test_the_adult_template_brings_its_own(shared_data, tmp_path):
    for old, new in (
        ("template.nrrd",) * 2,
        ("labels.nrrd", "regions.nrrd"),
        ("labels.csv", "regions.csv"),
    ):
        shutil.copy(shared_data / "adult-jrc2018" / old, tmp_path / new)
    regions = dlbr.load_template(tmp_path).regions
    assert len(regions.painted) == 46
    assert regions[int(regions.at([119.54, 104.19, 250.8]))].key == "ICL"


def test_the_command_writes_labels_on_the_templates_grid(run, tmp_path, template_folder):
    drawn = dlbr.load_template("stand-in")
    assert run("regions", tmp_path / "a.ome.tif", "--template", "stand-in")[0] == 0
    joined = read_regions(tmp_path / "a.ome.tif", drawn.volume)
    assert [region.number for region in joined.painted] == list(range(1, 9))
    assert (joined.labels.data == drawn.regions.labels.data % 100).all()
    assert run("regions", tmp_path / "b.nrrd", "--template", "stand-in", "--by-side")[0] == 0
    assert read_regions(tmp_path / "b.nrrd", drawn.volume).table == drawn.regions.table

    before = set(tmp_path.iterdir())
    assert "a.csv already exists" in run("regions", tmp_path / "a.tif", "--template", "stand-in")[2]
    assert "has no regions" in run("regions", tmp_path / "c.tif", "--template", template_folder)[2]
    assert set(tmp_path.iterdir()) == before


def test_points_are_named_both_ways_and_names_stay_text(run, result_folder, halves, tmp_path):
    start = save_points([[60, 120, 160], [60, 400, 219], [60, -90, 219]], tmp_path / "0.csv")
    for target, to in ((tmp_path / "1.csv", "specimen"), (tmp_path / "2.csv", "template")):
        assert run("points", result_folder, start, target, "--to", to, "--regions", halves)[0] == 0
        assert [row["dlbr_region"] for row in rows_of(target)] == ["'=front", "back", ""]
        assert target.read_text().count("dlbr_region") == 1
        start = target


def test_cable_is_shared_among_the_regions_that_a_branch_crosses(
    run, result_folder, halves, tmp_path
):
    source, out, table = tmp_path / "in.swc", tmp_path / "out.swc", tmp_path / "cable.csv"
    source.write_text("5 3 219 390 60 1 2\n2 1 219 250 60 1 -1\n9 3 189 250 60 1 2\n")
    call = ("--to", "specimen", "--regions", halves, "--cable", table)
    status, printed, _ = run("points", result_folder, source, out, *call)
    rows = {row["region"]: row for row in rows_of(table)}
    lengths = {name: float(row["cable_um_template"]) for name, row in rows.items()}
    # The two regions meet between two voxels, at y = 288.75.
    assert lengths == pytest.approx({"all": 170, "back": 101.25, "'=front": 68.75}, abs=0.5)
    there = read_swc(out).points
    whole = np.linalg.norm(there[[0, 2]] - there[1], axis=1).sum()
    assert float(rows["all"]["cable_um_specimen"]) == pytest.approx(whole, abs=0.01)
    assert status == 0 and "µm  back" in printed and "µm  all" not in printed
    assert "# dlbr_region back: 5\n# dlbr_region =front: 2 9\n" in out.read_text()


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("1 1 0 0 0 1 -1\n", 0),
        ("1 1 0 0 0 1 8\n2.0 1 3 0 0 1 1.0\n", 3),
        ("1 1 0 0 0 1 -1\n2 1 3 0 0 1 1\n1 1 50 0 0 1 -1\n2 1 54 0 0 1 1\n", 7),
    ],
)
def test_cable_of_lone_nodes_fragments_and_joined_files(tmp_path, text, length):
    (tmp_path / "n.swc").write_text(text)
    neuron = read_swc(tmp_path / "n.swc")
    regions = Regions(
        Volume(np.ones((2, 2, 2), np.uint8), Grid((2, 2, 2), (1, 1, 1))), (Region(1),)
    )
    cables = cable_by_region(neuron, neuron.points, neuron.points, regions)
    assert sum(cable.template_um for cable in cables) == pytest.approx(length)


def test_requests_that_cannot_be_met_write_nothing(run, result_folder, tmp_path):
    table, neuron = save_points([[60, 120, 160]], tmp_path / "in.csv"), tmp_path / "in.swc"
    neuron.write_text("1 1 219 250 60 1 -1\n")
    before = set(tmp_path.iterdir())
    for source, options, message in (
        (table, ("--to", "vfb"), "only Larvalign has a bridge"),
        (table, ("--to", "template", "--cable", tmp_path / "c.csv"), "no neuron"),
        (neuron, ("--to", "template", "--cable", tmp_path / "c.csv"), "no regions"),
    ):
        status, _, error = run("points", result_folder, source, source.with_stem("out"), *options)
        assert status == 2 and message in error
    assert set(tmp_path.iterdir()) == before


def test_larvalign_has_every_region_on_its_own_side():
    regions = larvalign.larvalign_regions()
    joined = regions.with_sides_joined()
    assert [region.number for region in joined.table] == list(range(1, 263))
    assert len([region for region in joined.painted if region.number <= 255]) == 238
    painted = {region.number for region in regions.painted}
    assert all(painted.intersection(regions.members(r.number)) for r in regions.table)
    parts = {regions[n].key for n in painted.intersection(regions.members(1249))}
    assert parts == {f"{part} L" for part in ("CX", "PED", "VL", "ML", "SPU", "LT", "LAML")}
    labels = regions.labels.data[0]
    x = regions.labels.grid.to_world(np.argwhere(labels))[:, 2]
    numbers = labels[labels > 0]
    means = np.bincount(numbers, x) / np.bincount(numbers).clip(1)
    assert all((means[r.number] > 230) == (r.side == "left") for r in regions.painted)
    assert "CC BY 4.0" in regions.credit and "No anatomist" in regions.credit


def test_the_bridge_neither_mirrors_nor_folds():
    bridge = larvalign.vfb_bridge()
    assert np.linalg.det(bridge.affine) > 0 and bridge.field.jacobian().min() > 0.2


def test_the_regions_lie_on_larvaligns_neuropil(shared_data):
    regions, marks = larvalign.larvalign_regions(), larvalign.larvalign_landmarks()
    stain = dlbr.read_stack(shared_data / "larvalign-256" / "template.nrrd")
    labels = regions.with_sides_joined().on(stain.grid)
    assert (stain.data[0][(labels > 0) & (labels <= 255)] > 36).mean() > 0.92
    assert np.median(stain.data[0][labels > 257]) < 20
    point = marks.points[marks.names.index("right thoracic nerve entry T2")]
    assert np.linalg.norm(centre_of(regions, "T2Leg R") - point) < 3.5
    with pytest.raises(UsageError, match="miss the template"):
        read_regions(shared_data / "vfb-l3" / "domains.nrrd", stain)


def test_points_reach_the_same_regions_in_vfb(run, on_larvalign, shared_data, tmp_path):
    regions, keys = larvalign.larvalign_regions(), ["AL L", "CX R", "T3Leg L", "A5cl R"]
    centres = [centre_of(regions, key) for key in keys]
    points = dlbr.load_transform(on_larvalign).to_specimen(centres)
    source, out = save_points(points, tmp_path / "in.csv"), tmp_path / "out.csv"
    assert run("points", on_larvalign, source, out, "--to", "vfb")[0] == 0
    rows = rows_of(out)
    assert [(row["dlbr_region"], row["dlbr_outside"]) for row in rows] == [(k, "0") for k in keys]
    in_vfb = xyz(rows)[:, ::-1]
    domains = dlbr.read_stack(shared_data / "vfb-l3" / "domains.nrrd")
    assert nearest_values(domains, in_vfb).tolist() == [209, 246, 57, 14]
    assert in_vfb[0, 2] < 120 and in_vfb[1, 2] > 170  # there, the animal's right is at large x
    composed = transform_to_vfb(on_larvalign)
    assert composed.template_grid == domains.grid
    assert np.abs(composed.to_specimen(in_vfb) - points).max() < 0.1


def test_an_image_reaches_vfb_in_one_step(run, on_larvalign, shared_data, tmp_path):
    """Larvalign's regions, laid into a specimen, come back as those that were painted."""
    transform = dlbr.load_transform(on_larvalign)
    regions = larvalign.larvalign_regions().with_sides_joined()
    lobe = transform.specimen_grid.around(transform.to_specimen([85, 150, 175]), (50, 50, 50), 2)
    labels = regions.at(transform.to_template(lobe.points()))
    dlbr.write_volume(Volume(labels, lobe), tmp_path / "lobe.nrrd")
    call = ("--to", "vfb", "--labels", "--output-voxel-size", 3, 2.637, 2.637)
    assert run("apply", on_larvalign, tmp_path / "lobe.nrrd", tmp_path / "vfb.nrrd", *call)[0] == 0
    found = dlbr.read_stack(tmp_path / "vfb.nrrd").data[0]
    painted = dlbr.read_stack(shared_data / "vfb-l3" / "domains.nrrd").data[0, ::3, ::3, ::3]
    both = (found > 0) & (found <= 255)
    assert both.sum() > 10_000 and (found[both] == painted[both]).mean() > 0.85


def test_a_moved_templates_own_regions_are_not_replaced_by_the_shipped(shared_data, tmp_path):
    larvalign = dlbr.load_template(shared_data / "larvalign-256")
    labels = replace(larvalign.mask, data=larvalign.mask.data.astype(np.uint8))
    dlbr.save_template(replace(larvalign, regions=None), tmp_path / "mine")
    dlbr.write_volume(labels, tmp_path / "mine" / "regions.nrrd")
    stack = dlbr.make_specimen(larvalign, "good", voxel_size=(5, 5, 5)).volume
    result = dlbr.Registrar(tmp_path / "mine", dlbr.Settings(affine_only=True)).register(stack)
    dlbr.save_result(result, tmp_path / "result")
    (tmp_path / "mine").rename(tmp_path / "moved")
    with pytest.raises(dlbr.UsageError, match="moved or changed"):
        regions_of_result(tmp_path / "result")
