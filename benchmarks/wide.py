"""Every feature from Python, as a command and in a dock, at three sizes. Run it under `xvfb-run`.

A cell holds those three times in seconds. "Limit" is what a feature would take if its files
were only read and written, or for a network if all its arithmetic ran as fast as one convolution.
"""

import json
import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from common import (
    DLBR,
    TIERS,
    large_stack,
    larvalign,
    measured,
    native_stack,
    native_template,
    print_table,
    run_parts,
    seconds,
    small_stack,
)
from dock import dock_times
from torch.utils.flop_counter import FlopCounterMode

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import GRIDS, METHODS, NETWORK_NAMES
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.study.benchmark.report import save_report
from napari_dlbr.study.benchmark.rows import Row
from napari_dlbr.study.benchmark.scoring import grid_scorer
from napari_dlbr.study.training.estimate import trial_step

STEP_GRIDS = (32, 32, 32), (32, 64, 64), (64, 160, 128)


@dataclass(frozen=True)
class Size:
    stack: Path
    template: Path
    points: int
    averaged: int
    listed: int
    synthetic_voxel: tuple[float, ...]
    large: bool = False


@dataclass(frozen=True)
class Feature:
    """`call` and `command` each take the path to write to."""

    name: str
    reads: list[Path]
    suffix: str
    call: Callable[[Path], object]
    command: Callable[[Path], tuple[object, ...]]


def linked(result: Path, batch: Path, count: int) -> Path:
    for number in range(count):
        copy = shutil.copytree(result, batch / str(number), copy_function=os.link)
        report = json.loads((copy / "report.json").read_bytes())
        if number:  # or they count as one brain
            report["provenance"]["input"]["sha256"] = f"{number:064}"
        (copy / "report.json").unlink()
        (copy / "report.json").write_text(json.dumps(report))
    return batch


def features(size: Size, result: Path) -> Iterator[Feature]:
    """The first makes `result`, which the others use."""
    stack, home, on = size.stack, result.parent.parent, ("--template", size.template)
    settings = dlbr.Settings(template=str(size.template))
    yield Feature(
        "register",
        [stack],
        "",
        lambda out: dlbr.register_batch([stack], out, settings),
        lambda out: ("register", stack, "--out", result.parent, *on),
    )
    moved, transform = result / "registered.ome.tif", dlbr.load_transform(result)
    for name, image, how in (
        ("to template", stack, {"to": "template"}),
        ("cubic", stack, {"to": "template", "interpolation": "cubic"}),
        ("to specimen", moved, {"to": "specimen"}),
    ):
        flags = [f"--{option}={value}" for option, value in how.items()]
        yield Feature(
            f"apply, {name}",
            [image],
            ".ome.tif",
            partial(dlbr.apply_result, result, image, options=dlbr.ApplyOptions(**how)),
            lambda out, image=image, flags=flags: ("apply", result, image, out, *flags),
        )
    grid, table = transform.specimen_grid, home / "points.csv"
    points = grid.to_world(np.random.default_rng(0).random((size.points, 3)) * grid.shape - 0.5)
    np.savetxt(table, points[:, ::-1], "%.3f", ",", header="x,y,z", comments="")
    yield Feature(
        "points",
        [table],
        ".csv",
        partial(dlbr.map_points, result, table, to="template"),
        lambda out: ("points", result, table, out, "--to=template"),
    )
    for kind in ("itk", "ants", "h5"):
        yield Feature(
            f"export, {kind}",
            [],
            "" if kind == "ants" else ".h5",
            partial(dlbr.export_transform, result, format=kind),
            lambda out, kind=kind: ("export", result, out, f"--format={kind}"),
        )
    project = partial(dlbr.project, stack, depth=True)
    yield Feature(
        "project", [stack], ".png", project, lambda out: ("project", stack, out, "--depth")
    )
    cohort = linked(result, home / "cohort", size.averaged)
    yield Feature(
        "average",
        [cohort],
        "",
        partial(dlbr.average, [cohort]),
        lambda out: ("average", cohort, "--out", out),
    )
    yield Feature(
        "measure",
        [stack],
        ".csv",
        partial(dlbr.measure, [result]),
        lambda out: ("measure", result, "--out", out),
    )
    yield Feature(
        "rank",
        [cohort],
        ".csv",
        partial(dlbr.rank, result, [cohort], options=dlbr.RankOptions(channel="reporter")),
        lambda out: ("rank", result, cohort, "--out", out, "--channel=reporter"),
    )
    first, second = cohort / "0", cohort / "1"
    yield Feature(
        "overlap",
        [first, second],
        "",
        partial(dlbr.overlap, [first, second], options=dlbr.OverlapOptions(channel="reporter")),
        lambda out: ("overlap", first, second, "--out", out, "--channel=reporter"),
    )
    yield Feature(
        "regions",
        [],
        ".nrrd",
        lambda out: dlbr.export_regions(dlbr.load_template(size.template), out),
        lambda out: ("regions", out, *on),
    )
    listed = linked(result, home / "listed", size.listed)
    shutil.copy(result.parent / "summary.csv", listed)
    yield Feature(
        "review, with the summary",
        list(listed.glob("*/overlay.png")),
        "",
        lambda _: dlbr.review_result(listed / "0", "accepted"),
        lambda _: ("review", listed / "0", "--accept"),
    )
    marks, pairs = dlbr.load_template(size.template).landmarks.points[-2:], home / "pairs.csv"
    header = ",".join(f"{side}_{a}" for side in ("specimen", "template") for a in "zyx")
    both = np.hstack([transform.to_specimen(marks), marks])
    np.savetxt(pairs, both, "%.2f", ",", header=header, comments="")
    mend = ("repair", result, pairs)
    yield Feature("repair", [stack, moved], "", lambda _: dlbr.repair(*mend[1:]), lambda _: mend)
    synth = dlbr.SynthOptions(template=settings.template, count=1, voxel_size=size.synthetic_voxel)
    yield Feature(
        "synth",
        [],
        "",
        partial(dlbr.synthesise, options=synth),
        lambda out: ("synth", "--out", out, *on, "--count=1", "--voxel-size", *synth.voxel_size),
    )


