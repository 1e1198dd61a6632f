import csv
import json
import runpy
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import CPU, DEVICES
from napari_dlbr.backend.image import Image, grid_points
from napari_dlbr.core.methods import NETWORK_NAMES
from napari_dlbr.io.weights import load_weights, shipped_weights
from napari_dlbr.networks.blocks import resized, warp
from napari_dlbr.networks.registry import build_network
from napari_dlbr.study.data.cases import find_cases, split
from napari_dlbr.study.training import plan
from napari_dlbr.study.training.examples import Example, displacement_after
from napari_dlbr.study.training.fine_tuning import completed
from napari_dlbr.study.training.loop import train_network
from napari_dlbr.study.training.muon import Muon
from napari_dlbr.study.training.objective import Objective
from napari_dlbr.study.training.views import random_view

GRID = ("--grid", 16, 48, 32)


@pytest.fixture(scope="module")
def example(make, template):
    specimen, registrar = make("good", 4, damage="bent"), dlbr.Registrar(template)
    target, start = registrar.target, registrar.prealign(specimen.volume)
    affine = start.transform.affine
    moving, truth = (
        target.moving(start.reduced, affine, 2),
        displacement_after(affine, specimen.truth, CPU),
    )
    return Example(moving, affine, target.fixed(2), target, truth)


@pytest.fixture
def train(run, data_set, template_folder, tmp_path, tmp_path_factory):
    def call(*options, data=data_set, out="run"):
        shared = tmp_path_factory.getbasetemp() / "cache"
        common = ("--out", tmp_path / out, "--template", template_folder, "--cache", shared)
        return run("train", data, *common, *options)

    return call


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def same_weights(*files):
    first, second = (load_weights(file).network.state_dict().values() for file in files)
    return all(map(torch.equal, first, second))


@pytest.mark.parametrize("seed", range(6))
def test_the_truth_of_an_augmented_view_aligns_its_pair(example, seed):
    crop, rng = (None, (16, 40, 32))[seed > 3], np.random.default_rng(seed)
    view = random_view(example, crop, rng, augment=True, for_default=seed != 0)
    moved = warp(view.pair[:1], resized(view.truth, view.pair.shape[1:]))
    before, after = ((image - view.pair[1]).square().mean() for image in (view.pair[0], moved[0]))
    assert after < 0.5 * before


@pytest.mark.parametrize("seed", [0, 1])
def test_a_view_that_is_deformed_afresh_has_a_new_truth_that_aligns_it(example, seed):
    nodes = example.truth.grid
    waves = 25 * torch.sin(grid_points(nodes, CPU).roll(1, -1) / 70).movedim(-1, 0)
    still = replace(example, moving=example.fixed, affine=np.eye(4), truth=Image(0 * waves, nodes))
    how = {"augment": True, "for_default": True}  # without noise
    plain, fresh = (
        random_view(still, None, np.random.default_rng(seed), other=other, **how)
        for other in (None, replace(still, truth=Image(waves, nodes)))
    )
    moved = warp(fresh.pair[:1], resized(fresh.truth, fresh.pair.shape[1:]))[0]
    before, after = (
        1 - np.corrcoef(image.ravel(), fresh.pair[1].ravel())[0, 1]
        for image in (fresh.pair[0], moved)
    )
    assert after < 0.015 < 0.04 < before
    assert fresh.weight.sum() > 0.98 * plain.weight.sum()


@pytest.mark.parametrize("shape", [(8, 54), (40, 12)])
def test_our_muon_steps_like_torchs(shape):
    torch.manual_seed(0)
    ours, theirs = torch.zeros(shape), torch.zeros(shape)
    how = {"weight_decay": 0.01, "adjust_lr_fn": "match_rms_adamw"}
    optimisers = Muon([ours]), torch.optim.Muon([theirs], **how)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.1
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_muon_steps_a_tall_matrix_like_its_blocks():
    gradient, whole = torch.randn(128, 200), torch.zeros(128, 200)
    blocks = [torch.zeros(64, 200) for _ in range(2)]
    for matrix, part in zip([whole, *blocks], [gradient, *gradient.split(64)], strict=True):
        matrix.grad = part
    optimiser = Muon([whole, *blocks])
    optimiser.param_groups[0]["lr"] = 1.0
    optimiser.step()
    assert torch.allclose(whole, torch.cat(blocks), atol=0.01)
    assert whole.std() == pytest.approx(0.2, rel=0.2)


