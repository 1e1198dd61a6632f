import csv
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import napari_dlbr as dlbr
from napari_dlbr.io.weights import load_weights
from napari_dlbr.study.benchmark import trials
from napari_dlbr.study.benchmark.ablation import variations
from napari_dlbr.study.benchmark.rows import Row
from napari_dlbr.study.benchmark.scoring import mean_dice
from napari_dlbr.study.benchmark.statistics import Scores, mean_with_interval


@pytest.fixture
def study(run, template_folder, tmp_path):
    def call(data, methods, *options):
        common = ("--template", template_folder, "--grid", 24, 64, 48, "--prealign", "pose")
        out = tmp_path / "study"
        status, _, err = run(
            "benchmark", data, "--out", out, "--methods", methods, *common, *options
        )
        with (out / "cases.csv").open(encoding="utf-8") as file:
            return status, list(csv.DictReader(file)), err

    return call


def test_a_study_scores_reports_and_resumes(study, data_set, tmp_path, monkeypatch):
    data = shutil.copytree(data_set, tmp_path / "data", ignore=shutil.ignore_patterns("medium"))
    (data / "poor" / "<b>.tif").write_bytes(b"no image")
    status, rows, _ = study(data, "identity, Demons,default")
    assert status == 1 and len(rows) == 9
    assert [row["status"] for row in rows if row["case"] == "<b>"] == ["failed"] * 3
    identity, demons, default = rows[:3]
    assert float(default["error_um"]) < 0.6 * float(identity["error_um"])
    assert float(default["local_nmi"]) > float(identity["local_nmi"]) > 0
    assert float(demons["ncc"]) > float(identity["ncc"])
    assert float(demons["seconds"]) > 0 and float(demons["peak_gb"]) > 0.05
    page = (tmp_path / "study" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "Degradation from good to poor" in page
    assert page.count("data:image/png") == 2
    assert "On 2 stacks, default had the lowest true error" in page[: page.index("<table")]
    monkeypatch.setattr(trials, "call_in_child", None)
    monkeypatch.setattr(trials, "versions", lambda _: {"napari-dlbr": "99"})
    assert "napari-dlbr 0." in default["versions"]
    assert study(data, "identity,demons,default")[1] == rows


def test_a_failed_shared_prealignment_is_named(study, data_set, tmp_path):
    upright = dlbr.read_stack(next(data_set.rglob("*.tif")))
    turned = replace(upright, data=upright.data[:, :, ::-1, ::-1])
    dlbr.write_volume(turned, tmp_path / "data" / "turned.ome.tif")
    _, (row,), err = study(tmp_path / "data", "identity", "--prealign", "paper")
    assert row["prealigned"] == "False" and "pre-alignment failed on turned" in err
    assert "pre-alignment failed" in (tmp_path / "study" / "report.html").read_text("utf-8")


def test_a_hang_and_a_crash_are_rows(study, data_set, monkeypatch):
    status, (row,), _ = study(data_set / "good", "sitk-bspline", "--time-limit", 0.1)
    assert status == 1 and "time limit" in row["message"]
    start = subprocess.Popen
    dying = ["-c", "import os; os._exit(139)"]
    monkeypatch.setattr(subprocess, "Popen", lambda call, **how: start([call[0], *dying], **how))
    assert "status 139" in study(data_set / "good", "sitk-bspline")[1][0]["message"]


def test_a_stack_that_was_trained_on_is_pointed_out(study, data_set, template_folder, tmp_path):
    options = dlbr.DataOptions(template=str(template_folder))
    dlbr.train(data_set, tmp_path / "run", dlbr.Recipe(grid=(16, 48, 32), steps=1), options)
    _, (row,), err = study(data_set / "good", "dlbr", "--weights", tmp_path / "run")
    assert "trained on" in err and row["grid"] == "16 × 48 × 32"


def test_labels_give_dice(study, specimen, template, tmp_path):
    bands = np.indices(template.volume.grid.shape)[1] // 20 + 1
    labels = dlbr.Volume((bands * (template.volume.data[0] > 0)).astype("u1"), template.volume.grid)
    own = dlbr.warp_volume(specimen.truth, labels, dlbr.ApplyOptions(to="specimen", labels=True))
    files = {"labels": labels, "data/a": specimen.volume, "data/a.labels": own}
    for name, volume in files.items():
        dlbr.write_volume(volume, tmp_path / f"{name}.nrrd")
    options = ("--template-labels", tmp_path / "labels.nrrd")
    affine, default = study(tmp_path / "data", "identity,default", *options)[1]
    assert 0.7 < float(affine["dice"]) < float(default["dice"])


def test_a_study_runs_on_a_cluster(study, data_set):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        status, rows, _ = study(data_set, "identity", "--scheduler", cluster.scheduler_address)
    assert status == 0 and [row["stratum"] for row in rows] == ["good", "medium", "poor"]


def test_both_ablations_come_from_one_command(run, data_set, template_folder, tmp_path):
    common = ("--out", tmp_path, "--template", template_folder, "--grid", 16, 48, 32, "--steps", 2)
    vary = ("--vary", "grid=16x32x16", "--vary", "Learning-Rate = 0.01", "--methods", "identity")
    assert run("ablate", data_set, data_set / "good", *common, *vary)[0] == 0
    with (tmp_path / "cases.csv").open(encoding="utf-8") as file:
        assert {row["method"]: row["grid"] for row in csv.DictReader(file)} == {
            "dlbr: featured": "16 × 48 × 32",
            "dlbr: grid=16 × 32 × 16": "16 × 32 × 16",
            "dlbr: learning-rate=0.01": "16 × 48 × 32",
            "identity: 16 × 48 × 32": "16 × 48 × 32",
            "identity: 16 × 32 × 16": "16 × 32 × 16",
        }
    trained = load_weights(tmp_path / "runs/dlbr-learning-rate-0.01/model.safetensors")
    assert trained.recipe.learning_rate == 0.01
    with (tmp_path / "details" / "memory.csv").open(encoding="utf-8") as file:
        assert [0.1 < float(row["Peak GB"]) < 3 for row in csv.DictReader(file)] == [True, True]
    charts = {path.stem for path in (tmp_path / "details").glob("*.svg")}
    assert charts >= {"grids", "memory", "ablation-local_nmi", "ablation-error_um"}


def test_each_variation_changes_one_thing():
    featured = dlbr.Recipe(grid=(64, 256, 128))
    assert list(variations(featured, ["grids"]))[1:] == [
        "grid=64 × 512 × 256",
        "grid=64 × 768 × 512",
    ]
    _, *others = variations(featured, ["settings"]).values()
    assert [len(set(each) - set(featured)) for each in others] == [1] * 6
    for wrong in ("colour=red", "steps", "steps=many", "diffusion=0.01"):
        with pytest.raises(dlbr.UsageError):
            variations(featured, [wrong])


def test_a_users_table_is_not_replaced(run, data_set, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    options = ("--template", "stand-in", "--methods", "identity")
    assert run("benchmark", data_set, "--out", tmp_path, *options)[0] == 2
    assert (tmp_path / "cases.csv").read_text() == "mine"


def test_dice_is_the_mean_over_the_wanted_labels():
    found, wanted = np.array([0, 5, 5, 9, 7, 0]), np.array([5, 5, 5, 9, 9, 0])
    assert mean_dice(found, wanted) == pytest.approx((4 / 5 + 2 / 3) / 2)


def test_the_statistics_agree_with_scipy():
    rng = np.random.default_rng(0)
    levels = {"dlbr": 0.5, "rdp": 0.3, "voxelmorph": 0.48, "demons": 0.29, "identity": 0.1}
    scores = Scores(
        [
            Row(case=f"{s}{n}", stratum=s, method=m, local_nmi=rng.normal(level * share, 0.01))
            for s, share in (("poor", 0.8), ("good", 1))
            for n in range(12)
            for m, level in levels.items()
        ]
    )
    tests = scores.comparisons()
    assert [(t.first, t.second) for t in tests] == [("dlbr", "voxelmorph"), ("rdp", "demons")] * 3
    first, second = (
        scores.values(method, "local_nmi", "poor") for method in ("dlbr", "voxelmorph")
    )
    assert tests[0].p == pytest.approx(6 * stats.wilcoxon(first, second).pvalue)
    lost = scores.degradation()["dlbr"]
    assert 0.17 < lost.low < lost.value < lost.high < 0.23
    ours, error = mean_with_interval(first), 1.96 * first.std() / np.sqrt(len(first))
    assert (ours.low, ours.high) == pytest.approx(
        first.mean() + error * np.array([-1, 1]), abs=1e-3
    )
