"""The study's networks: their speed, their rates, their training for an equal time, their scores.

The parts run in order, keep their results in `--cache`, and resume. Training takes some six
core-hours of a CPU. A GPU gets a finer grid and less time.
"""

import json
import sys
import tempfile
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, product
from math import ceil, inf
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import torch
from common import TIERS, larvalign, print_table, registrar_for, run_parts, seconds
from study import ABLATION, EQUAL_TIME, stored_rows

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import GRIDS, NETWORK_NAMES
from napari_dlbr.core.progress import silent
from napari_dlbr.fitting.common_grid import paper_fixed, paper_moving, paper_normalised
from napari_dlbr.io.weights import load_weights
from napari_dlbr.stages.deform.learned import predict_field
from napari_dlbr.stages.deform.pairwise import fit_pair
from napari_dlbr.study.benchmark.ablation import FEATURED, variations
from napari_dlbr.study.benchmark.rows import Row
from napari_dlbr.study.benchmark.scoring import GroundTruth, grid_scorer, score
from napari_dlbr.study.training.examples import fixed_image
from napari_dlbr.study.training.loop import MODEL_FILE, train_network

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from examples import Sources, load_examples, make_files

NETWORKS = [name for name in NETWORK_NAMES if name != "default"]
RATES, SWEEP_STEPS, SWEEP_SPECIMENS = (1e-3, 3e-3, 1e-2), 60, 3
SPECIMENS, FEW_SPECIMENS, HELD_OUT = 64, 16, 6
ABLATED = dlbr.Recipe(grid=(32, 128, 64), crop=(32, 128, 64), steps=800, sketch_steps=800)
"""By sketch steps, like the shipped weights. The crop gives a finer grid's step the same cost."""
UNSUPERVISED_CHANGES = ["similarity=lncc", "diffusion=0.1"]


@dataclass(frozen=True)
class Budget:
    grid: tuple[int, int, int]
    seconds_each: int
    workers: int
    """Each has one core. One process alone leaves a GPU idle between its launches."""


ON_CPU = Budget((32, 64, 32), 1800, 2)
ON_GPU = Budget(GRIDS["coarse"], 30, 8)

TEST_SPECIMENS = [(TIERS[n % 3], 2000 + n, False) for n in range(27)]
TEST_SPECIMENS += [(TIERS[n % 3], 2100 + n, True) for n in range(9)]
"""Tier, seed and whether it is lifelike, as `dlbr synth` makes them for the other methods."""
ABLATION_SPECIMENS = TEST_SPECIMENS[:9] + TEST_SPECIMENS[27:30]
"""Three of each kind. A pass on the finest grid takes half a minute."""


def budget_of(args: Namespace) -> Budget:
    return ON_CPU if pick_device(args.device).type == "cpu" else ON_GPU


def specimen_files(args: Namespace, count: int) -> tuple[Path, ...]:
    sources = Sources(for_default=False, from_template=count)
    return tuple(make_files(sources, args.data / "larvalign-256", args.cache / "examples"))


@cache
def loaded(files: tuple[Path, ...], data: Path, device: str) -> list:
    return load_examples(files, data / "larvalign-256", dlbr.Recipe(), pick_device(device))


def trained(
    args: Namespace,
    files: tuple[Path, ...],
    recipe: dlbr.Recipe,
    out: Path,
    held_out: int = HELD_OUT,
    **how: object,
) -> dict[str, float]:
    """Train, and return the scores of validation: on the training set, if none is held out."""
    examples = loaded(files, args.data, args.device)
    fixed, template = fixed_image(examples[0].target, recipe), examples[0].target.template
    examples = [replace(example, fixed=fixed) for example in examples]
    record = {"template": template.name, "template_sha256": template.checksum}
    recipe = recipe.model_copy(update={"validate_every": recipe.steps})
    validation, start = examples[:held_out] or examples, process_time()
    try:
        file = train_network(examples[held_out:], validation, recipe, out, record, **how)
    except dlbr.DlbrError:
        return {"validation_error_um": inf, "minutes": (process_time() - start) / 60}
    finally:
        torch.cuda.empty_cache()
    return load_weights(file).record["scores"] | {"minutes": (process_time() - start) / 60}


