"""A review or a repair belongs to the brain, and lasts until the person changes it."""

import csv
import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from pydantic import create_model

import napari_dlbr as dlbr
from napari_dlbr.io import results
from napari_dlbr.io.atomic import claimed, remove_partial, staged
from napari_dlbr.io.landmarks import write_landmarks

STORED = Path(__file__).parent / "stored"


class Lab:
    """The stored batch of format version 1: `kept` is repaired and accepted, `torn` rejected."""

    def __init__(self, folder):
        shutil.copytree(STORED / "batch-1", folder, dirs_exist_ok=True)
        self.raw, self.batch = folder / "raw", folder / "batch"
        self.kept, self.torn = self.batch / "kept", self.batch / "torn"
        self.template = shutil.copytree(STORED / "template-1", folder / "template")
        (edit,) = dlbr.load_report(self.kept).provenance.edits
        self.pairs = [np.array(x)[:, ::-1] for x in (edit.template_points, edit.specimen_points)]

    def rerun(self, model=dlbr.Settings, progress=lambda *_: None, **options):
        """Return the names of the results that were written again."""
        settings, ended = (
            model(**{"template": str(self.template), "affine_only": True} | options),
            [],
        )
        dlbr.register_batch(
            [self.raw],
            self.batch,
            settings,
            progress=progress,
            on_done=lambda d, *_: ended.append(d),
        )
        assert all(done.outcome.result for done in ended), ended
        return sorted(done.outcome.result for done in ended if not done.skipped)

    def repair(self, result, **options):
        stack, pairs = self.raw / f"{result.name}.nrrd", self.pairs
        return dlbr.repair(result, pairs, stack=stack, template=self.template, **options)

    def assert_decisions_stand(self):
        kept, torn = dlbr.load_report(self.kept), dlbr.load_report(self.torn)
        assert kept.review.decision == "accepted" and kept.usable
        assert len(kept.provenance.edits) == 1 and max(kept.provenance.edits[0].misses_um) < 10
        assert torn.review.reason == "torn lobe" and not torn.usable
        assert len(list(self.batch.glob("*/report.json"))) == 2


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def the_map(result):
    return (result / "transform.safetensors").read_bytes()


def test_a_released_batch_is_skipped_whole_whatever_an_upgrade_brings(lab):
    newer = create_model("Newer", __base__=dlbr.Settings, a_new_option=(int, 3))
    for options in ({}, {"model": newer}, {"channel": "1"}, {"voxel_size": (12, 14, 14)}):
        assert lab.rerun(**options) == []
    lab.assert_decisions_stand()
    with (lab.batch / "summary.csv").open(encoding="utf-8") as table:
        rows = {row["result"]: row for row in csv.DictReader(table)}
    assert [rows["torn"][name] for name in ("decision", "group", "slices")] == [
        "rejected",
        "raw",
        "forwards",
    ]


@pytest.mark.parametrize(
    "options",
    [{"output_format": "tif"}, {"interpolation": "cubic"}, {"output_voxel_size": (20,) * 3}, {}],
)
def test_output_options_and_a_lost_overlay_keep_the_map(lab, options):
    before = dlbr.load_transform(lab.kept), dlbr.load_report(lab.kept)
    for result in () if options else (lab.kept, lab.torn):
        (result / "overlay.png").unlink()
    assert lab.rerun(**options) == ["kept", "torn"]
    lab.assert_decisions_stand()
    after = dlbr.load_result(lab.kept)
    assert (after.transform.field.vectors == before[0].field.vectors).all()
    assert after.report.metrics == before[1].metrics and (lab.kept / "overlay.png").exists()
    assert lab.rerun(**options) == []
    assert dlbr.undo_repair(lab.kept).transform.field is None


def test_a_users_new_landmarks_are_scored_on_the_same_map(lab):
    marks, before = dlbr.load_template(lab.template).landmarks, dlbr.load_transform(lab.kept)
    write_landmarks(replace(marks, points=marks.points + 5), lab.raw.parent / "mine.csv")
    assert lab.rerun(landmarks=lab.raw.parent / "mine.csv") == ["kept", "torn"]
    lab.assert_decisions_stand()
    assert dlbr.load_report(lab.kept).landmarks[0].x == pytest.approx(
        marks.points[0, 2] + 5, abs=0.01
    )
    assert (dlbr.load_transform(lab.kept).field.vectors == before.field.vectors).all()


