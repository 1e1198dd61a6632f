"""Error against known maps and real labels."""

import csv
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
from common import TIERS, fitted, larvalign, print_table, registrar_for, run_parts

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants
from napari_dlbr.fitting.affine import differ
from napari_dlbr.fitting.refine import SCHEDULE, refine
from napari_dlbr.study.benchmark.scoring import mean_dice

STAGES = {
    "Affine alone": {"affine_only": True},
    "With the network": {"refine": False},
    "With the refinement": {"use_network": False},
    "With both (the default)": {},
}
FOUND_UM = 5
FLY_NAMES = "CantonF41c-reduced", "tidied-mhl-62yxUAS-lacZ0-reduced"
FLY_VOXELS = (2.24026, 2.32288, 2.32288), (1.79954, 1.80335, 1.79954)
JRC_HEADER = "Miss in µm", "First point", "Second point", "Estimated", "Status"
FLY_LANDMARK = (100.81, 72.01, 360.05), (28.79, 55.90, 302.32)


def folds(transform: dlbr.Transform) -> int:
    """Cells of the field, in the tissue or not, with a corner that is turned inside out."""
    if transform.field is None:
        return 0
    return int((cell_determinants(Image.of_field(transform.field, CPU))[0] <= 0).sum())


def tiers(args: Namespace) -> None:
    """Six specimens for each tier, and six of medium quality with a cord bent by 130 to 220 µm."""
    template = larvalign(args.data)
    groups = {tier: (tier, None) for tier in TIERS} | {"bent": ("medium", "bent")}
    errors = np.zeros((len(STAGES), len(groups), 6))
    folded = np.zeros(len(STAGES), int)
    for group, (tier, damage) in enumerate(groups.values()):
        for case in range(6):
            specimen = dlbr.make_specimen(template, tier, 10 * group + case, damage=damage)
            for stage, options in enumerate(STAGES.values()):
                transform = fitted(specimen.volume, template, device=args.device, **options)
                errors[stage, group, case] = specimen.errors(transform).mean()
                folded[stage] += folds(transform)
    print_table(
        ["Mean error in µm (worst specimen)", *groups, "Folded cells"],
        (
            [name, *(f"{e.mean():.2f} ({e.max():.2f})" for e in errors[stage]), folded[stage]]
            for stage, name in enumerate(STAGES)
        ),
    )


def network(args: Namespace) -> None:
    """The default; its refinement alone; and that with no early stop, which takes longer.

    The network has seen Larvalign, and neither of the real brains that serve as templates here.
    """
    fly_file = args.data / "adult-fly" / "CantonF41c-reduced.tif"
    templates = {
        "Larvalign": larvalign(args.data),
        "Adult fly": dlbr.load_template(fly_file, voxel_size=FLY_VOXELS[0]),
        "Mouse": dlbr.load_template(args.data / "mouse-mri" / "brain1_image.nii.gz"),
    }
    longer = [replace(each, settled_nodes=0) for each in SCHEDULE]

    def trial(template: dlbr.Template, seed: int, damage: str | None) -> list[float]:
        both, alone = (
            registrar_for(template, dlbr.Settings(device=args.device, use_network=use))
            for use in (True, False)
        )
        target = both.target
        voxel = (0.7 * target.spacing, *[0.45 * target.spacing] * 2)
        specimen = dlbr.make_specimen(
            template, TIERS[seed % 3], seed, damage=damage, voxel_size=voxel
        )
        start = both.prealign(specimen.volume)
        affine = start.transform.affine
        found = []
        for work in (
            lambda: both.deform(specimen.volume, start).transform.field,
            lambda: alone.deform(specimen.volume, start).transform.field,
            lambda: refine(target, start.reduced, affine, schedule=longer).to_field(),
        ):
            begun, field = perf_counter(), work()
            taken, transform = perf_counter() - begun, replace(specimen.truth, affine=affine)
            found += [specimen.errors(replace(transform, field=field)).mean(), taken]
        return found

    def rows() -> Iterator[list[object]]:
        for (name, template), damage in product(templates.items(), (None, "bent")):
            trials = np.array([trial(template, seed, damage) for seed in range(300, 312)])
            errors, times = trials[:, ::2].mean(axis=0), trials[:, 1::2].mean(axis=0)
            cells = (f"{e:.3g} µm, {t:.2f} s" for e, t in zip(errors, times, strict=True))
            yield [name + ", bent" * bool(damage), *cells]

    print_table(["Mean of twelve", "With the network", "Without", "Without, every step"], rows())


