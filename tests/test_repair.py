import shutil
from dataclasses import replace

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr.core.grid import make_affine
from napari_dlbr.core.transform import Field
from napari_dlbr.fitting.affine import turn
from napari_dlbr.io.transforms import save_transform


def write_pairs(path, specimen, points):
    """As BigWarp saves them, with the specimen as the moving image."""
    rows = np.hstack([specimen.truth.to_specimen(points)[:, ::-1], points[:, ::-1]])
    path.write_text(
        "".join(
            f'"Pt-{i}","true",' + ",".join(f'"{v}"' for v in row) + "\n"
            for i, row in enumerate(rows)
        )
    )
    return path


def test_two_pairs_bring_back_a_tip_and_leave_the_lobes(
    run, result_folder, specimen, template, tmp_path
):
    sound = dlbr.load_transform(result_folder)
    grid, vectors = sound.field.grid, sound.field.vectors.copy()
    vectors[2] += 110 * np.clip((grid.points()[..., 1] - 330) / 190, 0, 1) ** 2
    astray = replace(sound, field=Field(vectors, grid))
    save_transform(astray, result_folder / "transform.safetensors")
    tip, lobes = specimen.points[:, 1] > 500, specimen.points[:, 1] < 200
    assert specimen.errors(astray)[tip].mean() > 90

    pairs = write_pairs(result_folder / "pairs.csv", specimen, template.landmarks.points[-2:])
    assert run("repair", result_folder, pairs)[0] == 0
    repaired = dlbr.load_result(result_folder)
    assert specimen.errors(repaired.transform)[tip].mean() < 5
    moved = repaired.transform.to_specimen(specimen.points) - sound.to_specimen(specimen.points)
    assert np.linalg.norm(moved[lobes], axis=1).mean() < 0.5
    assert len(repaired.report.provenance.edits) == 1 and pairs.exists()
    assert (dlbr.load_transform(result_folder / "earlier" / "1").field.vectors == vectors).all()


def test_three_pairs_put_a_wrong_pose_right(result_folder, specimen, template):
    sound = dlbr.load_transform(result_folder)
    centre, over = specimen.points.mean(axis=0), turn(170, True)
    wrong = replace(sound, affine=sound.affine @ make_affine(over, centre - over @ centre))
    save_transform(wrong, result_folder / "transform.safetensors")
    points = template.landmarks.points[[0, 1, -1]]
    repaired = dlbr.repair(result_folder, (points, specimen.truth.to_specimen(points)))
    assert specimen.errors(repaired.transform).mean() < 3
    assert np.linalg.det(repaired.transform.affine) > 0


def test_a_batch_run_again_keeps_a_repair(
    run, result_folder, stack_file, specimen, template, template_folder
):
    points = template.landmarks.points[-1:]
    dlbr.repair(result_folder, (points, specimen.truth.to_specimen(points)))
    out = run("register", stack_file, "--out", result_folder.parent, "--template", template_folder)[
        1
    ]
    assert "done before" in out and dlbr.load_report(result_folder).provenance.edits


def test_a_stack_that_is_gone_is_asked_for(
    run, stack_file, specimen, template, template_folder, tmp_path
):
    copy = shutil.copy(stack_file, tmp_path / "copy.tif")
    run("register", copy, "--out", tmp_path, "--template", template_folder, "--affine-only")
    copy.unlink()
    pairs = write_pairs(tmp_path / "pairs.csv", specimen, template.landmarks.points[-2:])
    status, _, err = run("repair", tmp_path / "copy", pairs)
    assert status == 1 and "--stack" in err
    assert (
        "has changed"
        in run("repair", tmp_path / "copy", pairs, "--stack", template_folder / "template.nrrd")[2]
    )
    assert run("repair", tmp_path / "copy", pairs, "--stack", stack_file)[0] == 0


def test_pairs_in_another_unit_are_refused(result_folder, template):
    points = template.landmarks.points[:2]
    with pytest.raises(dlbr.UsageError, match="micrometres"):
        dlbr.repair(result_folder, (points, 1000 * points))
    assert not (result_folder / "earlier").exists()
