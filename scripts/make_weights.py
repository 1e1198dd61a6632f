"""Remake the shipped weights.

    python scripts/make_weights.py default --template LARVALIGN_256 --out scratch/default
    python scripts/make_weights.py dlbr --template LARVALIGN_256 --out scratch/dlbr

Run again, a command resumes. At the end it copies the weights into the package.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from procedural import procedural_template
from tqdm import tqdm

from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import PAPER_GRID
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.volume import Volume
from napari_dlbr.fitting.affine import AFFINE, AffineFitter, polish_pose
from napari_dlbr.fitting.common_grid import paper_normalised
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.io.templates import load_template
from napari_dlbr.io.weights import shipped_weights
from napari_dlbr.stages.deform.default import NETWORK_LEVEL
from napari_dlbr.study.synthetic.specimens import make_specimen
from napari_dlbr.study.synthetic.tiers import TIERS
from napari_dlbr.study.training.examples import Example, fixed_image
from napari_dlbr.study.training.folder import FIRST_SEED
from napari_dlbr.study.training.loop import train_network

DAMAGE = ("bent", None, "bent", "torn", "bent", None, "bent", "cut-off", None, "bent", None)

SUPERVISED = {"similarity": "none", "self_taught": False}
RECIPES = {
    "default": Recipe(
        network="default",
        steps=9000,
        sketch_steps=8400,
        learning_rate=2e-3,
        validate_every=500,
        **SUPERVISED,
    ),
    "dlbr": Recipe(
        steps=17_000,
        sketch_steps=16_000,
        learning_rate=1e-3,
        grid=PAPER_GRID,
        crop=(32, 128, 128),
        validate_every=1000,
        **SUPERVISED,
    ),
}
# Specimens from the template, procedural shapes, specimens from each shape, and voxel size.
SOURCES = {"default": (165, 240, 3, (4.0, 4.0, 4.0)), "dlbr": (66, 3, 2, None)}


def examples(method, template, device, number):
    """The specimens of the template itself for number 0, and otherwise those of one shape."""
    from_template, _, from_shape, voxel_size = SOURCES[method]
    source = procedural_template(FIRST_SEED + number) if number else template
    target = prepare_target(source, device)
    fixed = fixed_image(target, RECIPES[method])
    first = FIRST_SEED + 1 + (from_template + (number - 1) * from_shape if number else 0)
    for seed in range(first, first + (from_shape if number else from_template)):
        damage = DAMAGE[seed % len(DAMAGE)] if method == "default" else None
        tier = list(TIERS)[seed % 3]
        lifelike = method == "dlbr" and not number and seed % 2 == 0
        specimen = make_specimen(
            target,
            tier,
            seed,
            voxel_size=voxel_size,
            upright=True,
            damage=damage,
            lifelike=lifelike,
        )
        # A random shape can be too symmetric for a search, so the affine starts from the truth.
        reduced = target.reduce(specimen.volume)
        affine = specimen.truth.affine
        if method == "default":
            fitter = target.cached(AffineFitter, 4, 0.5)
            (affine,) = fitter.fit(target.moving(reduced, affine, 4), affine[None], 16, AFFINE)
        affine = polish_pose(target, reduced, affine)
        if method == "default":
            image = target.moving(reduced, affine, NETWORK_LEVEL)
            moving = Volume(image.values.cpu().numpy(), image.grid)
        else:
            moving = paper_normalised(specimen.volume)
            moving = Volume(moving.data.astype(np.float16), moving.grid)
        yield Example(moving, affine, fixed, target, specimen.truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=RECIPES)
    parser.add_argument("--template", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    template = load_template(args.template)
    device, numbers = pick_device(args.device), range(SOURCES[args.method][1] + 1)
    made = [
        example
        for number in tqdm(numbers, "templates")
        for example in examples(args.method, template, device, number)
    ]
    train(args.method, template, made, args.out)


def train(method, template, made, out):
    # The default serves any template, so as many of the last shapes' specimens validate it too.
    held = SOURCES[method][0] // 11
    end = len(made) - held * (method == "default")
    training, validation = made[held:end], made[:held] + made[end:]
    data = {
        "template": template.name,
        "template_sha256": template.checksum,
        "any_template": True,
        "command": f"python scripts/make_weights.py {method}",
        "specimens": {"training": len(training), "validation": len(validation)},
        "first_seed": FIRST_SEED + 1,
    }
    with tqdm(total=1.0, desc="training", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        weights = train_network(
            training,
            validation,
            RECIPES[method],
            out,
            data,
            lambda stage, fraction: bar.update(fraction - bar.n),
        )
    shutil.copyfile(weights, shipped_weights(method))


if __name__ == "__main__":
    main()
