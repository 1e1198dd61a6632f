"""The pipelines, judged by their error against known maps."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass

import napari_dlbr as dlbr
from napari_dlbr import Grid, Settings, Volume
from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants
from napari_dlbr.core.shapes import paint_ellipsoid
from napari_dlbr.fitting.matching import Scale
from napari_dlbr.fitting.refine import SCHEDULE, Round, refine
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.io.weights import load_weights, save_weights, shipped_weights


def kinds(result):
    return {flag.kind for flag in result.report.flags}


def test_the_true_map_of_a_specimen_is_true(template):
    """Everything else is measured against it, so look for painted spots where it says they are."""
    grid, image = template.volume.grid, 0.2 * (template.volume.data[0] > 0)
    spots = template.landmarks.points[[0, 12, 29]]
    for spot in spots:
        paint_ellipsoid(image, grid, spot, (16, 16, 16), 1.0)
    spotted = dlbr.make_template(Volume(image, grid))
    specimen = dlbr.make_specimen(spotted, "good", 3, voxel_size=(2, 2, 2), damage="bent")
    scan, data = specimen.volume.grid, specimen.volume.data[0].astype(float)
    for expected in specimen.truth.to_specimen(spots):
        near = data * (np.linalg.norm(scan.points() - expected, axis=-1) < 28)
        found = scan.to_world(center_of_mass(near > 0.6 * near.max()))
        assert np.linalg.norm(found - expected) < 2.5


@pytest.mark.parametrize("seed", range(4))
def test_a_brain_is_found_however_it_lies(make, template, seed):
    specimen = make(("good", "poor")[seed % 2], seed)
    result = dlbr.register(specimen.volume, template)
    assert specimen.errors(result.transform).mean() < 3.5
    assert result.report.metrics.folded_share == 0
    assert np.linalg.det(result.transform.affine) > 0
    assert result.report.status == "ok"


def test_each_stage_improves_on_the_affine(specimen, template):
    def error(**settings):
        result = dlbr.register(specimen.volume.select(0), template, Settings(**settings))
        return specimen.errors(result.transform).mean()

    affine = error(affine_only=True)
    assert error(refine=False) < 0.8 * affine
    assert error(use_network=False) < 0.5 * affine


def test_every_channel_keeps_its_type_and_the_reference_is_found(specimen, template):
    raw = specimen.volume
    data = np.stack([raw.data[1], 0 * raw.data[0], raw.data[0]]).astype(np.uint16) * 200 + 3000
    result = dlbr.register(Volume(data, raw.grid, ("GFP", "blank", "N-cadherin")), template)
    assert result.report.channel == 3 and result.report.status == "ok"
    assert result.registered.channels == ("GFP", "blank", "N-cadherin")
    assert result.registered.data.dtype == np.uint16
    assert result.registered.grid == template.volume.grid
    assert (result.registered.data[1] == 3000 * result.coverage.data[0].astype(int)).all()
    moved, fixed = result.registered.data[2], template.volume.data[0]
    imaged = result.coverage.data[0] > 0
    assert np.corrcoef(moved[imaged], fixed[imaged])[0, 1] > 0.85


def test_two_alike_channels_are_a_close_call(specimen, template):
    twice = Volume(specimen.volume.data[[0, 0]], specimen.volume.grid)
    report = dlbr.register(twice, template).report
    assert "`channel`" in report.message and report.status == "review"


def test_the_refinement_leaves_no_fold_of_its_start(specimen, template):
    target = prepare_target(template, CPU)
    nodes, generator = target.grid(4), torch.Generator().manual_seed(0)
    start = Image(40 * torch.randn(3, *nodes.shape, generator=generator), nodes)
    reduced, affine = target.reduce(specimen.volume), specimen.truth.affine
    field = refine(target, reduced, affine, start, schedule=[Round(Scale(2), 1, 1.0)])
    assert cell_determinants(start)[0].min() < 0 < cell_determinants(field)[0].min()


def test_the_refinement_stops_when_it_has_settled_and_not_before():
    template = dlbr.load_template("stand-in")
    specimen = dlbr.make_specimen(template, "good", 0, voxel_size=(4.5, 3.5, 4.0), damage="bent")
    registrar = dlbr.Registrar(template)
    target, start = registrar.target, registrar.prealign(specimen.volume)
    affine = start.transform.affine

    def coarse_round(**limits):
        schedule, heard = [replace(SCHEDULE[0], **limits)], Mock()
        field = refine(target, start.reduced, affine, None, heard, schedule=schedule)
        transform = replace(specimen.truth, affine=affine, field=field.to_field())
        return specimen.errors(transform).mean(), heard.call_count

    error, steps = coarse_round()
    assert steps < SCHEDULE[0].steps / 2
    assert error < 1.1 * coarse_round(settled_nodes=0)[0]
    assert error < 0.8 * coarse_round(steps=3)[0]


def test_only_the_user_mirrors_a_brain(specimen, template):
    grid = specimen.volume.grid
    backwards = Volume(specimen.volume.data[0, ::-1], grid)
    unasked = dlbr.register(backwards, template)
    assert np.linalg.det(unasked.transform.affine) > 0 and not unasked.report.provenance.mirrored

    asked = dlbr.register(backwards, template, Settings(reversed_slices=True))
    expected = specimen.truth.to_specimen(specimen.points)
    expected[:, 0] = (grid.shape[0] - 1) * grid.spacing[0] - expected[:, 0]
    assert np.abs(asked.transform.to_specimen(specimen.points) - expected).mean() < 2
    assert asked.report.provenance.mirrored


def test_a_negative_z_step_is_honoured_and_recorded(specimen, template):
    grid = specimen.volume.grid
    last = grid.to_world((grid.shape[0] - 1, 0, 0))
    stored = Volume(
        specimen.volume.data[0, ::-1], Grid(grid.shape, grid.spacing, last, np.diag([-1, 1, 1]))
    )
    result = dlbr.register(stored, template)
    assert specimen.errors(result.transform).mean() < 3
    assert result.report.provenance.stored_mirrored and not result.report.provenance.mirrored


def test_the_same_input_gives_the_same_map(specimen, template):
    first, second = (dlbr.register(specimen.volume, template).transform for _ in range(2))
    assert (first.affine == second.affine).all()
    assert (first.field.vectors == second.field.vectors).all()


def test_two_registrars_in_two_threads_give_the_maps_that_they_give_alone(specimen, template):
    def fit(settings):
        return dlbr.Registrar(template, settings).fit(specimen.volume).transform.field.vectors

    both = Settings(), Settings(use_network=False)
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, both))
    assert all(map(np.array_equal, together, map(fit, both)))


def test_a_mask_picks_one_of_two_brains(make, specimen, template, tmp_path):
    data = specimen.volume.data[0]
    both = np.concatenate([data // 2, data[:, ::-1, ::-1]], axis=2)
    grid = replace(specimen.volume.grid, shape=both.shape)
    mask = np.concatenate([np.ones_like(data), np.zeros_like(data)], axis=2)
    dlbr.write_volume(Volume(mask, replace(grid, spacing=(1, 1, 1))), tmp_path / "mask.tif")
    result = dlbr.register(Volume(both, grid), template, Settings(mask=tmp_path / "mask.tif"))
    assert specimen.errors(result.transform).mean() < 3


def test_a_cut_off_tip_is_no_fault_and_drags_nothing(make, template):
    specimen = make("good", 2, damage="cut-off", upright=True)
    result = dlbr.register(specimen.volume, template)
    assert result.report.status == "ok" and result.report.covers.startswith("The scan covers")
    assert result.report.landmarks[-1].local_nmi is None
    imaged = specimen.volume.grid.contains(specimen.truth.to_specimen(specimen.points))
    assert specimen.errors(result.transform)[imaged].mean() < 2.5
    tip = template.volume.grid.to_index(template.landmarks.points[-1]).round().astype(int)
    assert result.coverage.data[0][tuple(tip)] == 0


@pytest.mark.parametrize(
    ("damage", "expected"),
    [("torn", {"missing", "fit"}), ("no-brain", {"no-brain"})],
)
def test_a_spoilt_specimen_is_not_called_ok(make, template, damage, expected):
    result = dlbr.register(make("medium", 5, damage=damage).volume, template)
    assert kinds(result) & expected and result.report.status != "ok"
    assert result.report.status == "failed" or damage != "no-brain"


def test_no_tensor_is_made_on_the_default_device(specimen, template):
    """Such a tensor would go unnoticed on a CPU, and break on a GPU."""
    registrar = dlbr.Registrar(template, Settings(interpolation="cubic"))
    with torch.device("meta"):
        result = registrar.register(specimen.volume)
    assert specimen.errors(result.transform).mean() < 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_gives_the_map_of_the_cpu(specimen, template):
    cpu = dlbr.Registrar(template, Settings(device="cpu")).fit(specimen.volume)
    gpu = dlbr.register(specimen.volume, template, Settings(device="cuda"))
    apart = gpu.transform.to_specimen(specimen.points) - cpu.transform.to_specimen(specimen.points)
    assert np.linalg.norm(apart, axis=1).mean() < 0.3
    assert gpu.report.provenance.device.startswith("cuda")


def test_progress_names_the_stages_and_can_cancel(specimen, template):
    stages = []

    def progress(stage, fraction):
        stages.append(stage)
        if stage == "assess":
            raise dlbr.Cancelled

    with pytest.raises(dlbr.Cancelled):
        dlbr.register(specimen.volume, template, progress=progress)
    assert list(dict.fromkeys(stages)) == [
        "read",
        "pose",
        "network",
        "refine",
        "resample",
        "assess",
    ]


@pytest.mark.parametrize("backwards", [False, True])
def test_the_papers_pipeline_on_a_small_grid(make, tmp_path, backwards):
    template = dlbr.load_template("stand-in")
    weights = load_weights(shipped_weights("dlbr"))
    small = weights.recipe.model_copy(update={"grid": (64, 256, 128)})
    save_weights(replace(weights, recipe=small), tmp_path / "small.safetensors")
    specimen = make("good", 1, upright=True)
    volume, expected = specimen.volume, specimen.truth.to_specimen(specimen.points)
    if backwards:
        volume = Volume(volume.data[:, ::-1], volume.grid)
        expected[:, 0] = (volume.grid.shape[0] - 1) * volume.grid.spacing[0] - expected[:, 0]
    settings = Settings(
        method="dlbr",
        weights=tmp_path / "small.safetensors",
        prealign="paper",
        reversed_slices=backwards,
    )
    transform = dlbr.register(volume, template, settings).transform
    assert np.linalg.norm(transform.to_specimen(specimen.points) - expected, axis=1).mean() < 10


def test_weights_for_another_method_are_refused(specimen, template):
    with pytest.raises(dlbr.UsageError, match="trained for `method=dlbr`"):
        dlbr.register(specimen.volume, template, Settings(weights=shipped_weights("dlbr")))


def test_the_real_fly_pair_meets_at_its_shared_landmark(shared_data):
    folder = shared_data / "adult-fly"
    size = (2.24026, 2.32288, 2.32288)
    template = dlbr.load_template(folder / "CantonF41c-reduced.tif", voxel_size=size)
    settings = Settings(voxel_size=(1.79954, 1.80335, 1.79954))
    result = dlbr.register(folder / "tidied-mhl-62yxUAS-lacZ0-reduced.tif", template, settings)
    miss = result.transform.to_specimen((100.81, 72.01, 360.05)) - (28.79, 55.90, 302.32)
    assert np.linalg.norm(miss) < 5
    assert result.report.status != "failed"


def test_real_mouse_labels_overlap(shared_data):
    folder = shared_data / "mouse-mri"
    result = dlbr.register(
        folder / "brain3_image.nii.gz", dlbr.load_template(folder / "brain1_image.nii.gz")
    )
    fixed, moving = (dlbr.read_stack(folder / f"brain{n}_label.nii.gz") for n in (1, 3))
    moved = dlbr.warp_volume(
        result.transform, moving, dlbr.ApplyOptions(to="template", labels=True)
    )
    pairs = [(fixed.data == label, moved.data == label) for label in np.unique(fixed.data)[1:]]
    assert np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]) > 0.877
    assert result.report.status == "ok"