def plain_traffic(paths: list[Path], scratch: Path) -> float:
    """Seconds to read all but the last of these, and to write as many bytes as the last holds."""
    *read, written = ([f for f in (path, *path.rglob("*")) if f.is_file()] for path in paths)
    blank = np.ones(sum(file.stat().st_size for file in written), np.uint8)
    taken = seconds(partial(blank.tofile, scratch))
    scratch.unlink()
    return taken + sum(seconds(partial(np.fromfile, f, np.uint8)) for files in read for f in files)


def time_size(size: Size, home: Path) -> dict[str, tuple[str, float, float]]:
    """For each feature: its cell, the limit, and the command's peak memory."""
    result, found = home / "batch" / size.stack.name.split(".")[0], {}
    for feature in features(size, result):
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            first, second = (Path(scratch) / f"{name}{feature.suffix}" for name in "ab")
            command, peak = measured(*DLBR, *feature.command(first))
            call = seconds(partial(feature.call, second))
            limit = 0 if size.large else plain_traffic([*feature.reads, second], home / "plain")
        found[feature.name] = call, command, limit, peak
    docked = dock_times(size.stack, size.template, home, size.points)
    return {
        name: (cell(call, command, docked.get(name)), limit, peak)
        for name, (call, command, limit, peak) in found.items()
    }


def cell(*times: float | None) -> str:
    return " / ".join("-" if taken is None else f"{taken:.1f}" for taken in times)


def _time_features(args: Namespace, size: Size) -> None:
    with tempfile.TemporaryDirectory(dir=args.cache) as home:
        found = time_size(size, Path(home).absolute())
    print_table(["Feature", "Seconds", "Limit", "GB"], ([n, *row] for n, row in found.items()))


def small(args: Namespace) -> None:
    template = args.data / "larvalign-256"
    _time_features(args, Size(small_stack(args), template, 1000, 2, 3, (3, 2, 2)))


def native(args: Namespace) -> None:
    files = native_stack(args), native_template(args)
    _time_features(args, Size(*files, 100_000, 2, 30, (2.2, 0.914, 0.914)))


def large(args: Namespace) -> None:
    files = large_stack(args), native_template(args)
    _time_features(args, Size(*files, 1_000_000, 20, 300, (2.2, 0.289, 0.289), large=True))


def report(args: Namespace) -> None:
    """A study's page, for 24 methods with made-up scores."""
    template, rng, rows = larvalign(args.data), np.random.default_rng(0), []
    scorer = grid_scorer(prepare_target(template, pick_device(args.device)), GRIDS["coarse"])
    scores = ("local_nmi", "global_nmi", "local_mse", "ncc", "error_um", "seconds", "peak_gb")
    for count in (3, 18, 180):
        cases = [
            Row(
                case=str(case),
                stratum=TIERS[case % 3],
                method=method,
                landmarks={name: rng.random(2) for name in template.landmarks.names},
                **{name: rng.random() for name in scores},
            )
            for case, method in product(range(count), METHODS)
        ]
        with tempfile.TemporaryDirectory(dir=args.cache) as out:
            rows.append(
                [count, seconds(partial(save_report, Path(out), cases, scorer, "dlbr", {}, ()))]
            )
    print_table(["Stacks", "Seconds"], rows)


def steps(args: Namespace) -> None:
    """A forward and backward pass of each network, on 0.03, 0.13 and 1.3 megavoxels."""
    device = pick_device(args.device)
    conv = torch.nn.Conv3d(48, 32, 3, padding=1).to(device, memory_format=torch.channels_last_3d)
    values = torch.rand(1, 48, 32, 64, 64, device=device)
    values = values.contiguous(memory_format=torch.channels_last_3d)
    rate = 2 * 27 * 32 * values.numel() / seconds(lambda: conv(values).sum().item(), 3)

    def row(network: str) -> list[object]:
        recipe = dlbr.Recipe(network=network)
        with FlopCounterMode(display=False) as counter:
            trial_step(recipe, STEP_GRIDS[1], device)()
        times = [seconds(trial_step(recipe, grid, device)) for grid in STEP_GRIDS]
        return [f"a step of {network}", *times, counter.get_total_flops() / rate]

    print_table(["Seconds", "Small", "Usual", "Large", "Limit"], map(row, NETWORK_NAMES))


if __name__ == "__main__":
    run_parts(__doc__, small, native, large, report, steps)
