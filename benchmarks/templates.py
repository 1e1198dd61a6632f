"""Templates built from raw stacks: their shape, their sharpness, and their cost beside ANTs'."""

import os
import resource
import shutil
import subprocess
import sys
from argparse import Namespace
from itertools import combinations
from pathlib import Path

import numpy as np
from common import DLBR, TIERS, larvalign, print_table, run_parts
from scipy.ndimage import binary_erosion, gaussian_filter

import napari_dlbr as dlbr
from napari_dlbr.core.grid import apply_affine
from napari_dlbr.fitting.groupwise import rigid_fit

SEEDS = (1200, 1300)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}
# The example in the script's own help, which would take an hour, made lighter: a correlation
# radius of 2 in place of 4, no steps at full resolution, and no bias correction.
ANTS = (
    "antsMultivariateTemplateConstruction2.sh -d 3 -i 3 -f 4x2x1 -s 2x1x0vox -q 30x20x0 -t SyN "
    "-m CC[2] -c 0 -r 1 -n 0 -o ants"
)


def cpu_seconds(command: list[object], folder: Path | None = None) -> float:
    """Run a program on one thread, and return the processor time of all its processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    arguments, environment = list(map(str, command)), os.environ | ONE_THREAD
    subprocess.run(arguments, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def build(stacks: list[Path], out: Path) -> tuple[dlbr.Template, float]:
    shutil.rmtree(out, ignore_errors=True)
    taken = cpu_seconds(
        [sys.executable, *DLBR, "template", *stacks, "--out", out, "--device", "cpu"]
    )
    return dlbr.load_template(out), taken


def shape_distances(points: np.ndarray, moved: np.ndarray) -> list[float]:
    """Return the mean distance that is left after the best rigid map, and after the best affine."""
    rigid = apply_affine(rigid_fit(moved, points), moved)
    design = np.column_stack([moved, np.ones(len(moved))])
    affine = design @ np.linalg.lstsq(design, points)[0]
    return [np.linalg.norm(fitted - points, axis=1).mean() for fitted in (rigid, affine)]


def synthetic(args: Namespace) -> None:
    """Eight specimens of all qualities, lying any way round, against the shape they came from."""
    truth, rows = larvalign(args.data), []
    for first in SEEDS:
        folder = args.cache / f"template-specimens-{first}"
        shutil.rmtree(folder, ignore_errors=True)
        paths, landed = [folder / f"{number}.ome.tif" for number in range(8)], []
        for number, path in enumerate(paths):
            made = dlbr.make_specimen(
                truth, TIERS[number % 3], first + number, voxel_size=(3, 2, 2)
            )
            dlbr.write_volume(made.volume, path)
            landed.append(made.truth.to_specimen(made.points))
        points = made.points
        template, taken = build(paths, folder / "template")
        found = dlbr.Registrar(truth).fit(template.volume).transform.to_specimen(points)
        ideal = np.mean([apply_affine(rigid_fit(each, points), each) for each in landed], axis=0)
        one = np.mean([shape_distances(points, each) for each in landed], axis=0)
        compared = one, shape_distances(points, ideal), shape_distances(points, found)
        for after, single, best, ours in zip(("rigid", "affine"), *compared, strict=True):
            rows.append(
                [f"From seed {first}, after {after}", single, best, ours, ours / single, taken]
            )
    header = ["µm from the true shape", "One specimen", "Their true mean", "Template", "Share"]
    print_table([*header, "CPU seconds"], rows)


def sharpness(image: dlbr.Volume, inside: np.ndarray) -> float:
    """Return the mean gradient inside the brain, in percent of its brightness per voxel."""
    values = image.data[0].astype(float)
    gradient = np.linalg.norm(np.gradient(values), axis=0)
    return 100 * gradient[inside].mean() / values[inside].mean()


def judge(image: dlbr.Volume, brains: list[Path]) -> list[object]:
    """Register the mice to an image, and return its sharpness and their labels' mean Dice."""
    registrar, labels = dlbr.Registrar(dlbr.make_template(image)), []
    how = dlbr.ApplyOptions(to="template", labels=True)
    for brain in brains:
        transform = registrar.fit(dlbr.read_stack(brain)).transform
        own = dlbr.read_stack(brain.with_name(brain.name.replace("image", "label")))
        labels.append(dlbr.warp_volume(transform, own, how).data[0].astype(int).ravel())
    dice = []
    for a, b in combinations(labels, 2):
        both, sizes = (
            np.bincount(a[a == b], minlength=41),
            np.bincount(np.append(a, b), minlength=41),
        )
        dice.append(np.mean(2 * both[sizes > 0][1:] / sizes[sizes > 0][1:]))
    brain = (np.mean(np.greater(labels, 0), axis=0) > 0.5).reshape(image.grid.shape)
    inside = binary_erosion(brain, iterations=3)
    # A blur of one voxel removes noise, which would otherwise pass for sharpness.
    smooth = dlbr.Volume(gaussian_filter(image.data[0].astype(float), 1), image.grid)
    return [sharpness(image, inside), sharpness(smooth, inside), f"{np.mean(dice):.3f}"]


def mice(args: Namespace) -> None:
    """Five real mouse brains, beside ANTs' template construction. ANTs' part is cached."""
    brains = sorted((args.data / "mouse-mri").glob("brain?_image.nii.gz"))
    folder = args.cache / "ants-template"
    if not (folder / "cpu-seconds.txt").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        names = [Path(shutil.copy(brain, folder)).name for brain in brains]
        (folder / "cpu-seconds.txt").write_text(str(cpu_seconds([*ANTS.split(), *names], folder)))
    theirs = sum(map(float, (folder / "cpu-seconds.txt").read_text().split()))
    sharpened = dlbr.read_stack(folder / "antstemplate0.nii.gz")
    warped = [dlbr.read_stack(path).data for path in folder.glob("antsinput*WarpedToTemplate*")]
    plain = dlbr.Volume(np.mean([each / each.mean() for each in warped], axis=0), sharpened.grid)
    ours, taken = build(brains, args.cache / "mouse-template")
    rows = [
        ["`dlbr template`", *judge(ours.volume, brains), taken],
        ["ANTs, the mean of its warped brains", *judge(plain, brains), theirs],
        ["ANTs, with its sharpening filter", *judge(sharpened, brains), theirs],
    ]
    print_table(["Template", "Sharpness", "After a blur", "Dice", "CPU seconds"], rows)
    print(f"ANTs takes {theirs / taken:.0f} times as long.\n")


if __name__ == "__main__":
    run_parts(__doc__, synthetic, mice)
