"""Remake the shipped weights.

    python scripts/make_weights.py default --template LARVALIGN_256 --out OUT
    torchrun --nproc-per-node 2 scripts/make_weights.py dlbr --template LARVALIGN_256 --out OUT

`dlbr-further` goes on from the shipped DLBR in the same way. `dlbr-gpu` does so whole and on larger
crops, for some ten minutes on a GPU.
Run again, a command resumes. At the end it copies the weights into the package.
"""

import argparse
import shutil
from pathlib import Path

from examples import Sources, load_examples, make_files
from tqdm import tqdm

from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import PAPER_GRID
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.io.weights import shipped_weights
from napari_dlbr.study.training.folder import FIRST_SEED
from napari_dlbr.study.training.loop import train_network
from napari_dlbr.study.training.process_group import ProcessGroup, join_process_group

SUPERVISED = {"similarity": "none", "self_taught": False}
DLBR = {"grid": PAPER_GRID, "diffusion": 0.1, "validate_every": 1000, **SUPERVISED}
SKETCHED = {"crop": (32, 128, 128), "sketch_steps": 30_000, **DLBR}
RECIPES = {
    "default": Recipe(
        network="default",
        steps=9000,
        sketch_steps=8400,
        learning_rate=2e-3,
        validate_every=500,
        **SUPERVISED,
    ),
    "dlbr": Recipe(steps=30_000, learning_rate=6e-4, **SKETCHED),
    "dlbr-further": Recipe(
        start_from="shipped", steps=16_000, learning_rate=4e-4, seed=2, **SKETCHED
    ),
    "dlbr-gpu": Recipe(
        start_from="shipped", steps=11_000, learning_rate=4e-4, crop=(64, 256, 192), **DLBR
    ),
}
SOURCES = {
    "default": Sources(True, 165, 240, 3, lifelike=False),
    "dlbr": Sources(False, 66, 3, 2),
    "dlbr-further": Sources(False, 66, 3, 2),
    "dlbr-gpu": Sources(False, 72, 4, 2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=RECIPES)
    parser.add_argument("--template", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=Path("scratch/examples"))
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    with join_process_group(pick_device(args.device)) as group:
        remake(args.method, args, group)


def remake(method: str, args: argparse.Namespace, group: ProcessGroup):
    if group.is_main:
        make_files(SOURCES[method], args.template, args.cache)
    group.wait()
    files = make_files(SOURCES[method], args.template, args.cache)
    made = load_examples(files, args.template, RECIPES[method], group.device)
    # The default serves any template, so as many of the last shapes' specimens validate it too.
    held = SOURCES[method].from_template // 11
    end = len(made) - held * (method == "default")
    training, validation = made[held:end], made[:held] + made[end:]
    template = made[0].target.template
    data = {
        "template": template.name,
        "template_sha256": template.checksum,
        "any_template": True,
        "command": f"scripts/make_weights.py {method}",
        "specimens": {"training": len(training), "validation": len(validation)},
        "first_seed": FIRST_SEED + 1,
    }
    with tqdm(
        total=RECIPES[method].steps, desc="training", mininterval=5, disable=not group.is_main
    ) as bar:
        weights = train_network(
            training,
            validation,
            RECIPES[method],
            args.out,
            data,
            lambda stage, fraction: bar.update(round(fraction * bar.total) - bar.n),
            group,
        )
    if group.is_main:
        shutil.copyfile(weights, shipped_weights(RECIPES[method].network))


if __name__ == "__main__":
    main()