def test_a_network_learns_a_known_map(example, tmp_path):
    recipe = dlbr.Recipe(
        network="default", steps=25, augment=False, optimiser="muon", learning_rate=3e-3
    )
    weights = load_weights(train_network([example], [example], recipe, tmp_path, {}))
    scores = weights.record["scores"]
    assert scores["validation_error_um"] < 0.75 * scores["affine_error_um"]


@pytest.mark.parametrize("similarity", ["mse", "lncc"])
def test_a_step_in_pieces_has_the_gradients_of_a_whole_one(example, monkeypatch, similarity):
    recipe = dlbr.Recipe(similarity=similarity, supervision=0, precision="float32")
    network = build_network(recipe)
    network.load_state_dict(load_weights(shipped_weights("dlbr")).network.state_dict())
    view = random_view(example, None, np.random.default_rng(0), augment=True)

    def gradients():
        return torch.autograd.grad(Objective(network, recipe)(view, 0), network.parameters())

    whole = gradients()
    small = replace(DEVICES["cpu"], network_voxels=view.pair[0].numel() // 5)
    monkeypatch.setitem(DEVICES, "cpu", small)
    for ours, theirs in zip(gradients(), whole, strict=True):
        assert (ours - theirs).abs().max() <= 5e-3 * theirs.abs().max()


@pytest.mark.parametrize(
    "recipe",
    [
        {"sketch_steps": 3, "similarity": "lncc", "optimiser": "muon", "schedule": "ramp"},
        {"network": "lapirn", "similarity": "lncc", "schedule": "polynomial"},
        pytest.param({"network": "vit-v-net"}, marks=pytest.mark.slow),
    ],
)
def test_a_resumed_run_ends_like_an_unbroken_one(example, tmp_path, recipe):
    recipe = dlbr.Recipe(steps=4, validate_every=2, **recipe)
    whole, broken = tmp_path / "whole", tmp_path / "broken"

    def interrupt(stage, fraction):
        if fraction == 0.75:
            raise dlbr.Cancelled

    train_network([example], [example], recipe, whole, {})
    with pytest.raises(dlbr.Cancelled):
        train_network([example], [example], recipe, broken, {}, interrupt)
    with pytest.raises(dlbr.UsageError, match="other seed"):
        train_network([example], [example], recipe.model_copy(update={"seed": 1}), broken, {})
    train_network([example], [example], recipe, broken, {})
    assert same_weights(whole / "model.safetensors", broken / "model.safetensors")
    assert (whole / "curves.csv").read_text() == (broken / "curves.csv").read_text()


def test_a_loss_that_is_not_finite_leaves_the_last_good_weights(example, tmp_path):
    moving = replace(example.moving, values=example.moving.values.clone())
    spoilt, recipe = replace(example, moving=moving), dlbr.Recipe(steps=4, validate_every=2)

    def spoil(stage, fraction):
        if fraction == 0.75:
            moving.values.fill_(np.nan)

    with pytest.raises(dlbr.DlbrError, match=r"finite at step 4\. The last good weights"):
        train_network([spoilt], [example], recipe, tmp_path, {}, spoil)
    weights = load_weights(tmp_path / "model.safetensors")
    assert weights.record["scores"]["step"] == 2
    assert all(parameter.isfinite().all() for parameter in weights.network.parameters())


def test_the_papers_settings_give_way_to_those_that_are_named():
    paper = completed(dlbr.Recipe(paper_settings=True, learning_rate=0.01))
    assert (paper.optimiser, paper.learning_rate, paper.crop) == ("adam", 0.01, None)
    assert completed(dlbr.Recipe()).crop == (32, 96, 64)
    assert completed(dlbr.Recipe(preset="coarse")).crop is None


def test_the_papers_split():
    strata = ["bad", "edge", "good"] * 200
    training, validation = split(strata, 0)
    assert set(Counter(strata[i] for i in training).values()) == {180}
    assert set(Counter(strata[i] for i in validation).values()) == {20}
    assert not set(training) & set(validation)
    assert split(strata, 0) == (training, validation) != split(strata, 1)
    assert [len(part) for part in split(["a", "b"], 0)] == [1, 1]


def test_strata_come_from_subfolders_or_a_table(data_set, tmp_path):
    def strata(data):
        cases = find_cases(data, dlbr.DataOptions(), first_seed=0, upright=True)
        return [case.stratum for case in cases]

    assert strata(data_set) == ["good", "medium", "poor"]
    first, second, _ = data_set.rglob("*.tif")
    (tmp_path / "list.csv").write_text(f"My stacks\n\nStratum;FILE\nEdge;{first}\nedge;{second}\n")
    assert strata(tmp_path / "list.csv") == ["Edge", "Edge"]


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("dlbr", "default", "fourier-net")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in NETWORK_NAMES
    ],
)
def test_train_and_then_register(train, run, data_set, template_folder, tmp_path, name):
    rate = ("--learning-rate", 1e-5) * (name == "rdp")  # its eight heads all move at once
    assert train("--network", name, "--steps", 2, *rate, *GRID * (name != "default"))[0] == 0
    weights = tmp_path / "run" / "model.safetensors"
    assert len(load_weights(weights).record["training_stacks"]) == 2
    assert list((tmp_path / "run" / "tensorboard").iterdir())
    call = (
        "register",
        data_set / "good",
        "--out",
        tmp_path,
        "--method",
        name,
        "--weights",
        weights,
    )
    status, _, err = run(*call, "--template", "stand-in")
    assert status == 2 and "another template" in err
    assert run(*call, "--template", template_folder)[0] == 0
    report = dlbr.load_report(tmp_path / "good-0000")
    assert report.provenance.weights_sha256 == load_weights(weights).checksum

    yours, start, default = json.loads((weights.parent / "comparison.json").read_text())["scores"]
    assert default["error_um"] < (1.2 if name == "default" else 0.6) * start["error_um"]
    held_out = table(weights.parent / "stacks.csv")[-1]["case"]
    stack = next(data_set.rglob(f"{held_out}.ome.tif"))
    assert run("register", stack, *call[2:], "--template", template_folder)[0] == 0
    registered = dlbr.load_report(tmp_path / held_out).metrics.local_nmi
    assert yours["local_nmi"] == pytest.approx(registered, abs=0.01)


