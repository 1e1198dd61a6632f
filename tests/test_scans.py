"""Scans as labs take them: partial, small, with other tissue, with gaps; and their verdicts."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt, gaussian_filter1d

import napari_dlbr as dlbr
from napari_dlbr import Grid, Registrar, Settings, Volume
from napari_dlbr.backend.devices import CPU
from napari_dlbr.fitting.divisions import division_names, divisions_at, divisions_named
from napari_dlbr.fitting.normalise import normalise, shrink
from napari_dlbr.io.summary import Outcome, worst_first

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def registrar(template):
    return Registrar(template)


@pytest.fixture(scope="module")
def animal(make):
    return make("medium", 21, lifelike=True)


@pytest.fixture(scope="module")
def larvalign(shared_data):
    return Registrar(shared_data / "larvalign-256", Settings(output_voxel_size=(6, 6, 6)))


def kinds(result):
    return [flag.kind for flag in result.report.flags]


def with_data(volume, data, **grid):
    return Volume(data, replace(volume.grid, shape=data.shape, **grid))


def test_the_tiers_are_as_they_were_before_the_generator_grew():
    """Published figures rest on them. These values are those of version 0.1."""
    specimen = dlbr.make_specimen(dlbr.load_template("stand-in"), "poor", 3, voxel_size=(6, 6, 6))
    assert specimen.volume.grid.shape == (36, 68, 86)
    assert specimen.volume.data.mean() == pytest.approx(3.644, abs=0.02)
    assert specimen.truth.to_specimen(specimen.points[0]) == pytest.approx(
        [153.628, 235.558, 393.401], abs=0.01
    )


def test_synth_passes_its_options_on(template_folder, tmp_path):
    options = {"template": str(template_folder), "count": 1, "voxel_size": (6, 6, 6)}
    whole, part = (
        dlbr.read_stack(*dlbr.synthesise(tmp_path, dlbr.SynthOptions(**options, **more)))
        for more in ({}, {"part": "lobe", "lifelike": True, "stain": "nuclei"})
    )
    assert part.data.size < whole.data.size / 2 and part.channels == ("nuclei",)
    with pytest.raises(dlbr.UsageError, match="`part`"):
        dlbr.synthesise(tmp_path / "none", dlbr.SynthOptions(**options, dissected=True))


@given(st.integers(0, 99), st.sampled_from([1.0, 2.0, 3.0]))
def test_gaps_neither_darken_nor_brighten_their_bins(seed, spacing):
    rng, data = np.random.default_rng(seed), np.full((6, 12, 18), 700, np.float32)
    scanned = rng.random((12, 18)) > 0.3
    data[:, ~scanned], data[rng.random(data.shape) < 0.1] = 0, np.nan
    image = shrink(Volume(data, Grid(data.shape, (1, 1, 1)), imaged=scanned), spacing, CPU)
    assert torch.allclose(image.values[image.imaged > 0], torch.tensor(700.0))
    assert float(image.imaged.mean()) == pytest.approx((data > 0).mean())


def test_zeros_around_a_stripped_brain_are_its_background(template):
    assert normalise(shrink(template.volume, 2, CPU), 6, "stripped").imaged is None


@pytest.mark.parametrize(
    "how", ["zero", *(pytest.param(x, marks=slow) for x in ("nan", "gap", "mask"))]
)
def test_a_cleared_surround_changes_nothing(how, animal, registrar, template, tmp_path):
    raw = animal.volume
    empty = np.ones(raw.grid.shape[1:], bool)
    empty[*raw.grid.to_index(animal.truth.to_specimen(animal.points)).astype(int).T[1:]] = False
    kept = distance_transform_edt(empty) < 8
    stack = with_data(raw, raw.data[0] + np.float32(1000))
    wanted = registrar.register(stack)
    fill = {"zero": 0, "nan": np.nan, "gap": 0, "mask": 1500}[how]
    stack = with_data(raw, np.where(kept, stack.data[0], np.float32(fill)))
    if how == "mask":
        mask = np.broadcast_to(kept, raw.grid.shape).astype(np.uint8)
        dlbr.write_volume(Volume(mask, raw.grid), tmp_path / "mask.tif")
        registrar = Registrar(template, Settings(mask=tmp_path / "mask.tif"))
    result = registrar.register(replace(stack, imaged=kept) if how == "gap" else stack)
    assert animal.errors(result.transform).mean() < animal.errors(wanted.transform).mean() + 0.3
    assert result.report.status == "ok"
    assert result.report.metrics.ncc > wanted.report.metrics.ncc - 0.1


@slow
def test_the_gaps_of_a_mosaic_are_not_covered(shared_data, larvalign):
    result = larvalign.register(shared_data / "formats" / "mosaic-with-gaps.czi")
    assert result.report.status == "ok" and result.report.channel == 1
    assert result.registered.data[1][result.coverage.data[0] > 0].min() > 45


def test_a_scan_of_the_cord_is_ok_and_says_what_it_covers(make, registrar, tmp_path):
    specimen = make("medium", 3, lifelike=True, part="cord")
    dlbr.save_result(registrar.register(specimen.volume), tmp_path / "cord")
    result = dlbr.load_result(tmp_path / "cord")
    report = result.report
    assert specimen.errors(result.transform).mean() < 3
    assert report.status == "ok" and "covers" in report.message and "lobe" not in report.covers
    scores = {mark.name: mark.local_nmi for mark in report.landmarks}
    assert scores["left stalk tip"] is None and scores["left knot 3"] > 0.1
    assert 0 < np.nanmedian(result.error.data) <= report.error_um < 6


def test_what_was_dissected_away_is_not_covered(make, registrar, template):
    specimen = make("good", 5, part="cord", dissected=True, shape=(50, 260, 230))
    result = registrar.register(specimen.volume)
    assert specimen.errors(result.transform).mean() < 3 and result.report.status == "ok"
    index = template.volume.grid.to_index(template.landmarks.points).round().astype(int)
    covered = dict(zip(template.landmarks.names, result.coverage.data[0][*index.T], strict=True))
    assert covered["left knot 3"] and not covered["left stalk head"]


@slow
@pytest.mark.parametrize("dissected", [False, True])
@pytest.mark.parametrize("part", ["lobes", "lobe", "thorax", "cord"])
def test_every_part_is_found(larvalign, part, dissected):
    how = {"lifelike": True, "part": part, "dissected": dissected, "voxel_size": (3, 2.5, 2.5)}
    specimen = dlbr.make_specimen(larvalign.target, "medium", 40 + len(part), **how)
    result = larvalign.register(specimen.volume)
    assert specimen.errors(result.transform).mean() < 3 and result.report.status == "ok"


@pytest.mark.parametrize("seed", [3059, 3068])
def test_a_lump_on_the_tip_of_a_dim_cord_is_not_taken_for_it(larvalign, seed):
    how = {"lifelike": True, "attached": True, "voxel_size": (2.8, 2.4, 2.4)}
    specimen = dlbr.make_specimen(larvalign.target, "poor", seed, **how)
    assert specimen.errors(larvalign.fit(specimen.volume).transform).mean() < 2


def test_eye_discs_and_a_ring_gland_do_not_mislead(make, registrar):
    specimen = make("medium", 4, lifelike=True, attached=True)
    assert specimen.errors(registrar.fit(specimen.volume).transform).mean() < 3


def test_a_small_brain_is_fitted_and_both_causes_are_named(make, registrar):
    specimen = make("good", 6, size=0.33, voxel_size=(1.5, 1.2, 1.2))
    result = registrar.register(specimen.volume)
    assert specimen.errors(result.transform).mean() < 1 and kinds(result) == ["size"]
    assert "younger" in result.report.message and "`voxel_size`" in result.report.message


@slow
def test_a_voxel_size_that_no_animal_explains_is_refused(animal, registrar):
    spacing = np.multiply(animal.volume.grid.spacing, 2.8)
    with pytest.raises(dlbr.DlbrError, match="implausible voxel size"):
        registrar.fit(with_data(animal.volume, animal.volume.data[0], spacing=spacing))


def test_parts_are_named_in_plain_words(template):
    names = division_names(template)
    cord = {names[index] for index in divisions_named(template, "Cord")}
    assert "thorax" in cord and not any("lobe" in name for name in cord)
    assert len(divisions_named(template, "lobes, cord")) > len(cord)
    with pytest.raises(dlbr.UsageError, match="thorax"):
        Registrar(template, Settings(part="wing"))


@slow
def test_part_decides_where_the_search_looks(make, template):
    """A scan that holds the lobes, and beside them the cord the other way round."""
    lobes, cord = (
        make("good", 7, part=part, dissected=True, shape=(50, 120, 110), upright=True)
        for part in ("lobes", "cord")
    )
    data = np.concatenate([lobes.volume.data[0], cord.volume.data[0, :, ::-1, ::-1]], axis=2)
    stack = with_data(lobes.volume, data)
    for part, side in (("lobes", 0), ("cord", 1)):
        transform = Registrar(template, Settings(part=part)).fit(stack).transform
        chosen = np.isin(
            divisions_at(template, cord.points if side else lobes.points),
            divisions_named(template, part),
        )
        x = transform.to_specimen((cord if side else lobes).points[chosen])[:, 2]
        assert (x // (stack.grid.extent[2] / 2) == side).mean() > 0.95


@slow
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("two brains", "second-brain", "`mask`"),
        ("five slices", "depth", "too far apart"),
        ("blur", "depth", "blurred"),
        ("pages", "depth", "`axes=ZC2YX`"),
        ("reversed", "mirror", "`reversed_slices`"),
    ],
)
def test_one_cause_gives_one_flag(larvalign, fault, kind, words):
    raw = dlbr.make_specimen(larvalign.target, "medium", 50, voxel_size=(3, 2.5, 2.5)).volume
    data, step = raw.data[0], len(raw.data[0]) // 5
    stack = {
        "two brains": lambda: with_data(raw, np.concatenate([data, data], axis=2)),
        "five slices": lambda: with_data(
            raw, data[step // 2 :: step], spacing=(3 * step, 2.5, 2.5)
        ),
        "blur": lambda: with_data(raw, gaussian_filter1d(data, 6, axis=0)),
        "pages": lambda: with_data(
            raw, np.stack([data, data // 9], 1).reshape(-1, *data.shape[1:])
        ),
        "reversed": lambda: with_data(raw, data[::-1]),
    }[fault]()
    result = larvalign.register(stack)
    assert kinds(result) == [kind] and words in result.report.message
    assert not result.report.provenance.mirrored


def test_the_estimated_error_follows_the_true_one(make, registrar, template):
    specimen = make("medium", 8, damage="bent")
    right = registrar.register(specimen.volume).report
    wrong = Registrar(template, Settings(affine_only=True)).register(specimen.volume)
    assert specimen.errors(wrong.transform).mean() > 10 and wrong.report.status != "ok"
    assert right.status == "ok" and wrong.report.error_um > 2 * right.error_um


@slow
@pytest.mark.parametrize("seed", [5902, 24])
def test_debris_alone_is_no_partial_scan(larvalign, seed):
    how = {"damage": "no-brain", "voxel_size": (3, 2.5, 2.5)}
    result = larvalign.register(dlbr.make_specimen(larvalign.target, "poor", seed, **how).volume)
    assert result.report.status == "failed"


@slow
def test_a_nuclear_dye_is_followed_where_its_contrast_is_inverted(larvalign):
    how = {"lifelike": True, "stain": "nuclei", "voxel_size": (2.8, 2.4, 2.4)}
    specimen = dlbr.make_specimen(larvalign.target, "poor", 5702, **how)
    assert specimen.errors(larvalign.fit(specimen.volume).transform).mean() < 4.5


@slow
def test_the_papers_affine_fails_aloud_on_a_brain_on_its_other_face(make, template):
    raw = make("good", 1, upright=True).volume
    settings = Settings(method="identity", prealign="paper")
    result = Registrar(template, settings).register(with_data(raw, raw.data[0, ::-1, :, ::-1]))
    assert result.report.status == "failed" and kinds(result) == ["pose"], result.report.message
    assert "`prealign=pose`" in result.report.message


def test_results_of_one_status_are_ranked_by_their_error():
    rows = [
        Outcome("a", "ok", "", agreement=0.6, error_um=2),
        Outcome("b", "ok", "", agreement=0.9, error_um=5),
        Outcome("c", "review", "", agreement=0.9, error_um=1),
    ]
    assert [row.input for row in worst_first(rows)] == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("name", "voxel_size", "limits"),
    [
        ("CantonF41c-reduced", (2.24026, 2.32288, 2.32288), (2.2, 5.1)),
        ("tidied-mhl-62yxUAS-lacZ0-reduced", (1.79954, 1.80335, 1.79954), (7.0, 3.6)),
    ],
)
def test_real_flies_meet_their_landmarks_on_jrc2018(shared_data, name, voxel_size, limits):
    def points(file):
        with (shared_data / "adult-jrc2018" / file).open(encoding="utf-8") as table:
            return {row["name"]: [float(row[a]) for a in "zyx"] for row in csv.DictReader(table)}

    settings = Settings(voxel_size=voxel_size, output_voxel_size=(6, 6, 6))
    registrar = Registrar(shared_data / "adult-jrc2018" / "template.nrrd", settings)
    result = registrar.register(shared_data / "adult-fly" / f"{name}.tif")
    fixed, own = points("landmarks.csv"), points(f"{name}.landmarks.csv")
    misses = result.transform.to_template([*own.values()]) - [fixed[each] for each in own]
    assert (np.linalg.norm(misses, axis=1) <= np.add(limits, 0.3)).all()
    assert result.report.status == "ok"
