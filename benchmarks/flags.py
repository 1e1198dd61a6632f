"""How well scans of every kind are fitted, whether wrong results are flagged, and repairs."""

import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import TIERS, larvalign, print_table, run_parts
from scipy.ndimage import gaussian_filter1d

import napari_dlbr as dlbr
from napari_dlbr.core.grid import make_affine
from napari_dlbr.fitting.affine import polish_pose, turn
from napari_dlbr.fitting.divisions import divisions_at
from napari_dlbr.fitting.fit import Doubts, Fit
from napari_dlbr.stages.assess.flags import judge
from napari_dlbr.stages.assess.regions import Evidence, gather_evidence
from napari_dlbr.stages.prealign.pose import Search
from napari_dlbr.study.synthetic.specimens import Specimen

VOXEL = (2.8, 2.4, 2.4)
FOUND_UM, WRONG_UM = 3, 10
LEAST_POINTS = 20
PARTS = ("lobes", "lobe", "thorax", "cord")
SIZES = (0.3, 0.35, 0.45, 0.55, 0.7, 1.3, 1.5)


@dataclass(frozen=True)
class Case:
    """Errors are in the template's µm. `worst` is the mean of the worst division."""

    mean: float
    worst: float
    estimated: float
    status: str
    kinds: list[str]


def kinds_of_scan() -> Iterator[tuple[str, dict[str, object]]]:
    """The options of lifelike specimens. Their seeds and tiers go in turn."""
    yield from [("Whole", {})] * 18
    yield from [("Cut by the field of view", {"part": part}) for part in PARTS] * 5
    yield from [("Dissected", {"part": part, "dissected": True}) for part in PARTS] * 5
    yield from [("Discs and ring gland", {"attached": True})] * 12
    yield from [("Sizes 0.3 to 1.5", {"size": size}) for size in SIZES] * 2
    yield from [("Bent", {"damage": "bent"})] * 6
    yield from [("Membrane stain", {"stain": "membranes"})] * 3
    yield from [("Nuclear stain", {"stain": "nuclei"})] * 3