def poses(args: Namespace) -> None:
    """Fifty specimens at random angles, faces and tilts, taking the tiers in turn."""
    template, found, errors = larvalign(args.data), 0, []
    for seed in range(100, 150):
        specimen = dlbr.make_specimen(template, TIERS[seed % 3], seed)
        transform = fitted(specimen.volume, template, device=args.device)
        errors.append(specimen.errors(transform).mean())
        found += not differ(transform.affine, specimen.truth.affine) and errors[-1] < FOUND_UM
    print(f"{found} of {len(errors)} found.", end=" ")
    print(f"Mean error {np.mean(errors):.2f} µm, worst {max(errors):.2f} µm.\n")


def paper(args: Namespace) -> None:
    """`--method dlbr`, on the first two specimens of each of those tiers."""
    template = larvalign(args.data)
    errors, folded = np.zeros((2, len(TIERS), 2)), np.zeros(2, int)
    for (column, tier), case in product(enumerate(TIERS), range(2)):
        specimen = dlbr.make_specimen(template, tier, 10 * column + case)
        theirs = fitted(specimen.volume, template, device=args.device, method="dlbr")
        for row, transform in enumerate((replace(theirs, field=None), theirs)):
            errors[row, column, case] = specimen.errors(transform).mean()
            folded[row] += folds(transform)
    names = ("The affine", "`--method dlbr`")
    print_table(
        ["Mean error in µm", *TIERS, "Folded cells"],
        ([name, *errors[row].mean(axis=1), folded[row]] for row, name in enumerate(names)),
    )


def fly(args: Namespace) -> None:
    """The one landmark that two real adult brains share."""
    folder, (fixed, moving) = args.data / "adult-fly", FLY_LANDMARK
    template = dlbr.load_template(folder / "CantonF41c-reduced.tif", voxel_size=FLY_VOXELS[0])
    rows = []
    for name, options in STAGES.items():
        settings = dlbr.Settings(voxel_size=FLY_VOXELS[1], device=args.device, **options)
        result = dlbr.register(folder / "tidied-mhl-62yxUAS-lacZ0-reduced.tif", template, settings)
        there = np.linalg.norm(result.transform.to_specimen(fixed) - moving)
        back = np.linalg.norm(result.transform.to_template(moving) - fixed)
        rows.append([name, there, back, result.report.status])
    print_table(["Miss in µm", "In the specimen", "In the template", "Status"], rows)


def _jrc_rows(args: Namespace, **options: object) -> Iterator[list[object]]:
    def points(file: str) -> dict[str, list[float]]:
        with (args.data / "adult-jrc2018" / file).open(encoding="utf-8") as table:
            return {row["name"]: [float(row[a]) for a in "zyx"] for row in csv.DictReader(table)}

    template, fixed = args.data / "adult-jrc2018" / "template.nrrd", points("landmarks.csv")
    for name, size in zip(FLY_NAMES, FLY_VOXELS, strict=True):
        settings = dlbr.Settings(voxel_size=size, device=args.device, **options)
        result = dlbr.Registrar(template, settings).register(
            args.data / "adult-fly" / f"{name}.tif"
        )
        own, report = points(f"{name}.landmarks.csv"), result.report
        misses = result.transform.to_template([*own.values()]) - [fixed[each] for each in own]
        case = f"{settings.method}, {name[:6]}"
        yield [case, *np.linalg.norm(misses, axis=1), report.error_um, report.status]


