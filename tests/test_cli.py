"""The commands, as a user types them."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile

import napari_dlbr as dlbr


def test_the_demo_prints_its_error_and_can_be_run_again(run, tmp_path):
    for _ in range(2):
        status, out, _ = run("demo", "--out", tmp_path)
        assert status == 0 and "not anatomy" in out
        assert float(out.split("known map: ")[1].split()[0]) < 1.5


def test_a_result_has_the_fixed_files_and_names(result_folder, template):
    report = json.loads((result_folder / "report.json").read_text())
    assert (report["format_version"], report["status"], report["flags"]) == (2, "ok", [])
    assert {"local_nmi", "global_nmi", "ncc", "folded_share"} <= set(report["metrics"])
    assert len(report["landmarks"]) == 30
    assert {"name", "local_nmi", "local_mse"} <= set(report["landmarks"][0])
    assert list(report["seconds"]) == ["read", "prealign", "deform", "resample", "assess", "write"]
    assert all(seconds > 0 for seconds in report["seconds"].values())
    assert all(len(report["provenance"][f"{x}_sha256"]) == 64 for x in ("template", "weights"))
    registered = dlbr.read_stack(result_folder / "registered.ome.tif")
    assert registered.channels == ("neuropil", "reporter")
    assert np.allclose(registered.grid.matrix, template.volume.grid.matrix)
    assert (result_folder / "overlay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("arguments", [["--help"], ["info", "{}", "--json"]])
def test_quick_commands_import_nothing_heavy(stack_file, arguments):
    code = (
        "import sys, contextlib; from napari_dlbr.cli import main\n"
        "with contextlib.suppress(SystemExit): main(sys.argv[1:])\n"
        "assert not {'torch', 'SimpleITK', 'qtpy', 'scipy'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, *(a.format(stack_file) for a in arguments)], check=True
    )


def test_info_answers_in_json(run, stack_file, specimen):
    (series,) = json.loads(run("info", stack_file, "--json")[1])["series"]
    assert series["shape_czyx"] == list(specimen.volume.data.shape)
    assert series["voxel_size_um_zyx"] == [4.5, 3.5, 4.0]
    assert (series["time_points"], series["dtype"]) == (1, "uint8")


def spoil(kind, volume, path):
    """Write a faulty stack, and return any options that are needed to meet the fault."""
    if kind == "no voxel size":
        tifffile.imwrite(path, volume.data[0])
    elif kind == "single plane":
        tifffile.imwrite(path, volume.data[0, 20])
    else:
        dlbr.write_volume(replace(volume, data=volume.data * (kind != "empty")), path)
    if kind == "truncated":
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return {
        "nanometres": ["--voxel-size", 4500, 3500, 4000],
        "millimetres": ["--voxel-size", 0.0045, 0.0035, 0.004],
        "twice too wide": ["--voxel-size", 4.5, 8.5, 9.7],
        "five times too large": ["--voxel-size", 22, 17, 20],
        "no such channel": ["--channel", 3],
    }.get(kind, [])


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("no voxel size", "--voxel-size"),
        ("nanometres", "implausible voxel size"),
        ("millimetres", "implausible voxel size"),
        ("twice too wide", "implausible voxel size"),
        ("five times too large", "implausible voxel size"),
        ("single plane", "single plane"),
        ("empty", "empty"),
        ("truncated", "damaged"),
        ("no such channel", "1 (neuropil), 2 (reporter)"),
    ],
)
def test_a_bad_stack_gets_one_message_and_no_result(
    run, specimen, template_folder, tmp_path, kind, words
):
    options = spoil(kind, specimen.volume, tmp_path / "bad.tif")
    out = tmp_path / "out"
    status, _, err = run(
        "register", tmp_path / "bad.tif", "--out", out, "--template", template_folder, *options
    )
    assert status == 1 and words in err and len(err.splitlines()) == 1
    assert not any(entry.is_dir() for entry in out.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--voxel-size", 1, 0, 1], "--voxel-size"),
        (["--device", "abacus"], "--device"),
        (["--device", "cuda:99"], "no device"),
        (["--weights", "nowhere"], "no weights"),
        (["--template", "nowhere"], "no template"),
        (["--prealign", "paper"], "--prealign does not apply to --method default"),
        (["--grid", 16, 16, 16], "--grid does not apply"),
        (["--method", "demons", "--no-refine"], "--refine does not apply to --method demons"),
        (["--method", "demons", "--preset", "fine", "--grid", 16, 16, 16], "Give one of them"),
        (["--method", "demons", "--weights", "any"], "--weights does not apply"),
        (["--affine-only", "--weights", "any"], "the network is off"),
    ],
)
def test_a_wrong_call_exits_with_two(run, stack_file, tmp_path, options, words):
    out = tmp_path / "out"
    status, _, err = run("register", stack_file, "--out", out, "--template", "stand-in", *options)
    assert status == 2 and words in err and not out.exists()


def test_points_go_there_and_back(run, result_folder, specimen, tmp_path):
    rows = "".join(f"{x},{y},{z}\n" for z, y, x in specimen.truth.to_specimen(specimen.points))
    (tmp_path / "in.csv").write_text("x,y,z\n" + rows)
    run("points", result_folder, tmp_path / "in.csv", tmp_path / "there.csv", "--to", "template")
    run("points", result_folder, tmp_path / "there.csv", tmp_path / "back.csv", "--to", "specimen")
    start, there, back = (
        np.loadtxt(tmp_path / f"{name}.csv", delimiter=",", skiprows=1, usecols=(2, 1, 0))
        for name in ("in", "there", "back")
    )
    assert np.linalg.norm(there - specimen.points, axis=1).mean() < 3
    assert np.abs(back - start).max() < 0.1


def test_apply_repeats_the_registration(run, result_folder, stack_file, tmp_path):
    assert (
        run("apply", result_folder, stack_file, tmp_path / "again.nrrd", "--to", "template")[0] == 0
    )
    again, first = map(
        dlbr.read_stack, (tmp_path / "again.nrrd", result_folder / "registered.ome.tif")
    )
    assert (again.data == first.data).all()
    status, _, err = run(
        "apply", result_folder, stack_file, tmp_path / "again.nrrd", "--to", "template"
    )
    assert status == 2 and "already exists" in err


def test_labels_go_there_and_back_with_no_new_ids(run, result_folder, template, tmp_path):
    tissue = template.volume.data[0] > 0
    labels = (tissue * (70_000 + 1000 * (np.indices(tissue.shape)[1] // 16))).astype(np.int32)
    tifffile.imwrite(tmp_path / "drawn.tif", labels)
    for source, target, to in (
        ("drawn.tif", "there.nii.gz", "specimen"),
        ("there.nii.gz", "back.ome.zarr", "template"),
    ):
        run("apply", result_folder, tmp_path / source, tmp_path / target, "--to", to, "--labels")
    back = dlbr.read_stack(tmp_path / "back.ome.zarr").data[0]
    assert back.dtype == np.int32 and set(np.unique(back)) == set(np.unique(labels))
    assert (back == labels)[tissue].mean() > 0.95


@pytest.mark.parametrize("kind", ["tif", "nrrd", "nii.gz", "ome.zarr"])
def test_other_formats_on_a_coarser_grid(run, stack_file, template_folder, tmp_path, kind):
    options = [
        "--output-format",
        kind,
        "--output-voxel-size",
        10,
        12,
        14,
        "--interpolation",
        "cubic",
    ]
    common = ["--template", template_folder, "--affine-only", "--channel", "Neuropil"]
    assert run("register", stack_file, "--out", tmp_path, *common, *options)[0] == 0
    result = dlbr.load_result(tmp_path / "brain")
    assert result.registered.grid.spacing == pytest.approx((10, 12, 14))
    assert result.registered.data.shape[1:] == result.coverage.grid.shape
    assert result.transform.field is None
