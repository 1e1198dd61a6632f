"""Which brains count, in which group, and their average."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from known_cohorts import GRID, RAW_GRID, known_batch, known_stack, save_known

import napari_dlbr as dlbr
from napari_dlbr.analysis.cohort import select_cohort
from napari_dlbr.io.stacks import find_stacks


@pytest.fixture
def batch(tmp_path):
    return known_batch(tmp_path, {"control": {}, "mutant": {"gain": 2}}, 2)


def edit(result, change):
    content = json.loads((result / "report.json").read_text())
    change(content)
    (result / "report.json").write_text(json.dumps(content))


def groups(*results, sheet=None):
    cohort = select_cohort(results, sheet)
    return {name: [brain.name for brain in brains] for name, brains in cohort.groups.items()}


def renamed(stack, names, order=slice(None)):
    volume, transform = stack
    return replace(volume, data=volume.data[order], channels=names), transform


def test_an_average_is_of_what_was_imaged_overall_and_by_group(run, batch, tmp_path):
    cut = RAW_GRID.cropped((0, 0, 0), (26, 30, 44))
    save_known(tmp_path, "mutant", "brain-05", *known_stack(4, grid=cut))
    out = tmp_path / "raw" / "mean"
    status, said, _ = run("average", *batch.iterdir(), tmp_path / "regions.csv", "--out", out)
    assert status == 0 and "control (2), mutant (3)" in said

    results = [dlbr.load_result(folder) for folder in sorted(batch.iterdir())]
    values = np.ma.masked_array(
        [r.registered.data for r in results], [(r.coverage.data == 0).repeat(2, 0) for r in results]
    )
    for folder, own in (
        ("", values),
        ("groups/control", values[:2]),
        ("groups/mutant", values[2:]),
    ):
        mean, spread, count = (
            dlbr.read_stack(out / folder / f"{name}.ome.tif").data
            for name in ("mean", "spread", "count")
        )
        assert (count[0] == own.count(axis=0)[0]).all()
        assert np.allclose(mean, own.mean(axis=0).filled(0), atol=1e-3)
        assert np.allclose(spread, own.std(axis=0, ddof=1).filled(0), atol=1e-2)
    assert {2, 3} <= set(np.unique(count))
    assert np.allclose(dlbr.average([batch], group="Mutant").mean.data, mean)
    assert len(find_stacks([tmp_path / "raw"])) == 5


def test_channels_are_matched_by_name_in_any_case(tmp_path):
    save_known(tmp_path, "a", "one", *known_stack(0))
    swapped = renamed(known_stack(1), ("gfp", "NC82"), slice(None, None, -1))
    save_known(tmp_path, "a", "two", *swapped, reference=2)
    mean = dlbr.average([tmp_path / "batch"]).mean
    assert mean.channels == ("nc82", "GFP")
    assert mean.data[:, 10, 16, 12] == pytest.approx([110, 70], abs=4)


@pytest.mark.parametrize("command", ["average", "measure", "compare"])
def test_channels_that_differ_are_refused_unless_one_is_named(run, tmp_path, command):
    for seed in range(4):
        names, order = (("nc82", "GFP", "DAPI"), [0, 1, 0])
        if seed % 2:
            names, order = (("nc82", "Hoechst", "GFP"), [0, 0, 1])
        save_known(tmp_path, "ab"[seed % 2], str(seed), *renamed(known_stack(seed), names, order))
    out = tmp_path / "out.csv"
    status, _, error = run(command, tmp_path / "batch", "--out", out)
    assert status == 2 and "(nc82, Hoechst, GFP)" in error and not out.exists()
    mean = dlbr.average([tmp_path / "batch"], channel="gfp").mean
    assert mean.data[:, 10, 16, 12] == pytest.approx([70], abs=4)


def test_only_ok_and_accepted_brains_count(run, batch, tmp_path):
    for name, status in (("brain-01", "review"), ("brain-02", "review"), ("brain-03", "failed")):
        edit(batch / name, lambda content, status=status: content.update(status=status))
    dlbr.review_result(batch / "brain-02", "accepted")
    _, said, _ = run("average", batch, "--out", tmp_path / "mean")
    assert "Averaged 2 results" in said and f"dlbr review {batch / 'brain-01'} --accept" in said
    with (tmp_path / "mean" / "cohort.csv").open() as table:
        included = [row["result"][-2:] for row in csv.DictReader(table) if row["included"] == "yes"]
    assert included == ["02", "04"]


def test_nan_is_unimaged(tmp_path):
    for seed in range(3):
        volume, transform = known_stack(seed)
        floats = replace(volume, data=volume.data.astype(np.float32))
        folder = save_known(tmp_path, "a", str(seed), floats, transform)
    whole = dlbr.average([tmp_path / "batch"])
    registered = dlbr.read_stack(folder / "registered.ome.tif")
    holes = np.random.default_rng(0).random(GRID.shape) < 0.01
    registered.data[1, holes] = np.nan
    (folder / "registered.ome.tif").unlink()
    dlbr.write_volume(registered, folder / "registered.ome.tif")
    holed = dlbr.average([tmp_path / "batch"])
    others = dlbr.average([tmp_path / "batch" / "0", tmp_path / "batch" / "1"])
    for name in ("mean", "spread", "count"):
        wanted = np.where(holes, getattr(others, name).data, getattr(whole, name).data)
        assert np.allclose(getattr(holed, name).data, wanted)


def test_a_stack_counts_once_and_stays_out_if_any_copy_is_rejected(batch, tmp_path):
    """As the released version left a batch whose raw files were renamed and registered again."""
    for number in ("01", "02"):
        old = tmp_path / "raw" / "control" / f"brain-{number}.ome.tif"
        new = old.rename(old.with_name(f"new-{number}.ome.tif"))
        copy = shutil.copytree(batch / f"brain-{number}", batch / f"new-{number}")
        edit(copy, lambda c, new=new: c["provenance"]["input"].update(path=str(new), series=1))
    dlbr.review_result(batch / "brain-02", "rejected", "torn")
    dlbr.review_result(batch / "new-02", "accepted")
    assert groups(batch) == {"control": ["new-01"], "mutant": ["brain-03", "brain-04"]}
    left_out = {path.name: reason for path, reason in dlbr.average([batch]).left_out.items()}
    assert left_out == {
        "brain-01": "the same stack as new-01",
        "brain-02": "rejected: torn",
        "new-02": "the same stack as brain-02, rejected: torn",
    }
    edit(batch / "new-02", lambda content: content["provenance"]["input"].update(series=2))
    assert groups(batch)["control"] == ["new-01", "new-02"]


def test_one_stack_in_two_groups_cannot_be_compared(batch, tmp_path):
    save_known(tmp_path, "mutant", "copy", *known_stack(0))
    raw = tmp_path / "raw"
    shutil.copy(raw / "control" / "brain-01.ome.tif", raw / "mutant" / "copy.ome.tif")
    digest = dlbr.load_report(batch / "brain-01").provenance.input.sha256
    edit(batch / "copy", lambda content: content["provenance"]["input"].update(sha256=digest))
    assert len(dlbr.average([batch]).included) == 4
    with pytest.raises(dlbr.UsageError, match=r"brain-01 in the group 'control' and copy in 'mut"):
        dlbr.compare([batch])


def test_a_recorded_subfolder_is_the_group(batch):
    edit(
        batch / "brain-01", lambda content: content["provenance"]["input"].update(group="wt/day 1")
    )
    released = {"path": r"/scans/mutant/brain-02.tif"}
    edit(batch / "brain-02", lambda content: content["provenance"]["input"].update(released))
    assert groups(batch) == {
        "mutant": ["brain-02", "brain-03", "brain-04"],
        "wt/day 1": ["brain-01"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "file,group\nbrain-01.ome.tif,b\nbrain-02,=a\nmutant/brain-03,b\nraw/mutant/brain-04.ome.tif,=a",
        "\ufeffLarvae\r\n\r\nGroup;Age;File\r\nb ;3;CONTROL\\Brain-01.OME.tif\r\n"
        "=a;3;batch/brain-02\r\n"
        ';;\r\n"b";3;./raw/mutant/brain-03.ome.tif\r\n=a;3; brain-04\r\n=a;3;brain-04\r\n',
    ],
)
def test_a_sheet_names_files_as_people_do(batch, tmp_path, text):
    (sheet := tmp_path / "sheet.csv").write_text(text, encoding="utf-8", newline="")
    assert groups(batch, sheet=sheet) == {
        "=a": ["brain-02", "brain-04"],
        "b": ["brain-01", "brain-03"],
    }


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("", "leaves out .*brain-04.ome.tif"),
        ("brain-04,b\nbrain-99.tif,b", "line 6, names brain-99.tif, which is not among"),
        ("brain-04,", "line 5, has no group"),
        ("brain-04,B", "'B', and an earlier line has 'b'"),
        ("brain-04,b\nbrain-01.ome.tif,b", "line 2 puts the same stack in 'a'"),
        ("brain-04,c", "'b' has only one brain that counts, brain-03"),
    ],
)
def test_a_faulty_sheet_is_refused(batch, tmp_path, last, cause):
    (sheet := tmp_path / "sheet.csv").write_text(
        f"file,group\nbrain-01,a\nbrain-02,a\nbrain-03,b\n{last}"
    )
    with pytest.raises(dlbr.UsageError, match=cause):
        dlbr.compare([batch], tmp_path / "out", dlbr.CompareOptions(groups=sheet))
    assert not (tmp_path / "out").exists()


def test_a_sheet_tells_files_of_one_name_and_series_apart(batch, tmp_path):
    where = [("a/x.lif", 1), ("a/x.lif", 2), ("b/x.lif", 1), ("b/y.lif", None)]
    for result, (path, series) in zip(sorted(batch.iterdir()), where, strict=True):
        source = {"path": f"/scans/{path}", "series": series}
        edit(result, lambda content, source=source: content["provenance"]["input"].update(source))
    dlbr.review_result(batch / "brain-04", "rejected")
    (sheet := tmp_path / "sheet.csv").write_text("file,group\nx.lif,p\n")
    with pytest.raises(dlbr.UsageError, match=r"any of /scans/a/x.lif, /scans/b/x.lif"):
        groups(batch, sheet=sheet)
    sheet.write_text("file,series,group\na/x.lif,1,p\na/x.lif,2,q\nb/x.lif,,q\n")
    assert groups(batch, sheet=sheet) == {"p": ["brain-01"], "q": ["brain-02", "brain-03"]}


def test_other_templates_and_bit_depths_are_refused(run, batch, tmp_path):
    volume, transform = known_stack(4)
    deep = replace(volume, data=volume.data.astype(np.uint16))
    folder = save_known(tmp_path, "mutant", "odd", deep, transform)
    for cause in ("another bit depth", "different templates"):
        for command in ("average", "compare"):
            status, _, error = run(command, batch, "--out", tmp_path / "out")
            assert status == 2 and cause in error and not (tmp_path / "out").exists()
        edit(folder, lambda content: content["provenance"].update(template_sha256="0"))