def in_parallel(args: Namespace, work: partial, *jobs: list) -> list:
    count = budget_of(args).workers
    with ProcessPoolExecutor(count, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        return list(pool.map(work, *jobs))


def stored(args: Namespace, name: str) -> dict:
    return json.loads((args.cache / f"{name}.json").read_text())


def timing(args: Namespace) -> None:
    """A step of training and a pass, with one core, and any GPU to themselves."""
    files, grid = specimen_files(args, FEW_SPECIMENS), budget_of(args).grid
    fixed = fixed_image(loaded(files, args.data, args.device)[0].target, dlbr.Recipe(grid=grid))

    def measure(network: str) -> tuple[float, float]:
        marks, recipe = [], dlbr.Recipe(network=network, grid=grid, steps=13)
        with tempfile.TemporaryDirectory() as out:
            trained(
                args, files, recipe, Path(out), progress=lambda *_: marks.append(perf_counter())
            )
            model = load_weights(Path(out, MODEL_FILE)).network
        # By quarters, because LapIRN trains in stages.
        step = np.median(np.diff(marks[:-1]).reshape(4, -1), axis=1).mean()
        return float(step), seconds(lambda: predict_field(model, fixed, fixed).to_field(), 3)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times = {network: measure(network) for network in NETWORKS}
    torch.set_num_threads(threads)
    (args.cache / "timing.json").write_text(json.dumps(times))
    print_table(["Milliseconds", "Step", "Pass"], ([n, *1e3 * np.array(times[n])] for n in times))


def equal_steps(args: Namespace, network: str) -> int:
    return round(budget_of(args).seconds_each / stored(args, "timing")[network][0])


def sweep(args: Namespace) -> None:
    """How well each network fits three specimens at each rate, in a few steps.

    So few steps teach no network anything that holds for other specimens. A longer run wants a
    lower rate, by about the cube root of its length (Bjorck et al. 2024).
    """
    jobs = list(product(NETWORKS, RATES))
    short = {"grid": budget_of(args).grid, "steps": SWEEP_STEPS, "augment": False}
    recipes = [dlbr.Recipe(network=network, learning_rate=rate, **short) for network, rate in jobs]
    folders = [args.cache / "sweep" / f"{network}-{rate}" for network, rate in jobs]
    work = partial(trained, args, specimen_files(args, SWEEP_SPECIMENS), held_out=0)
    scores = in_parallel(args, work, recipes, folders)
    errors = np.reshape([each["validation_error_um"] for each in scores], (len(NETWORKS), -1))
    best = {
        name: float(f"{RATES[row.argmin()] * np.cbrt(SWEEP_STEPS / equal_steps(args, name)):.1g}")
        for name, row in zip(NETWORKS, errors, strict=True)
    }
    (args.cache / "rates.json").write_text(json.dumps(best))
    header = [f"Error in µm, from {scores[0]['affine_error_um']:.2f}", *map(str, RATES)]
    print_table(header, ([network, *row] for network, row in zip(NETWORKS, errors, strict=True)))


def recipes(args: Namespace) -> dict[str, dlbr.Recipe]:
    """The nine for an equal time, and DLBR's ablations."""
    rates, budget = stored(args, "rates"), budget_of(args)
    found = {
        EQUAL_TIME if name == "dlbr" else name: dlbr.Recipe(
            network=name,
            grid=budget.grid,
            steps=equal_steps(args, name),
            learning_rate=rates[name],
        )
        for name in NETWORKS
    }
    changed = variations(ABLATED, ["seed=1", "settings", "grids", "supervision=0"])
    # The paper has no true maps. Without them, the similarity and the diffusion decide.
    for name, each in variations(changed["supervision=0.0"], UNSUPERVISED_CHANGES).items():
        if name != FEATURED:
            changed[f"supervision=0.0, {name}"] = each
    return found | {ABLATION + name: each for name, each in changed.items()}


def file_name(run: str) -> str:
    return "".join(c if c.isalnum() else "-" for c in run)


def trained_run(args: Namespace, name: str) -> dict[str, float]:
    """Train one run. If one of the nine ends before its time is spent, it gets more steps.

    A leg that is interrupted is not counted, so start such a run of the nine anew.
    """
    recipe, out = recipes(args)[name], args.cache / "runs" / file_name(name)
    least = budget_of(args).seconds_each / 60 if name in (*NETWORKS, EQUAL_TIME) else 0
    log, files = out / "scores.json", specimen_files(args, SPECIMENS)
    done = json.loads(log.read_text()) if log.exists() else {"minutes": 0}
    while not done["minutes"] or (done["minutes"] < least and done["validation_error_um"] < inf):
        steps = ceil(done["steps"] * least / done["minutes"]) if done["minutes"] else recipe.steps
        leg = trained(args, files, recipe.model_copy(update={"steps": steps}), out)
        done = leg | {"steps": steps, "minutes": done["minutes"] + leg["minutes"]}
        log.write_text(json.dumps(done))
    return done | {"rate": recipe.learning_rate}


def unscored(args: Namespace) -> list[str]:
    scored = {row.method for row in stored_rows(args)}
    return [name for name in recipes(args) if name not in scored]


def train(args: Namespace) -> None:
    names = unscored(args)
    specimen_files(args, SPECIMENS)  # once, and not in each worker
    runs = in_parallel(args, partial(trained_run, args), names)
    print_table(
        ["Run", "Rate", "Steps", "Minutes", "Validation error, µm"],
        (
            [name, f"{run['rate']:g}", run["steps"], run["minutes"], run["validation_error_um"]]
            for name, run in zip(names, runs, strict=True)
        ),
    )


def default(args: Namespace) -> None:
    """The default method's network, trained further on specimens of which many are lifelike."""
    template, device = args.data / "larvalign-256", pick_device(args.device)
    recipe = dlbr.Recipe(
        network="default", start_from="shipped", steps=2000, validate_every=500, similarity="none"
    )
    files = make_files(Sources(True, 132, 24, 3), template, args.cache / "examples")
    examples, out = load_examples(files, template, recipe, device), args.cache / "default"
    file = train_network(examples[12:], examples[:12], recipe, out, {"any_template": True})
    best = load_weights(file).record["scores"]
    print(f"{file}, from step {best['step']:.0f}, leaves {best['validation_error_um']:.2f} µm.\n")


def default_gain(args: Namespace) -> None:
    """The default method with those weights, with the shipped ones, and with no network."""
    template, further = larvalign(args.data), args.cache / "default" / MODEL_FILE
    ways = {
        "No network": {"use_network": False},
        "Shipped": {},
        "Trained further": {"weights": further},
        "Shipped, alone": {"refine": False},
        "Trained further, alone": {"weights": further, "refine": False},
    }
    registrars = [
        dlbr.Registrar(template, dlbr.Settings(device=args.device, **how)) for how in ways.values()
    ]

    def errors(seed: int, damage: str | None) -> list[float]:
        how = {"lifelike": True, "damage": damage, "voxel_size": (2.8, 2.4, 2.4)}
        specimen = dlbr.make_specimen(template, TIERS[seed % 3], seed, **how)
        start = registrars[0].prealign(specimen.volume)
        fits = (each.deform(specimen.volume, start) for each in registrars)
        return [specimen.errors(fit.transform).mean() for fit in fits]

    rows = (
        [damage or "whole", *np.mean([errors(seed, damage) for seed in range(2200, 2218)], axis=0)]
        for damage in (None, "bent")
    )
    print_table(["Lifelike specimens, µm", *ways], rows)


def scored_case(args: Namespace, runs: dict[str, Path], case: tuple[str, int, bool]) -> list[Row]:
    """What `dlbr benchmark` does with a stack, without a new process for each method."""
    (tier, seed, lifelike), template = case, larvalign(args.data)
    registrar = registrar_for(template, dlbr.Settings(device=args.device))
    specimen, target = dlbr.make_specimen(template, tier, seed, lifelike=lifelike), registrar.target
    stack, start = specimen.volume, registrar.prealign(specimen.volume).transform
    known = GroundTruth(paper_normalised(stack), specimen.truth, None)

    @cache
    def pair(shape: tuple[int, ...]) -> tuple[dlbr.Volume, dlbr.Volume]:
        fixed = target.cached(paper_fixed, shape)
        return paper_moving(stack, start.affine, fixed.grid, device=target.device), fixed

    maps = {}
    for name, file in runs.items():
        if name.startswith(ABLATION) and case not in ABLATION_SPECIMENS:
            continue
        weights = weights_in(file)
        images, how = pair(weights.recipe.shape), (weights, target.device, silent)
        maps[name] = start.corrected_by(fit_pair(weights.recipe.network, *images, *how))
    names = {"case": stack.name, "stratum": "lifelike" if lifelike else tier}
    scorer = target.cached(grid_scorer, GRIDS["coarse"])
    return [
        Row.model_validate(names | {"method": name} | score(known, transform, target, scorer))
        for name, transform in maps.items()
    ]


weights_in = cache(load_weights)


def scores(args: Namespace) -> None:
    """Each finished run that lacks them, on the study's specimens. `study.py` makes the tables."""
    (folder := args.cache / "rows").mkdir(exist_ok=True)
    runs = {
        name: file
        for name in unscored(args)
        if (file := args.cache / "runs" / file_name(name) / MODEL_FILE).exists()
    }
    cases = in_parallel(args, partial(scored_case, args, runs), TEST_SPECIMENS if runs else [])
    for name in runs:
        lines = (row.model_dump_json() + "\n" for row in chain(*cases) if row.method == name)
        (folder / f"{file_name(name)}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    run_parts(__doc__, timing, sweep, train, scores, default, default_gain)