def jrc(args: Namespace) -> None:
    """Both real adult brains onto JRC2018, at the two points that were placed in each."""
    print_table(JRC_HEADER, _jrc_rows(args))


def jrc_peers(args: Namespace) -> None:
    """The same by the two best peers, from our affine, on a grid as fine as the flies' stacks."""
    methods = ("identity", "fireants", "ants-syn-tuned")
    rows = (row for name in methods for row in _jrc_rows(args, method=name, grid=(72, 128, 272)))
    print_table(JRC_HEADER, rows)


def fish(args: Namespace) -> None:
    """One real fish through two stains of one template, and those stains onto each other."""
    folder, settings = args.data / "zebrafish", dlbr.Settings(device=args.device)
    nuclei, activity = (
        dlbr.Registrar(folder / f"template_{stain}.nrrd", settings) for stain in ("H2B-RFP", "tERK")
    )
    stack = dlbr.read_stack(folder / "2016-10-18fish1_pre.nrrd")
    tissue = stack.grid.to_world(np.argwhere(stack.data[0] > np.quantile(stack.data, 0.75))[::40])
    results = [registrar.register(stack) for registrar in (nuclei, activity)]
    gaps = np.subtract(*(result.transform.to_template(tissue) for result in results))
    print(f"The fish's two maps lie {np.linalg.norm(gaps, axis=1).mean():.1f} µm apart.")
    for result in results:
        depth, report = stack.grid.stretch(result.transform.affine)[0], result.report
        print(
            f"Depth scaled {depth:.2f}, estimated error {report.error_um:.1f} µm, {report.status}."
        )
    fits = {"default": {}, "affine alone": {"affine_only": True}}
    fits["ants-syn"] = {"method": "ants-syn", "grid": nuclei.template.volume.grid.shape}
    specimens = [
        dlbr.make_specimen(activity.template, "good", seed, voxel_size=(5, 5, 5))
        for seed in range(400, 403)
    ]
    rows = (
        [name, *(s.errors(fitted(s.volume, nuclei.template, **how)).mean() for s in specimens)]
        for name, how in fits.items()
    )
    print_table(["One stain, warped, onto the other: µm", "First", "Second", "Third"], rows)


def mouse(args: Namespace) -> None:
    """Mean Dice over 37 labels, brains 2 to 5 onto brain 1."""
    from peers import default_syn_labels

    folder = args.data / "mouse-mri"
    first = folder / "brain1_image.nii.gz"
    template = dlbr.load_template(first)
    dice = partial(mean_dice, wanted=dlbr.read_stack(folder / "brain1_label.nii.gz").data[0])
    scores = {name: [] for name in ("ANTs SyN, defaults", *STAGES)}
    statuses = []
    for number in range(2, 6):
        image, labels = (folder / f"brain{number}_{kind}.nii.gz" for kind in ("image", "label"))
        scores["ANTs SyN, defaults"].append(dice(default_syn_labels(first, image, labels)))
        for name, options in STAGES.items():
            result = dlbr.register(image, template, dlbr.Settings(device=args.device, **options))
            how = dlbr.ApplyOptions(to="template", labels=True)
            moved = dlbr.warp_volume(result.transform, dlbr.read_stack(labels), how)
            scores[name].append(dice(moved.data[0]))
        statuses.append(result.report.status)
    rows = [[name, *(f"{x:.3f}" for x in (*row, np.mean(row)))] for name, row in scores.items()]
    print_table(["Dice", "2", "3", "4", "5", "Mean"], [*rows, ["Status", *statuses, ""]])


if __name__ == "__main__":
    run_parts(__doc__, tiers, network, poses, paper, fly, jrc, jrc_peers, fish, mouse)