def test_more_steps_go_on_from_the_cache_and_the_checkpoint(train, tmp_path, monkeypatch):
    (tmp_path / "run.toml").write_text(
        "\ufeffSteps = 2\ngrid = [16, 48, 32]\nvalidate-every = 2\npaper-settings = true\n"
    )
    train("--settings", tmp_path / "run.toml")
    monkeypatch.setattr(dlbr.Registrar, "prealign", None)
    for out in ("run", "whole"):
        assert train("--settings", tmp_path / "run.toml", "--steps", 4, out=out)[0] == 0
    assert table(tmp_path / "run/curves.csv") == table(tmp_path / "whole/curves.csv")
    (tmp_path / "run.toml").write_text("stepps = 2")
    assert "stepps" in train("--settings", tmp_path / "run.toml")[2]


def test_bad_stacks_are_listed_and_left_out(train, data_set, make, tmp_path):
    data = shutil.copytree(data_set, tmp_path / "data")
    (data / "good" / "broken.lsm").write_bytes(b"no image")
    dlbr.write_volume(make("poor", 1, damage="no-brain").volume, data / "poor" / "void.ome.tif")
    status, _, err = train("--steps", 1, *GRID, data=data)
    assert status == 0 and "broken.lsm" in err and "void" in err
    uses = Counter(row["use"] for row in table(tmp_path / "run" / "stacks.csv"))
    assert uses == {"training": 2, "validation": 1, "left out": 2}
    assert train("--steps", 1, *GRID, data=data / "medium")[0] == 2


def test_a_brain_that_the_papers_affine_cannot_turn_is_left_out(train, data_set, tmp_path):
    data = shutil.copytree(data_set, tmp_path / "data", ignore=shutil.ignore_patterns("poor"))
    upright = dlbr.read_stack(next(data.rglob("*.tif")))
    turned = replace(upright, data=upright.data[:, :, ::-1, ::-1])
    dlbr.write_volume(turned, data / "turned.ome.tif")
    status, _, err = train("--steps", 1, "--prealign", "paper", *GRID, data=data)
    assert status == 0 and "turned could not be aligned" in err


