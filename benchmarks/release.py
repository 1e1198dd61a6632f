"""Time and memory beside the released commit, on the same libraries. The machine must be idle."""

import io
import os
import subprocess
import tarfile
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from common import (
    DLBR,
    large_stack,
    measured,
    native_stack,
    native_template,
    print_table,
    run_parts,
)

RELEASE = "a90cc6b"
HEADER = ["Seconds", "Now", "Released", "Times as fast", "GB now", "GB, released"]
RESAMPLE = """
import sys, time, napari_dlbr as dlbr
transform, stack = dlbr.load_transform(sys.argv[1]), dlbr.read_stack(sys.argv[2])
how, times = dlbr.ApplyOptions(to="template", interpolation=sys.argv[3], device="cpu"), []
for _ in range(2):
    start = time.perf_counter()
    dlbr.warp_volume(transform, stack, how)
    times.append(time.perf_counter() - start)
open(sys.argv[4], "w").write(str(min(times)))
"""

Run = Callable[[Path], tuple[float, float]]


def beside_release(args: Namespace, name: str, run: Run, repeats: int = 1) -> list[object]:
    """Run both versions in turn, each time with an empty folder, and take each one's quickest."""
    checkout = args.cache.absolute() / RELEASE
    if not checkout.exists():
        archive = subprocess.check_output(
            ["git", "archive", RELEASE], cwd=Path(__file__).parents[1]
        )
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(checkout, filter="data")

    def once(**environment: str) -> tuple[float, float]:
        with (
            patch.dict(os.environ, environment),
            tempfile.TemporaryDirectory(dir=args.cache) as out,
        ):
            return run(Path(out))

    pairs = [(once(), once(PYTHONPATH=str(checkout / "src"))) for _ in range(repeats)]
    now, before = map(min, zip(*pairs, strict=True))
    return [name, now[0], before[0], before[0] / now[0], now[1], before[1]]


def registering(args: Namespace, source: Path, *options: object) -> Run:
    call = *DLBR, "register", source, "--template", native_template(args), *options
    return lambda out: measured(*call, "--device", args.device, "--out", out)


def command(args: Namespace) -> None:
    """`dlbr register` on three native channels, and on ten times as many voxels."""
    native, paper = native_stack(args), ("--method", "dlbr", "--prealign", "pose")
    cases = [
        ("A native stack", registering(args, native), 3),
        ("Ten times as large", registering(args, large_stack(args)), 1),
        ("A native stack, by `--method dlbr`", registering(args, native, *paper), 1),
    ]
    print_table(HEADER, (beside_release(args, *case) for case in cases))


def batch(args: Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=args.cache) as raw:
        for number in range(30):
            os.link(native_stack(args), Path(raw) / f"{number}.ome.tif")
        print_table(HEADER, [beside_release(args, "A batch of 30", registering(args, Path(raw)))])


def resampling(args: Namespace) -> None:
    """Three native channels, from memory to memory."""
    with tempfile.TemporaryDirectory(dir=args.cache) as home:
        registering(args, native_stack(args))(Path(home))
        transform = Path(home) / "native" / "transform.safetensors"

        def row(how: str) -> list[object]:
            def run(out: Path) -> tuple[float, float]:
                call = "-c", RESAMPLE, transform, native_stack(args), how, out / "seconds"
                gigabytes = measured(*call)[1]
                return float((out / "seconds").read_text()), gigabytes

            return beside_release(args, f"Resampling, {how}", run)

        print_table(HEADER, map(row, ("linear", "cubic")))


if __name__ == "__main__":
    run_parts(__doc__, command, batch, resampling)
