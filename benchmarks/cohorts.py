"""Comparisons of synthetic cohorts: what is found, what is found falsely, and how fast.

doubled  Two cohorts of six against six from raw stacks, through `dlbr register` and `dlbr compare`.
null     200 cohorts of six against six, drawn from 18 registered brains with no difference.
power    How often a change is found, on drawn numbers for 300 regions, with no images.
reading  `measure` beside the mere reading of its raw stacks.
scale    `compare` on 30 and 300 brains of native size.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
from common import DLBR, larvalign, measured, native_stack, native_template, print_table, run_parts
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.stats import gmean

import napari_dlbr as dlbr
from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.cohort import select_cohort
from napari_dlbr.analysis.contrasts import Tester
from napari_dlbr.analysis.readings import Reader
from napari_dlbr.analysis.sources import Scans
from napari_dlbr.analysis.statistics import ALPHA, Permutations
from napari_dlbr.analysis.voxel_store import VoxelStore
from napari_dlbr.analysis.zones import prepare_zones
from napari_dlbr.core.progress import silent
from napari_dlbr.core.shapes import smooth_noise
from napari_dlbr.workflows.inputs import hash_stack

VOXEL = (2.2, 1.5, 1.5)
# Each has a reporter channel of its own in the same brains, so one registration serves them all.
DOUBLED = ("AL L", "CX R", "T2Leg L", "A3cm R")
COHORTS = {
    "first": {"control": range(100, 106), "mutant": range(106, 112)},
    "second": {"control": range(200, 206), "mutant": range(206, 212)},
    "spare": {"control": range(300, 306)},
}


def specimen(template: dlbr.Template, seed: int, doubled: bool) -> tuple[dlbr.Volume, dict]:
    """A specimen of the tiers good and medium in turn, lying any way round, with reporters.

    Each region has a level of its own, between 15 and 45 grey values. From brain to brain, the
    gain varies by 5%, each region by 5%, and the staining by 5% over 40 µm. The reporter is
    blurred, counted in photons, and given an offset. It does not fade with depth.
    The second value holds each reporter's true mean in its region, before the blur.
    """
    made = dlbr.make_specimen(template, ("good", "medium")[seed % 2], seed, voxel_size=VOXEL)
    regions, grid = template.regions, made.volume.grid
    how = dlbr.ApplyOptions(to="specimen", labels=True)
    labels = dlbr.warp_volume(made.truth, regions.labels, how).data[0]
    usual = np.random.default_rng(0).uniform(15, 45, max(r.number for r in regions.table) + 1)
    usual[0] = 0
    rng, channels = np.random.default_rng([seed, 1]), [made.volume.data[0]]
    truth = {}
    for name in DOUBLED:
        levels = usual * rng.lognormal(0, 0.05) * rng.lognormal(0, 0.05, len(usual))
        levels[regions.find(name).number] *= 2 if doubled else 1
        scene = levels.astype(np.float32)[labels] * np.exp(0.05 * smooth_noise(rng, grid, 40))
        truth[name] = float(scene[labels == regions.find(name).number].mean())
        photons = gaussian_filter(scene, np.divide((1.5, 0.6, 0.6), VOXEL))
        lit = photons > 0.01
        counts = np.full(grid.shape, rng.integers(3, 12), np.uint8)
        counts[lit] = (counts[lit] + 2 * rng.poisson(photons[lit] / 2)).clip(0, 255)
        channels.append(counts)
    return dlbr.Volume(np.array(channels), grid, ("nc82", *(f"GFP {n}" for n in DOUBLED))), truth


def registered(args: argparse.Namespace, name: str) -> Path:
    """The batch of a cohort, from raw stacks through the command. Only `mutant` is doubled."""
    raw, batch = args.cache / f"{name}-raw", args.cache / f"{name}-batch"
    for group, numbers in COHORTS[name].items():
        for seed in numbers:
            if not (path := raw / group / f"brain-{seed}.ome.tif").exists():
                volume, truth = specimen(larvalign(args.data), seed, group == "mutant")
                (args.cache / f"truth-{seed}.json").write_text(json.dumps(truth))
                dlbr.write_volume(volume, path)
    template = args.data / "larvalign-256"
    run("register", raw, "--out", batch, "--template", template, "--channel", "nc82")
    return batch


def true_ratio(args: argparse.Namespace, cohort: str, name: str) -> float:
    """The ratio in these twelve brains, which by chance is not quite 2."""
    control, mutant = (
        gmean([json.loads((args.cache / f"truth-{seed}.json").read_text())[name] for seed in seeds])
        for seeds in COHORTS[cohort].values()
    )
    return float(mutant / control)


def run(*arguments: object) -> None:
    subprocess.run([sys.executable, *DLBR, *map(str, arguments)], check=True, capture_output=True)


def doubled(args: argparse.Namespace) -> None:
    batches = {cohort: registered(args, cohort) for cohort in ("first", "second")}

    def row(cohort: str, name: str, *options: object) -> list[object]:
        batch = batches[cohort]
        with TemporaryDirectory() as folder:
            run("compare", batch, "--out", folder, "--channel", f"GFP {name}", *options)
            with Path(folder, "regions.csv").open(encoding="utf-8") as file:
                rows = {each["region"]: each for each in csv.DictReader(file)}
            voxels = dlbr.read_stack(Path(folder, "images", "significant-mutant.ome.tif"))
        regions = larvalign(args.data).regions
        distances = distance_transform_edt(
            regions.on(voxels.grid) != regions.find(name).number, voxels.grid.spacing
        )[voxels.data[0] > 0]
        own = rows.pop(name)
        others = [key for key, each in rows.items() if float(each["p_adjusted"] or 1) < ALPHA]
        everywhere = (own, *rows.values())
        volumes = sum(float(each["volume_p_adjusted"] or 1) < ALPHA for each in everywhere)
        return [
            " ".join(map(str, (f"{cohort}:", name, *options))),
            f"{own['n']} and {own['n_control']}",
            true_ratio(args, cohort, name),
            *(float(own[column]) for column in ("ratio", "ratio_with_rim")),
            f"{float(own['p_adjusted']):.4f}",
            ", ".join(others) or "none",
            volumes,
            f"{np.sum(distances <= 8)} and {np.sum(distances > 8)}",
        ]

    header = (
        "Doubled",
        "Brains",
        "True ratio",
        "Ratio",
        "With its rim",
        "Adjusted p",
        "Others",
        "Volumes",
        "Voxels within 8 µm, and beyond",
    )
    cases = [(cohort, name) for cohort in batches for name in DOUBLED]
    cases.append(("second", DOUBLED[1], "--margin", 0, "--smallest-change", 0))
    print_table(header, (row(*case) for case in cases))


def null(args: argparse.Namespace) -> None:
    """Each brain is read once. Each cohort is twelve of them, tested as `compare` tests it."""
    batches = [registered(args, cohort) for cohort in COHORTS]
    brains = select_cohort(batches).groups["control"]
    anatomy = Anatomy.of_result(brains[0].folder)
    zones, anatomy = prepare_zones(larvalign(args.data).regions, anatomy, 2 * anatomy.step)
    reader = Reader(dict.fromkeys(brains, 1), anatomy, zones, dlbr.CompareOptions(), None)
    pool = Scans(brains, silent).gather(reader.read, list)
    groups, found = np.repeat(np.array(["control", "other"], object), 6), []
    for seed in range(200):
        chosen = [pool[i] for i in np.random.default_rng(seed).permutation(len(pool))[:12]]
        with TemporaryFile() as file:
            store = VoxelStore(file, len(reader.mapper.coarse))
            readings = reader.collect(groups.tolist(), store, iter(chosen))
            contrast = Tester(readings, reader.mapper, groups, "control", 10).test("other")
        by_region = [(tests.p_adjusted < ALPHA).any() for tests in contrast.tests.values()]
        found.append([*by_region, contrast.significant.data.any()])
    counts = [*np.sum(found, axis=0), np.any(found, axis=1).sum()]
    header = ("Cohorts", "Pool", "With a finding in: intensity", "volume", "voxels", "any")
    print_table(header, [(len(found), len(pool), *counts)])


def power(_: argparse.Namespace) -> None:
    """Intensities and volumes that vary independently, which is the hardest case."""

    def share_found(size: int, spread: float, ratio: float) -> float:
        rng, in_group = np.random.default_rng(size), np.arange(2 * size) >= size
        permutations, found = Permutations(in_group), []
        for _ in range(100):
            logs = rng.normal(0, spread, (2, 2 * size, 300))
            logs[0, in_group, 0] += np.log(ratio)
            p, _ = permutations.adjusted([permutations.family(each) for each in logs], 10)
            found.append(p[0] < ALPHA)
        return float(np.mean(found))

    sizes, cases = (3, 4, 6, 10, 15), [(2, 0.1), (2, 0.2), (2, 0.3), (1.5, 0.1), (1.5, 0.2)]
    rows = ([r, f"{s:.0%}", *(share_found(n, s, r) for n in sizes)] for r, s in cases)
    print_table(("Ratio", "Spread", *(f"{n} against {n}" for n in sizes)), rows)


def linked_stack(args: argparse.Namespace, path: Path) -> Path:
    """An NRRD header, distinct by a comment, that points to voxels which all such stacks share."""
    voxels, path = args.cache / "native.raw", path.with_suffix(".nhdr")
    if not voxels.exists():
        dlbr.read_stack(native_stack(args)).data.tofile(voxels)
    if not (path.parent / voxels.name).exists():
        os.link(voxels, path.parent / voxels.name)
    (info,) = dlbr.describe(native_stack(args))
    depth, height, width = info.voxel_size_um_zyx
    path.write_text(
        f"NRRD0004\n# {path.name}\ntype: uint8\ndimension: 4\nspace dimension: 3\n"
        f"sizes: {' '.join(map(str, info.shape_czyx[::-1]))}\n"
        f"space directions: ({width},0,0) (0,{height},0) (0,0,{depth}) none\n"
        f"kinds: domain domain domain list\nencoding: raw\ndata file: {voxels.name}\n"
    )
    return path


def copied_stack(args: argparse.Namespace, path: Path) -> Path:
    """A true copy of the OME-TIFF, distinct by a few bytes at its end."""
    path = shutil.copy(native_stack(args), path.with_suffix(".ome.tif"))
    with path.open("ab") as file:
        file.write(path.name.encode())
    return path


def native_cohort(
    args: argparse.Namespace, count: int, make_stack: Callable = linked_stack
) -> Path:
    """Copies of one native result, whose large files are hard links.

    Each has a raw stack with a hash of its own, so each counts, and is read and hashed in full.
    """
    once, home = (
        args.cache / "native-once",
        args.cache.absolute() / f"{make_stack.__name__}-{count}",
    )
    if not once.exists():
        run("register", native_stack(args), "--out", once, "--template", native_template(args))
    (result,) = (report.parent for report in once.glob("*/report.json"))
    for number in range(count):
        group, folder = ("control", "mutant")[number % 2], home / "batch" / f"brain-{number}"
        if not folder.exists():
            (home / group).mkdir(parents=True, exist_ok=True)
            raw, content = (
                make_stack(args, home / group / folder.name),
                dlbr.load_report(result).model_dump(),
            )
            content["provenance"]["input"] |= {
                "path": str(raw),
                "sha256": hash_stack(raw),
                "group": group,
            }
            skip = shutil.ignore_patterns("report.json")
            shutil.copytree(result, folder, copy_function=os.link, ignore=skip)
            (folder / "report.json").write_text(json.dumps(content))
    return home / "batch"


def timed(*call: object) -> list[float]:
    """The seconds, CPU seconds and peak gigabytes of a new process."""
    start = sum(os.times()[:4])
    seconds, gigabytes = measured(*call)
    return [seconds, sum(os.times()[:4]) - start, gigabytes]


def reading(args: argparse.Namespace) -> None:
    """Ten brains, with their raw stacks in the system's cache, and then dropped from it."""
    batch = native_cohort(args, 10, copied_stack)
    stacks = list(batch.parent.glob("*/*.ome.tif"))
    read = "import sys, napari_dlbr as dlbr\nfor path in sys.argv[1:]: dlbr.read_stack(path)"

    def row(cached: bool, name: str, *call: object) -> list[object]:
        for path in stacks:
            with path.open("rb") as file:
                os.fsync(file.fileno())
                if cached:
                    file.read()
                else:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return [name, "memory" if cached else "disk", *timed(*call)]

    with TemporaryDirectory() as out:
        rows = (
            row(cached, *case)
            for cached in (True, False)
            for case in (
                ("reading", "-c", read, *stacks),
                ("measure", *DLBR, "measure", batch, "--out", f"{out}/{cached}.csv"),
            )
        )
        print_table(("What", "From", "Seconds", "CPU seconds", "Peak GB"), rows)


def scale(args: argparse.Namespace, counts: tuple[int, ...] = (30, 300)) -> None:
    def row(count: int) -> list[object]:
        batch = native_cohort(args, count)
        with TemporaryDirectory() as out:
            return [count, *timed(*DLBR, "compare", batch, "--out", out)]

    print_table(("Brains compared", "Seconds", "CPU seconds", "Peak GB"), map(row, counts))


if __name__ == "__main__":
    run_parts(__doc__, doubled, null, power, reading, scale)