def test_a_new_fit_gets_the_stored_pairs_and_can_be_undone(lab):
    assert lab.rerun(affine_only=False, voxel_size=(13.2, 15.4, 15.4)) == ["kept", "torn"]
    lab.assert_decisions_stand()
    (edit,) = dlbr.load_report(lab.kept).provenance.edits
    assert np.array(edit.specimen_points)[:, ::-1] == pytest.approx(1.1 * lab.pairs[1])
    undone = dlbr.undo_repair(lab.kept)
    assert not undone.report.provenance.edits and undone.report.review.decision == "accepted"
    assert undone.transform.specimen_grid.spacing[0] == 13.2
    lab.rerun(affine_only=False)
    assert not dlbr.load_report(lab.kept).provenance.edits


def test_pairs_wait_while_the_slices_are_reversed(lab):
    lab.rerun(reversed_slices=True)
    report = dlbr.load_report(lab.kept)
    assert not report.provenance.edits and "They are kept" in report.message
    assert report.review.decision == "accepted" and not report.usable
    assert "accept it again" in (lab.batch / "summary.html").read_text(encoding="utf-8")
    lab.rerun()
    assert len(dlbr.load_report(lab.kept).provenance.edits) == 1


@pytest.mark.parametrize("names", [("a.nrrd", "wt/b.nrrd"), ("torn.nrrd", "kept.nrrd")])
def test_renamed_and_swapped_files_keep_their_results(lab, names):
    lab.rerun()
    contents = [(lab.raw / f"{name}.nrrd").read_bytes() for name in ("kept", "torn")]
    shutil.rmtree(lab.raw)
    for name, content in zip(names, contents, strict=True):
        (lab.raw / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.raw / name).write_bytes(content)
    assert lab.rerun() == []
    lab.assert_decisions_stand()
    source = dlbr.load_report(lab.torn).provenance.input
    assert (source.path, source.group) == (
        str(lab.raw / names[1]),
        (lab.raw / names[1]).parent.name,
    )


