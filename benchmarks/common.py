"""What the benchmarks share. Their seeds lie below 5,000: tuning and training own the rest."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform

import napari_dlbr as dlbr

DLBR = ("-m", "napari_dlbr")
TIERS = ("good", "medium", "poor")
NATIVE_VOXEL, NATIVE_SHAPE = (2.0, 0.45664, 0.45664), (78, 1432, 977)
NATIVE_GRID = dlbr.Grid((99, 1449, 993), NATIVE_VOXEL)

Part = Callable[[argparse.Namespace], None]


def run_parts(description: str | None, *parts: Part) -> None:
    """Run the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, default=Path("scratch/benchmarks"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(by_name):
        parser.error(f"there is no part {', '.join(unknown)}")
    args.cache.mkdir(parents=True, exist_ok=True)
    for name in args.parts or by_name:
        print(f"## {name}\n", flush=True)
        by_name[name](args)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time."""
    print("| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        cells = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measured(*arguments: object, quiet: bool = True) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new Python process."""
    # A child's peak starts from its parent's size, so a small process stands between us.
    middle = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", middle, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    *lines, kilobytes = subprocess.check_output(command, text=True).splitlines()
    taken = time.perf_counter() - start
    if not quiet:
        print(*lines)
    return taken, int(kilobytes) * 1024 / 1e9


@cache
def larvalign(data: Path) -> dlbr.Template:
    return dlbr.load_template(data / "larvalign-256")


@lru_cache(maxsize=4)
def registrar_for(template: dlbr.Template, settings: dlbr.Settings) -> dlbr.Registrar:
    return dlbr.Registrar(template, settings)


def fitted(stack: dlbr.Volume, template: dlbr.Template, **options: object) -> dlbr.Transform:
    """The map alone, with nothing resampled or scored."""
    settings = dlbr.Settings.checked(options)
    return registrar_for(template, settings).fit(stack).transform


def native_template(args: argparse.Namespace) -> Path:
    """`larvalign-256` interpolated onto the published template's own grid."""
    folder, small = args.cache / "native-template", larvalign(args.data)
    for name, volume, order in (("template", small.volume, 1), ("mask", small.mask, 0)):
        if not (folder / f"{name}.nrrd").exists():
            matrix = np.linalg.inv(volume.grid.matrix) @ NATIVE_GRID.matrix
            data = affine_transform(
                volume.data[0].astype(np.uint8),
                matrix,
                output_shape=NATIVE_GRID.shape,
                order=order,
                mode="nearest",
            )
            dlbr.write_volume(dlbr.Volume(data, NATIVE_GRID), folder / f"{name}.nrrd")
    return folder


def native_stack(args: argparse.Namespace) -> Path:
    """Three channels at native size. It lies upright, or the peers would not find it."""
    path = args.cache / "native.ome.tif"
    if not path.exists():
        size = {"voxel_size": (2.2, *NATIVE_VOXEL[1:]), "shape": NATIVE_SHAPE}
        made = dlbr.make_specimen(
            larvalign(args.data), "medium", 900, channels=3, upright=True, **size
        )
        dlbr.write_volume(made.volume, path)
    return path


def small_stack(args: argparse.Namespace) -> Path:
    path = args.cache / "small.ome.tif"
    if not path.exists():
        size = {"channels": 2, "voxel_size": (3, 2, 2)}
        dlbr.write_volume(
            dlbr.make_specimen(larvalign(args.data), "medium", 901, **size).volume, path
        )
    return path


def large_stack(args: argparse.Namespace) -> Path:
    """The native stack with its voxels repeated until there are ten times as many: 3.3 GB."""
    path = args.cache / "large.ome.tif"
    if not path.exists():
        stack = dlbr.read_stack(native_stack(args))
        grid, data = stack.grid.resized((156, 3202, 2185)), stack.data
        for axis in (3, 2, 1):
            count = grid.shape[axis - 1]
            data = data.take(
                ((np.arange(count) + 0.5) * data.shape[axis] / count).astype(int), axis
            )
        dlbr.write_volume(dlbr.Volume(data, grid, stack.channels), path)
    return path
