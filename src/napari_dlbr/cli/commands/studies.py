"""Commands that make specimens, train networks and compare methods."""

import os
from argparse import Namespace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import AddCommand, add_flags, add_settings, options_from, with_flags

if TYPE_CHECKING:
    from napari_dlbr.study.benchmark.rows import Row

_DATA = "A folder of stacks, whose subfolders name the strata; a CSV of them; or synthetic."


def synth(args: Namespace) -> None:
    """Make specimens with known maps from a template."""
    options = options_from(args, api.SynthOptions)
    with Bar() as bar:
        made = api.synthesise(args.out, options, progress=bar)
    print(f"Wrote {len(made)} specimens to {args.out}")


def train(args: Namespace) -> None:
    """Train a network on a folder of stacks. Run again, it resumes."""
    recipe, options = options_from(args, api.Recipe), options_from(args, api.DataOptions)
    if args.plan:
        plan = api.plan_training(recipe, options.device)
        print(
            f"It needs about {plan.gigabytes:.1f} GB of the {plan.free_gigabytes:.1f} GB that are "
            f"free, and about {timedelta(seconds=round(plan.seconds))} (h:m:s) for {recipe.steps} "
            "steps, besides pre-aligning the stacks."
        )
        return
    with Bar() as bar:
        weights = api.train(args.data, args.out, recipe, options, progress=bar)
    if int(os.environ.get("RANK", 0)) == 0:  # of torchrun's processes, only the first has compared
        from napari_dlbr.study.training.comparison import load_verdict

        print(load_verdict(args.out))
    print(with_flags(f"Use it with: `method={recipe.network}` `weights={weights}`"))


def benchmark(args: Namespace) -> int:
    """Compare methods on a folder of stacks. Run again, it resumes."""
    study = options_from(args, api.Study)
    with Bar() as bar:
        rows = api.benchmark(args.data, args.out, study, scheduler=args.scheduler, progress=bar)
    return _tally(rows, args.out)


def ablate(args: Namespace) -> int:
    """Train a network again on other grids or settings, and compare. Run again, it resumes."""
    how = options_from(args, api.Recipe), options_from(args, api.Study)
    with Bar() as bar:
        rows = api.ablate(args.training, args.test, args.out, args.vary, *how, progress=bar)
    return _tally(rows, args.out)


def _tally(rows: "list[Row]", out: Path) -> int:
    failed = sum(row.failed for row in rows)
    lost = sum(row.prealigned is False for row in rows)
    astray = f", and {lost} started from a failed pre-alignment" * bool(lost)
    print(f"{len(rows)} cases, {failed} of them failed{astray}. See {out / 'report.html'}")
    return int(failed > 0)


def add_commands(command: AddCommand) -> None:
    add_flags(command(synth, out_dir="Gets a subfolder for each tier."), api.SynthOptions)

    sub = command(train, data=_DATA, out_dir="Gets model.safetensors.")
    add_settings(sub, api.Recipe, api.DataOptions)
    sub.add_argument("--plan", action="store_true", help="Only estimate the memory and the time.")

    sub = command(benchmark, data=_DATA, out_dir="Gets cases.csv and report.html.")
    add_settings(sub, api.Study)
    sub.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")

    test = "Other stacks, to compare the runs on."
    sub = command(ablate, training=_DATA, test=test, out_dir="Gets runs and report.html.")
    text = "grids, settings, or one change such as diffusion=0.1 or grid=32x128x64. Repeat it."
    sub.add_argument("--vary", required=True, action="append", metavar="WHAT", help=text)
    add_settings(sub, api.Recipe, api.Study, without={"weights"})
