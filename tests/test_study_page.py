"""The manual's page on a whole study, with its commands as they are printed."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from known_cohorts import REGIONS, known_batch
from test_docs import blocks, commands

import napari_dlbr as dlbr
from napari_dlbr.analysis import zones
from napari_dlbr.core.regions import Regions
from napari_dlbr.io import panels
from napari_dlbr.io.labels import write_regions
from napari_dlbr.io.templates import larvalign
from napari_dlbr.io.templates.stand_in import draw_stand_in_regions

PAGE = "study.md"


def follow_the_page(run, calls, doubled):
    Path("sheet.csv").write_text(*blocks(PAGE, "csv"))
    for call in calls:
        status, _, error = run(*call)
        assert status == 0, (call, error)
    for folder in ("comparison", "by-sheet"):
        with Path(folder, "regions.csv").open(encoding="utf-8") as file:
            found = [row for row in csv.DictReader(file) if float(row["p_adjusted"] or 1) < 0.05]
        assert [row["region"] for row in found] == [doubled]
        assert float(found[0]["ratio"]) == pytest.approx(2, rel=0.1)
    assert "rejected: torn lobe" in Path("by-sheet/report.html").read_text(encoding="utf-8")
    with Path("ranking.csv").open(encoding="utf-8") as file:
        assert [row["group"] for row in csv.DictReader(file)] == ["mutant"] * 6 + ["control"] * 5
    exec(*blocks(PAGE, "python"), {})


def test_the_page_on_results_whose_maps_are_known(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zones, "regions_of_result", lambda *_: REGIONS)
    monkeypatch.setattr(panels, "DOTS_PER_INCH", 50)
    known_batch(tmp_path, {"control": {}, "mutant": {"factors": {"back L": 2}}}, 6)
    register, *others = commands(PAGE)
    assert register[0] == "register"
    follow_the_page(run, others, "back L")
    assert capsys.readouterr().out.startswith("back L intensity")


@pytest.mark.slow
def test_the_page_from_raw_stacks(run, make, template_folder, tmp_path, monkeypatch):
    """The reporter is a copy of the neuropil stain, doubled above its offset in one region."""
    monkeypatch.chdir(tmp_path)
    folder, regions = shutil.copytree(template_folder, tmp_path / "small"), draw_stand_in_regions()
    write_regions(Regions(regions.labels, regions.table), folder / "regions.nrrd")
    monkeypatch.setattr(larvalign, "fetch_larvalign", lambda _: folder)
    monkeypatch.setattr(zones, "regions_of_result", lambda *_: regions)
    labelled = dlbr.ApplyOptions(to="specimen", labels=True)
    for seed in range(1, 13):
        specimen, rng = make("good", seed), np.random.default_rng(seed)
        labels = dlbr.warp_volume(specimen.truth, regions.labels, labelled).data[0]
        scene = 40 * (labels > 0) * (1 + (seed > 6) * (labels == regions.find("lobe L").number))
        reporter = rng.poisson(5 + scene * rng.lognormal(0, 0.03)).astype(np.uint8)
        data = np.array([specimen.volume.data[0], reporter])
        group = "mutant" if seed > 6 else "control"
        stack = replace(specimen.volume, data=data, channels=("nc82", "GFP"))
        dlbr.write_volume(stack, f"raw/{group}/brain-{seed:02d}.tif")
    follow_the_page(run, commands(PAGE), "lobe L")
