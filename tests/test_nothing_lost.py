"""Kills, full disks and second runs: no input changes, and nothing partial looks finished."""

import csv
import multiprocessing
import shutil
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr.backend.processes import kill_tree
from napari_dlbr.cli import main
from napari_dlbr.io.atomic import claimed
from napari_dlbr.io.weights import load_weights

KILLS = 20
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX's processes and limits")


def state_of(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def finished_work(out):
    """Open all that looks finished, and return what a run's outcome is compared by."""
    found = {}
    for file in sorted(out.rglob("*")):
        name = file.relative_to(out)
        if any(part.startswith(".") for part in name.parts):
            continue
        if file.name == "report.json":
            found[name] = dlbr.load_result(file.parent).registered.data.tobytes()
        elif file.name == "model.safetensors":
            values = load_weights(file).network.state_dict().values()
            found[name] = [each.numpy().tobytes() for each in values]
        elif file.suffix == ".csv":
            rows = list(csv.DictReader(file.read_text("utf-8").splitlines()))
            assert all(None not in (*row, *row.values()) for row in rows)
            found[name] = [(r.get("status"), r.get("local_nmi"), r.get("loss")) for r in rows]
    return found


@pytest.fixture
def command(request, data_set, template_folder, specimen, template, tmp_path):
    """A function that prepares a new folder, and gives the arguments of a run on it."""
    marks, pairs = template.landmarks.points[-2:], tmp_path / "pairs.csv"
    header = ",".join(f"{side}_{axis}" for side in ("specimen", "template") for axis in "zyx")
    both = np.hstack([specimen.truth.to_specimen(marks) + 3, marks])
    np.savetxt(pairs, both, "%.2f", ",", header=header, comments="")
    small = ("--grid", 16, 32, 16, "--prealign", "pose")
    calls = {
        "register": ("register", data_set / "good"),
        "batch": ("register", data_set, "--affine-only"),
        "train": ("train", data_set, *small, "--steps", 12, "--validate-every", 2),
        "benchmark": ("benchmark", data_set / "good", *small, "--methods", "identity,demons"),
    }

    def arguments(name, out):
        if name != "repair":
            return list(map(str, [*calls[name], "--out", out, "--template", template_folder]))
        shutil.copytree(request.getfixturevalue("_registered_once"), out)
        return ["repair", str(out / "brain"), str(pairs)]

    return arguments


@posix
@pytest.mark.slow
@pytest.mark.parametrize("name", ["register", "batch", "repair", "train", "benchmark"])
def test_twenty_kills_at_random_moments(
    name, command, data_set, template_folder, stack_file, tmp_path
):
    # Starting with the libraries loaded puts the kills into the work, and not into imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["napari_dlbr.study.benchmark.runner", "torch._dynamo"])
    inputs = partial(state_of, data_set, template_folder, stack_file.parent)

    def was_killed(arguments, after=None):
        process = context.Process(target=main, args=(arguments,))
        process.start()
        process.join(after)
        if process.is_alive():
            kill_tree(process.pid)
        process.join()
        return process.exitcode == -9

    def outcome(out):
        found = finished_work(out)
        if name != "repair":
            return found
        # A repair that is run again is a further repair, so only the first can be compared.
        results = [*sorted((out / "brain" / "earlier").iterdir()), out / "brain"][:2]
        return [found[(folder / "report.json").relative_to(out)] for folder in results]

    before, rng, kills = inputs(), np.random.default_rng(0), 0
    was_killed(["info", str(stack_file)])
    start = time.monotonic()
    was_killed(command(name, tmp_path / "whole"))
    duration, wanted = time.monotonic() - start, outcome(tmp_path / "whole")
    assert wanted
    while kills < KILLS:
        arguments = command(name, out := tmp_path / "killed")
        for _ in range(4):
            if not was_killed(arguments, rng.uniform(0, duration)):
                break
            kills += 1
            finished_work(out)
        else:
            was_killed(arguments)
        assert outcome(out) == wanted
        assert not [*out.glob(".dlbr-partial*"), *out.glob(".dlbr-superseded*")]
        shutil.rmtree(out)
    assert inputs() == before


@posix
@pytest.mark.parametrize(
    "name",
    [
        "register",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("repair", "train", "benchmark")),
    ],
)
def test_a_write_that_fails_gets_a_message_and_is_made_good(name, command, run, tmp_path):
    arguments = command(name, out := tmp_path / "out")
    before = finished_work(out)
    limited = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000));"
        "from napari_dlbr.cli import main; sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", limited, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert finished_work(out).items() >= before.items()
    assert run(*arguments)[0] == 0


@pytest.mark.parametrize("name", ["repair", "train", "benchmark"])
def test_a_second_run_is_turned_away(name, command, run, tmp_path):
    arguments = command(name, out := tmp_path / "out")
    before = finished_work(out)
    with claimed(out, "brain" if name == "repair" else None):
        status, _, err = run(*arguments)
    assert status == 2 and "Another run" in err and finished_work(out) == before


def test_a_result_works_after_it_is_moved(run, result_folder, stack_file, tmp_path):
    moved = result_folder.rename(tmp_path / "an other näme")
    assert run("apply", moved, stack_file, tmp_path / "a.nrrd", "--to", "template")[0] == 0
    again = dlbr.read_stack(tmp_path / "a.nrrd").data
    assert (again == dlbr.load_result(moved).registered.data).all()