def test_fine_tuning_never_ends_worse_than_its_start(train, tmp_path):
    options = ("--network", "default", "--start-from", "shipped", "--learning-rate", 0.05)
    status, out, _ = train(*options, "--steps", 2)
    assert status == 0 and "do not beat their start" in out
    assert same_weights(tmp_path / "run" / "model.safetensors", shipped_weights("default"))


def test_fine_tuning_keeps_the_grid_of_its_start_unless_told_otherwise():
    assert completed(dlbr.Recipe(start_from="shipped")).shape == (64, 768, 512)
    assert completed(dlbr.Recipe(start_from="shipped", preset="coarse")).shape == (64, 256, 128)


def test_stacks_with_no_true_map_can_be_labelled_by_the_default_method(train, data_set, tmp_path):
    data = shutil.copytree(data_set, tmp_path / "data", ignore=shutil.ignore_patterns("*.truth.*"))
    options = (
        "--network",
        "default",
        "--start-from",
        "shipped",
        "--similarity",
        "none",
        "--steps",
        1,
    )
    assert "nothing to learn" in train(*options, "--no-self-taught", data=data, out="untaught")[2]
    assert train(*options, data=data)[0] == 0
    start = table(tmp_path / "run" / "curves.csv")[0]
    assert float(start["validation_error_um"]) < 0.8 * float(start["affine_error_um"])


def test_specimens_are_made_on_the_fly(train, tmp_path):
    assert train("--network", "default", "--count", 2, "--steps", 1, data="synthetic")[0] == 0
    assert table(tmp_path / "run" / "curves.csv")[0]["validation_error_um"]


def test_a_killed_run_resumes_to_the_same_weights(train, data_set, template_folder, tmp_path):
    options = [*GRID, "--steps", 30, "--validate-every", 3]
    common = ["--out", tmp_path / "killed", "--template", template_folder]
    command = ["-m", "napari_dlbr", "train", data_set, *common, *options]
    with subprocess.Popen([sys.executable, *map(str, command)]) as process:
        while process.poll() is None and not (tmp_path / "killed" / "curves.csv").exists():
            time.sleep(0.01)
        process.kill()
    assert len(table(tmp_path / "killed" / "curves.csv")) < 30
    for out in ("killed", "whole"):
        assert train(*options, out=out)[0] == 0
    assert same_weights(*(tmp_path / out / "model.safetensors" for out in ("killed", "whole")))
    assert table(tmp_path / "killed/curves.csv") == table(tmp_path / "whole/curves.csv")


def test_a_run_that_cannot_fit_is_refused_with_a_grid_that_would(train, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "free_gigabytes", lambda _: 12)
    status, _, err = train("--network", "transmorph", "--preset", "fine")
    assert status == 2 and "--grid 64 256 128" in err and not (tmp_path / "run").exists()
    assert "2000 steps" in train("--plan", *GRID)[1]


def test_a_users_weights_are_not_replaced(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.safetensors").write_text("mine")
    assert train("--steps", 1, *GRID)[0] == 2
    assert (tmp_path / "run" / "model.safetensors").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_two_processes_train_one_model(train, data_set, template_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--template", template_folder, "--steps", 3, "--device", "cpu", *GRID]
    command = ["-m", "napari_dlbr", "train", data_set, "--out", tmp_path / "two", *options]
    subprocess.run([*torchrun, *meeting, *map(str, command)], check=True, timeout=300)
    train("--steps", 3, *GRID)
    two, one = (tmp_path / name / "model.safetensors" for name in ("two", "run"))
    assert load_weights(two).record["processes"] == 2 and not same_weights(one, two)
    assert len(table(tmp_path / "two" / "curves.csv")) == 3


def test_procedural_templates_follow_their_seed():
    script = Path(__file__).parents[1] / "scripts" / "procedural.py"
    procedural_template = runpy.run_path(str(script))["procedural_template"]
    first, again, other = (procedural_template(seed).checksum for seed in (1, 1, 2))
    assert first == again != other
