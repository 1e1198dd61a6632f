import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from filelock import FileLock

import napari_dlbr as dlbr
from napari_dlbr.io import results, weights


@pytest.fixture
def batch(template_folder):
    """Run a quick batch, and return the rows of the stacks that it really fitted."""

    def call(inputs, out, scheduler=None, **options):
        settings = dlbr.Settings(template=str(template_folder), **{"affine_only": True} | options)
        ended = []
        dlbr.register_batch(
            inputs, out, settings, scheduler=scheduler, on_done=lambda d, *_: ended.append(d)
        )
        return [done.outcome for done in ended if not done.skipped]

    return call


@pytest.fixture
def raw(stack_file, tmp_path):
    def copies(*names):
        for name in names:
            (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(stack_file, tmp_path / "raw" / name)
        return tmp_path / "raw"

    return copies


def summary(out):
    with (out / "summary.csv").open(encoding="utf-8") as table:
        return list(csv.DictReader(table))


def test_bad_files_and_equal_names_stop_nothing(batch, raw, tmp_path):
    folder, out = raw("one/Gehirn ü.tif", "two/gehirn Ü.ome.tif", "a&amp;b.tif"), tmp_path / "out"
    (folder / "broken.czi").write_bytes(b"no image")
    batch([folder, tmp_path / "absent.tif"], out)
    rows = summary(out)
    assert [(row["status"], row["result"]) for row in rows[:2]] == [("failed", "")] * 2
    assert sorted(row["result"] for row in rows[2:]) == ["Gehirn ü", "a&amp;b", "gehirn Ü-2"]
    page = (out / "summary.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 3 and "a&amp;amp;b" in page
    assert page.index("broken.czi") < page.index("Gehirn ü")


def test_only_what_has_changed_is_done_again(batch, raw, specimen, tmp_path):
    folder, out = raw("a.tif", "b.tif"), tmp_path / "out"
    assert len(batch([folder], out)) == 2
    assert batch([folder], out) == batch([folder / "b.tif"], out, device="cpu") == []
    assert len(summary(out)) == 2

    # Neither the file's size nor its date gives the change away.
    before, content = (folder / "a.tif").stat(), bytearray((folder / "a.tif").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "a.tif").write_bytes(content)
    os.utime(folder / "a.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    (out / "a" / "my notes.txt").write_text("keep")
    assert [row.result for row in batch([folder], out)] == ["a"]
    assert len(batch([folder], out, interpolation="cubic")) == 2
    assert (out / "a" / "my notes.txt").read_text() == "keep"
    kept = [dlbr.load_result(path).report for path in sorted((out / "a" / "earlier").iterdir())]
    assert len({report.provenance.input.sha256 for report in kept}) == 2

    (out / "b" / "registered.ome.tif").unlink()
    assert [row.result for row in batch([folder], out, interpolation="cubic")] == ["b"]


def test_a_users_weights_count_as_a_change_and_an_upgrades_do_not(
    batch, raw, tmp_path, monkeypatch
):
    older = Path(__file__).parent / "stored" / "weights-1.safetensors"
    run = partial(batch, [raw("a.tif")], tmp_path / "out", affine_only=False, refine=False)
    with monkeypatch.context() as patch:
        patch.setattr(weights, "shipped_weights", lambda _: older)
        assert len(run()) == 1
    assert run() == []
    assert len(run(weights=weights.shipped_weights("default"))) == 1
    assert len(run(weights=older)) == len(run()) == 1


def test_moved_stacks_keep_their_results(batch, raw, tmp_path):
    batch([raw("a.tif")], tmp_path / "out")
    moved = (tmp_path / "raw").rename(tmp_path / "elsewhere")
    assert batch([moved], tmp_path / "out") == []
    assert [row["input"] for row in summary(tmp_path / "out")] == [str(moved / "a.tif")]


def test_every_series_and_time_point_gets_a_result(batch, specimen, tmp_path):
    data, out = specimen.volume.data[0], tmp_path / "out"
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", (4.5, 3.5, 4), strict=True)}
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif") as file:
        for values, axes in ((data, "ZYX"), (data[0], "YX"), (np.stack([data, data]), "TZYX")):
            file.write(values, metadata={"axes": axes} | sizes)
    names = [row.result for row in batch([tmp_path / "slide.ome.tif"], out)]
    assert names == ["slide-series-1", "slide-series-3-time-1", "slide-series-3-time-2"]
    assert batch([tmp_path / "slide.ome.tif"], out, series=3, time_point=2) == []


def test_a_users_files_are_never_replaced(batch, raw, tmp_path):
    folder, out = raw("a.tif"), tmp_path / "out"
    (out / "a").mkdir(parents=True)
    (out / "summary.csv").write_text("my own table")
    with pytest.raises(dlbr.UsageError, match="Rename it"):
        batch([folder], out)
    (out / "summary.csv").rename(out / "a" / "mine.csv")
    assert [row.result for row in batch([folder], out)] == ["a-2"]
    assert [path.read_text() for path in (out / "a").iterdir()] == ["my own table"]


def test_two_runs_do_not_share_a_folder(batch, stack_file, tmp_path):
    with FileLock(tmp_path / ".dlbr-lock"), pytest.raises(dlbr.UsageError, match="Another run"):
        batch([stack_file], tmp_path)


def test_a_full_disk_leaves_no_result(batch, stack_file, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "save_transform", full)
    (row,) = batch([stack_file], tmp_path)
    assert "No space left" in row.message and not any(p.is_dir() for p in tmp_path.iterdir())


@pytest.mark.parametrize("renames", range(3))
def test_dying_while_a_result_is_superseded_loses_neither(result_folder, monkeypatch, renames):
    result = dlbr.load_result(result_folder)
    (result_folder / "pairs.csv").write_text("mine")
    rename, done = Path.rename, []

    def dying(path, target):
        rename(path, target)
        done.append(path)
        if len(done) > renames:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", dying)
        dlbr.save_result(result, result_folder, supersede=True)
    results.recover_results(result_folder.parent)
    assert (result_folder / "pairs.csv").read_text() == "mine"
    reports = list(result_folder.parent.rglob("report.json"))
    assert len(reports) == (2 if renames else 1)
    assert all(dlbr.load_result(report.parent).report.status == "ok" for report in reports)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform == "win32", reason="the signals are POSIX's")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_an_interrupted_batch_resumes(batch, raw, template_folder, tmp_path, how):
    folder, out = raw("a.tif", "b.tif", "c.tif", "d.tif"), tmp_path / "out"
    command = ["register", folder, "--out", out, "--template", template_folder, "--affine-only"]
    process = subprocess.Popen(
        [sys.executable, "-m", "napari_dlbr", *command],
        stderr=subprocess.PIPE,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((out / "a").exists)
    process.send_signal(getattr(signal, how))
    assert b"Traceback" not in process.communicate()[1]
    finished = len(list(out.glob("[a-d]")))
    assert finished < 4
    assert len(batch([folder], out)) == 4 - finished
    assert len(summary(out)) == 4 and not list(out.glob(".dlbr-partial*"))


@pytest.mark.skipif(sys.platform == "win32", reason="the signals are POSIX's")
def test_a_cluster_survives_the_death_of_a_worker(batch, raw, tmp_path):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    folder, out = raw(*(f"{name}.tif" for name in "abcdef")), tmp_path / "out"
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        killing = ThreadPoolExecutor(1).submit(
            lambda: (wait_for(lambda: any(out.glob("[a-f]"))), os.kill(victim, signal.SIGKILL))
        )
        batch([folder], out, cluster.scheduler_address)
        killing.result()
        assert victim not in client.run(os.getpid).values()
    assert sorted(row["result"] for row in summary(out)) == list("abcdef")
    assert batch([folder], out) == []