def spoilt(specimen: Specimen, seed: int) -> Iterator[tuple[str, Specimen]]:
    """The same animal, scanned badly."""
    volume, truth, grid = specimen.volume, specimen.truth, specimen.volume.grid
    step = grid.shape[0] // (4 + seed % 2)
    few = volume.data[:, step // 2 :: step]
    spacing = np.multiply(grid.spacing, (step, 1, 1))
    coarse = dlbr.Grid(few.shape[1:], spacing, grid.to_world((step // 2, 0, 0)))
    yield "Four or five slices", replace(specimen, volume=dlbr.Volume(few, coarse))
    blurred = gaussian_filter1d(volume.data, (12 + 4 * (seed % 4)) / grid.spacing[0], axis=1)
    yield "Blurred in z", replace(specimen, volume=dlbr.Volume(blurred, grid))
    if seed % 2:
        mirror = make_affine(np.diag([-1, 1, 1]), (2 * grid.centre[0], 0, 0))
        truth = replace(truth, affine=mirror @ truth.affine)
        backwards = dlbr.Volume(volume.data[:, ::-1], grid)
        yield "Slices reversed", replace(specimen, volume=backwards, truth=truth)


def wrong_pose(registrar: dlbr.Registrar, specimen: Specimen, fit: Fit, seed: int) -> Fit:
    """The default's deformation from the other face or end, with no word from the search."""
    linear, centre = turn(180 * (seed % 4 > 0), seed % 4 == 0), specimen.points.mean(axis=0)
    affine = fit.transform.affine @ make_affine(linear, centre - linear @ centre)
    affine = polish_pose(registrar.target, fit.reduced, affine)
    start = replace(fit, transform=replace(fit.transform, affine=affine), doubts=Doubts())
    return registrar.deform(specimen.volume, start)


def tally(args: Namespace, first_seed: int) -> None:
    """A result is wrong if some division's mean error is above 10 µm."""
    registrar = dlbr.Registrar(larvalign(args.data), dlbr.Settings(device=args.device))
    cases: dict[str, list[Case]] = defaultdict(list)

    def record(
        group: str,
        specimen: Specimen,
        fit: Fit,
        size: float = 1.0,
        evidence: Evidence | None = None,
    ) -> None:
        verdict = judge(evidence or gather_evidence(registrar.target, fit), specimen.volume, fit)
        errors = specimen.errors(fit.transform) / size
        numbers = divisions_at(registrar.template, specimen.points)
        counts = np.bincount(numbers)
        worst = (np.bincount(numbers, errors) / counts.clip(1))[counts >= LEAST_POINTS].max()
        kinds = [flag.kind for flag in verdict.flags]
        cases[group].append(
            Case(float(errors.mean()), float(worst), verdict.error_um, verdict.status, kinds)
        )
        with (args.cache / f"flags-{first_seed}.log").open("a", encoding="utf-8") as log:
            print(group, specimen.volume.name, cases[group][-1], file=log)

    for seed, (group, options) in enumerate(kinds_of_scan(), first_seed):
        size = options.get("size", 1.0)
        specimen = dlbr.make_specimen(
            registrar.target if args.device == "cpu" else registrar.template,
            TIERS[seed % 3],
            seed,
            lifelike=True,
            voxel_size=np.multiply(VOXEL, size),
            **options,
        )
        start = registrar.prealign(specimen.volume)
        record(group, specimen, registrar.deform(specimen.volume, start), size)
        # The default seldom errs on a sound scan, so wrong results have to be provoked.
        if size == 1:
            record("Any, with the affine alone", specimen, start)
        if size == 1 and seed % 5 < 2:
            astray = wrong_pose(registrar, specimen, start, seed)
            evidence = gather_evidence(registrar.target, astray)
            # As the paper's affine is checked. The second row shows what the rest would notice.
            doubts = Search(registrar.target).doubts_about(astray.reduced, astray.transform.affine)
            record(
                "Forced into a wrong pose", specimen, replace(astray, doubts=doubts), 1, evidence
            )
            record("The same, with no search to compare", specimen, astray, 1, evidence)
        for name, bad in spoilt(specimen, seed) if group == "Whole" else ():
            record(name, bad, registrar.fit(bad.volume))

    def flagged(chosen: list[Case]) -> str:
        return f"{sum(each.status != 'ok' for each in chosen)} of {len(chosen)}"

    print_table(
        [
            "Scans",
            "Mean error",
            "Within 3 µm",
            "Worst division",
            "Estimated",
            "Wrong, not ok",
            "Right, not ok",
        ],
        (
            [
                group,
                float(np.mean([each.mean for each in found])),
                f"{sum(each.mean < FOUND_UM for each in found)} of {len(found)}",
                float(np.median([each.worst for each in found])),
                float(np.median([each.estimated for each in found])),
                flagged([each for each in found if each.worst > WRONG_UM]),
                flagged([each for each in found if each.worst <= WRONG_UM]),
            ]
            for group, found in cases.items()
        ),
    )
    remarked = {
        name: sum("mirror" in each.kinds for each in found) for name, found in cases.items()
    }
    print("Remarks on a mirror image:", remarked, "\n")


def calibration(args: Namespace) -> None:
    """Seeds like those that the thresholds were set on."""
    tally(args, 5100)


def held_out(args: Namespace) -> None:
    tally(args, 3300)


def repair(args: Namespace) -> None:
    """Bent cords whose fit is made to forget the bend, and two pairs, each clicked 2 µm off."""
    template, rows = larvalign(args.data), []
    marks = template.landmarks
    cord = marks.points[np.array(marks.regions) == "abdomen"]
    points = cord[[cord[:, 1].argmin(), cord[:, 1].argmax()]]
    for seed in range(1200, 1206):
        rng, tier = np.random.default_rng(seed), TIERS[seed % 3]
        specimen = dlbr.make_specimen(template, tier, seed, voxel_size=VOXEL, damage="bent")
        end = specimen.points[:, 1] > points[0, 1]
        lobes = specimen.points[:, 1] < 200
        slips = rng.normal(size=(2, 3))
        partners = specimen.truth.to_specimen(points)
        partners += 2 * slips / np.linalg.norm(slips, axis=1, keepdims=True)
        before = dlbr.register(specimen.volume, template, dlbr.Settings(device=args.device))
        field = before.transform.field
        kept = np.clip((480 - field.grid.points()[..., 1]) / 130, 0, 1)
        astray = replace(before.transform, field=replace(field, vectors=field.vectors * kept))
        before = replace(before, transform=astray)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "result"
            dlbr.save_result(before, folder)
            after = dlbr.repair(
                folder, (points, partners), stack=specimen.volume, template=template
            )
        maps = before.transform, after.transform
        moved = np.subtract(*(each.to_specimen(specimen.points[lobes]) for each in maps))
        rows.append(
            [
                specimen.volume.name,
                *(specimen.errors(each)[end].mean() for each in maps),
                np.linalg.norm(moved, axis=1).mean(),
                after.report.status,
            ]
        )
    print_table(["µm", "Tip before", "Tip after", "Lobes moved", "Status"], rows)


if __name__ == "__main__":
    run_parts(__doc__, calibration, held_out, repair)
