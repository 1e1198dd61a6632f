"""`dlbr template`: its mean shape, its robustness, and its folder."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import napari_dlbr as dlbr
from napari_dlbr.core.grid import apply_affine, make_affine
from napari_dlbr.core.transform import Field
from napari_dlbr.fitting.groupwise import mean_shape, rigid_fit, robust_mean
from napari_dlbr.io.stacks import find_stacks
from napari_dlbr.io.templates import larvalign
from napari_dlbr.workflows.templates import rounds

NODES = dlbr.Grid((8, 30, 12), (4, 4, 4))
TISSUE = NODES.cropped((1, 1, 1), (6, 28, 10)).points().reshape(-1, 3)


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setattr(larvalign, "fetch_larvalign", lambda _: pytest.fail("It downloaded."))


def write(specimens, folder):
    for number, specimen in enumerate(specimens):
        dlbr.write_volume(specimen.volume, folder / f"{number}.ome.tif")
    return folder


def distance(points, moved):
    return np.linalg.norm(apply_affine(rigid_fit(moved, points), moved) - points, axis=1).mean()


def bent(rng, size, bend, scan=(400, 400, 400)):
    """A map that scales and bends, and then lies any way round, perhaps mirrored."""
    vectors = np.zeros((3, *NODES.shape), np.float32)
    vectors[2] = bend * np.cos((NODES.points()[..., 1] - NODES.centre[1]) / 15)
    linear = size * Rotation.random(random_state=rng).as_matrix() * rng.choice([-1, 1])
    specimen = dlbr.Grid(scan, (1, 1, 1), rng.uniform(-50, 50, 3))
    affine = make_affine(linear, specimen.centre - linear @ NODES.centre)
    return dlbr.Transform(affine, NODES, specimen, Field(vectors, NODES))


@given(st.integers(0, 10_000))
def test_the_mean_shape_has_the_mean_size_and_no_pose(seed):
    rng = np.random.default_rng(seed)
    shape = mean_shape([bent(rng, 1.0, 6.5), bent(rng, 1.3, -5)], TISSUE, NODES)
    wanted = NODES.centre + 1.15 * (TISSUE - NODES.centre)
    assert np.abs(shape.to_specimen(TISSUE) - wanted).max() < 0.01


def test_a_guess_beyond_the_scan_does_not_shape_the_mean():
    whole = dlbr.Transform(np.eye(4), NODES, NODES.cropped((-20, -20, -20), (50, 80, 50)))
    vectors = np.zeros((3, *NODES.shape), np.float32)
    vectors[2, :, 25:] = 30
    half = NODES.cropped((-20, -20, -20), (50, 35, 50))
    partial = dlbr.Transform(np.eye(4), NODES, half, Field(vectors, NODES))
    assert (
        np.abs(mean_shape([whole, partial], TISSUE, NODES).to_specimen(TISSUE) - TISSUE).max() < 1
    )


def test_the_robust_mean_averages_noise_and_outvotes_debris_and_tears():
    nan = np.nan
    voxels = {
        (0.50, 0.52, 0.46, 0.55, 0.47, 0.50): 0.5,
        (0, 0, 0, 0, 0, 2): 0,
        (1, 1, 1, 1, 1, 0): 1,
        (0.7, nan, nan, 0.7, nan, nan): 0.7,
        (0.7, nan, nan, nan, nan, nan): 0,
        (nan,) * 6: 0,
    }
    found = robust_mean(np.float16(list(voxels)).T)
    assert found == pytest.approx(list(voxels.values()), abs=0.045)


def test_it_resumes_carries_landmarks_and_regions_and_names_what_it_left_out(
    run, make, template, tmp_path, monkeypatch
):
    regions = dlbr.load_template("stand-in").regions
    dlbr.save_template(replace(template, regions=regions), tmp_path / "given")
    specimens = [make("good", seed, channels=2) for seed in (21, 22, 23)]
    raw = write(specimens, tmp_path / "raw")
    shutil.copy(raw / "0.ome.tif", raw / "copy.ome.tif")
    (raw / "broken.tif").write_bytes(b"II*\0")
    out, fitted, fit = raw / "mine", [], rounds.fit_member

    def fit_four(job, registrar):
        fitted.append(job)
        if len(fitted) == 5:
            raise dlbr.Cancelled
        return fit(job, registrar)

    monkeypatch.setattr(rounds, "fit_member", fit_four)
    with pytest.raises(dlbr.Cancelled):
        dlbr.build_template(
            [raw], out, dlbr.BuildOptions(rounds=2, template=str(tmp_path / "given"))
        )
    assert not (out / "template.nrrd").exists() and len(find_stacks([raw])) == 5

    call = "template", raw, "--out", out, "--rounds", 2, "--template", tmp_path / "given"
    status, said, err = run(*call)
    assert status == 1 and "mean of 3 stacks (neuropil)" in said
    assert "broken.tif" in err and "is a copy of" in err
    assert run(*call) == (status, said, err) and len(fitted) == 7
    assert run(*call, "--rounds", 3)[0] == 2
    with (out / "stacks.csv").open(encoding="utf-8") as file:
        assert [row["used"] for row in csv.DictReader(file)] == ["True"] * 3 + ["False"] * 2
    assert not list(out.glob(".dlbr-work*"))

    # The landmarks lie where the mean of the true maps puts them, the same way up as before.
    built, given, body = dlbr.load_template(out), template.landmarks, specimens[0].points
    wanted = np.mean(
        [
            apply_affine(
                rigid_fit(s.truth.to_specimen(body), body), s.truth.to_specimen(given.points)
            )
            for s in specimens
        ],
        axis=0,
    )
    assert built.landmarks.names == given.names
    assert distance(wanted, built.landmarks.points) < 2.5
    turn = rigid_fit(given.points, built.landmarks.points)[:3, :3]
    assert np.abs(turn - np.eye(3)).max() < 0.1
    assert (built.regions.at(built.landmarks.points) == regions.at(given.points)).mean() > 0.8


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, (), "two stacks or more"),
        (2, ("--channel", "GFP"), "no channel 'GFP'"),
        (2, ("--landmarks", "marks.csv"), "Name it with --template"),
        (2, ("--template", "nowhere"), "no template 'nowhere'"),
        (2, ("--rounds", 0), "--rounds"),
    ],
)
def test_a_wrong_call_writes_nothing(run, specimen, tmp_path, count, options, message):
    for number in range(count):
        dlbr.write_volume(specimen.volume.select(number), tmp_path / "raw" / f"{number}.tif")
    status, _, err = run("template", tmp_path / "raw", "--out", tmp_path / "out", *options)
    assert status == 2 and message in err and not (tmp_path / "out").exists()


def test_a_folder_with_other_files_is_refused(run, stack_file, tmp_path):
    (tmp_path / "landmarks.csv").write_text("mine")
    status, _, err = run("template", stack_file, "--out", tmp_path)
    assert status == 2 and "already holds other files" in err
    assert [path.name for path in tmp_path.iterdir()] == ["landmarks.csv"]


@pytest.mark.slow
def test_damaged_stacks_leave_the_shape_unbiased(make, template, tmp_path):
    damages = [None] * 4 + ["torn", "cut-off", "no-brain"]
    specimens = [make("medium", 30 + i, channels=2, damage=d) for i, d in enumerate(damages)]
    build = dlbr.build_template([write(specimens, tmp_path / "raw")], tmp_path / "out")
    assert [row.channel for row in build.stacks if row.used] == ["neuropil"] * 6
    assert not build.stacks[-1].used
    built, points = dlbr.load_template(tmp_path / "out"), specimens[0].points
    result = dlbr.register(built.volume, template)
    assert result.report.status == "ok" and built.landmarks.kind == "automatic"
    one = np.mean([distance(points, each.truth.to_specimen(points)) for each in specimens])
    assert distance(points, result.transform.to_specimen(points)) < 0.6 * one


@pytest.mark.slow
def test_small_reversed_brains_on_dask_get_the_landmarks(make, template, template_folder, tmp_path):
    distributed = pytest.importorskip("distributed")
    for seed in (41, 42, 43):
        volume = make("good", seed).volume
        small = dlbr.Grid(volume.grid.shape, np.divide(volume.grid.spacing, 3))
        dlbr.write_volume(dlbr.Volume(volume.data[:, ::-1], small), tmp_path / f"raw/{seed}.tif")
    options = dlbr.BuildOptions(rounds=2, reversed_slices=True, template=str(template_folder))
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        build = dlbr.build_template(
            [tmp_path / "raw"], tmp_path / "out", options, scheduler=address
        )
    assert all(row.used for row in build.stacks)
    points = 3 * dlbr.load_template(tmp_path / "out").landmarks.points
    assert np.linalg.det(rigid_fit(points, template.landmarks.points)) > 0
    assert distance(template.landmarks.points, points) < 10


@pytest.mark.slow
def test_stacks_that_are_nothing_alike_give_no_template(make, tmp_path):
    raw = write([make("poor", seed, damage="no-brain") for seed in (1, 2, 3)], tmp_path / "raw")
    with pytest.raises(dlbr.DlbrError, match="do not fit one another"):
        dlbr.build_template([raw], tmp_path / "out")
    # Only the hidden folder of unfinished work may hold images.
    assert not list((tmp_path / "out").glob("*.nrrd"))