def test_a_copy_of_a_rejected_brain_is_rejected_and_a_new_scan_is_not(lab, tmp_path):
    lab.rerun()
    shutil.copy(lab.raw / "torn.nrrd", lab.raw / "copy.nrrd")
    assert lab.rerun() == ["copy"] and not dlbr.load_report(lab.batch / "copy").usable
    (lab.raw / "copy.nrrd").unlink()
    shutil.rmtree(lab.batch / "copy")

    stack, original = dlbr.read_stack(lab.raw / "torn.nrrd"), tmp_path / "torn.nrrd"
    (lab.raw / "torn.nrrd").rename(original)
    dlbr.write_volume(replace(stack, data=stack.data // 2), lab.raw / "torn.nrrd")
    assert lab.rerun() == ["torn"] and dlbr.load_report(lab.torn).review is None
    original.rename(lab.raw / "back.nrrd")
    assert lab.rerun() == ["back"] and not dlbr.load_report(lab.batch / "back").usable


def test_a_review_outlasts_an_undo_and_a_repair_that_is_under_way(lab):
    dlbr.review_result(lab.kept, "rejected", "wrong genotype")
    assert dlbr.undo_repair(lab.kept).report.review.reason == "wrong genotype"

    def review_meanwhile(stage, fraction):
        if stage == "write":
            dlbr.review_result(lab.kept, "rejected", "second thoughts")

    lab.repair(lab.kept, progress=review_meanwhile)
    assert dlbr.load_report(lab.kept).review.reason == "second thoughts"


@pytest.mark.parametrize("options", [{}, {"output_format": "nrrd"}])
def test_a_batch_that_starts_while_a_repair_writes_keeps_the_repair(lab, monkeypatch, options):
    writing, batch_has_looked, save = Event(), Event(), results.save_transform

    def slowly(transform, path):
        save(transform, path)
        if not writing.is_set():
            writing.set()
            assert batch_has_looked.wait(120)

    def progress(stage, fraction):
        if stage == "wait for a repair":
            batch_has_looked.set()

    monkeypatch.setattr(results, "save_transform", slowly)
    with ThreadPoolExecutor(1) as pool:
        repairing = pool.submit(lab.repair, lab.kept)
        assert writing.wait(120)
        try:
            lab.rerun(progress=progress, **options)
        finally:
            batch_has_looked.set()
        repairing.result()
    result = dlbr.load_result(lab.kept)
    assert len(result.report.provenance.edits) == 2 and result.report.review


def test_a_doubt_stays_until_it_is_settled(specimen, template, template_folder, tmp_path):
    twice = replace(specimen.volume, data=specimen.volume.data[[0, 0]])
    dlbr.write_volume(twice, tmp_path / "twice.ome.tif")

    def register(**options):
        settings = dlbr.Settings(template=str(template_folder), **options)
        dlbr.register_batch([tmp_path / "twice.ome.tif"], tmp_path / "batch", settings)
        return dlbr.load_report(folder)

    def repair(*numbers):
        points = template.landmarks.points[list(numbers)]
        return dlbr.repair(folder, (points, specimen.truth.to_specimen(points))).report

    folder = tmp_path / "batch" / "twice"
    report = register()
    (doubt,) = report.flags
    pose = doubt.model_copy(update={"kind": "pose", "message": "The pose is doubtful."})
    results.save_report(report.model_copy(update={"flags": [doubt, pose]}), folder)
    assert repair(-1).flags == [doubt, pose]
    report = repair(0, 1)
    assert report.flags == [doubt] and report.status == "review"
    before = the_map(folder)
    assert register(channel=report.channel).status == "ok" and the_map(folder) == before


def test_a_batch_says_when_its_slices_run_both_ways(lab, caplog):
    stack = dlbr.read_stack(lab.raw / "kept.nrrd")
    backwards = replace(stack.grid, direction=np.diag([-1, 1, 1]))
    dlbr.write_volume(dlbr.Volume(stack.data[:, ::-1], backwards), lab.raw / "other.nrrd")
    lab.rerun()
    assert "left and right swapped" in caplog.text
    page = (lab.batch / "summary.html").read_text(encoding="utf-8")
    assert "left and right swapped" in page and "run backwards, because" in page


@pytest.mark.skipif(sys.platform == "win32", reason="it mimics a POSIX share")
@pytest.mark.parametrize("code", ["ENOLCK", "ENOTSUP"])
def test_a_share_without_locks_or_hard_links_holds_results(lab, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)))

    killed = f"""
import errno, fcntl, os, pathlib
from napari_dlbr.io.atomic import claimed, staged
def refuse(*_): raise OSError(errno.ENOLCK, "")
fcntl.flock, batch = refuse, pathlib.Path({str(lab.batch)!r})
with claimed(batch), staged(batch / "half"): os._exit(0)
"""
    subprocess.run([sys.executable, "-c", killed], check=True)
    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(
        "os.link", lambda *_, **__: (_ for _ in ()).throw(OSError(errno.ENOTSUP, ""))
    )
    assert lab.rerun(output_format="ome.zarr") == ["kept", "torn"]
    lab.assert_decisions_stand()
    assert not list(lab.batch.glob(".dlbr-partial*"))
    with claimed(lab.batch), pytest.raises(dlbr.UsageError, match="Another run"):
        lab.rerun()


def test_a_run_clears_away_only_what_dead_runs_left(tmp_path):
    (tmp_path / ".dlbr-partial-dead").mkdir()
    with staged(tmp_path / "mine.txt") as partial:
        partial.write_text("whole")
        with claimed(tmp_path):
            pass
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["mine.txt"]
    assert not list(tmp_path.glob(".dlbr-partial*"))


def test_writing_and_clearing_up_side_by_side_lose_nothing(tmp_path):
    done = Event()

    def clear_up():
        while not done.is_set():
            remove_partial(tmp_path)

    with ThreadPoolExecutor(1) as pool:
        clearing = pool.submit(clear_up)
        try:
            for number in range(300):
                with staged(tmp_path / str(number)) as partial:
                    partial.write_text("whole")
        finally:
            done.set()
        clearing.result()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"] * 300
