"""Resampling alone. Run it again with the release's `src` on PYTHONPATH, and compare the times."""

import time
import tracemalloc
from argparse import Namespace
from functools import partial

import numpy as np
from common import fitted, native_stack, native_template, print_table, run_parts

import napari_dlbr as dlbr
from napari_dlbr.io.transforms import save_transform


def native_transform(args: Namespace) -> dlbr.Transform:
    path = args.cache / "native-transform.safetensors"
    if not path.exists():
        template = dlbr.load_template(native_template(args))
        save_transform(fitted(dlbr.read_stack(native_stack(args)), template, channel="1"), path)
    return dlbr.load_transform(path)


def timed(transform: dlbr.Transform, stack: dlbr.Volume, **options: object) -> tuple[float, float]:
    """Return the wall and processor seconds of one call."""
    how = dlbr.ApplyOptions(to="template", device="cpu", **options)
    wall, processor = time.perf_counter(), time.process_time()
    dlbr.warp_volume(transform, stack, how)
    return time.perf_counter() - wall, time.process_time() - processor


def native(args: Namespace) -> None:
    """Three native channels. A first call includes compiling the sampler."""
    call = partial(timed, native_transform(args), dlbr.read_stack(native_stack(args)))
    rows = (
        [name, *call(interpolation=name), *min(call(interpolation=name) for _ in range(2))]
        for name in ("linear", "cubic")
    )
    print_table(["Seconds", "First call", "Its CPU", "Later call", "Its CPU"], rows)


def large(args: Namespace) -> None:
    """One channel with ten times the voxels, all of which are averaged into the same output."""
    transform = native_transform(args)
    grid = transform.specimen_grid.resized((156, 3202, 2185))
    stack = dlbr.Volume(np.full(grid.shape, 7, np.uint8), grid)
    tracemalloc.start()
    taken = timed(transform, stack)
    extra = tracemalloc.get_traced_memory()[1] - 2 * np.prod(transform.template_grid.shape)
    tracemalloc.stop()
    header = ["Stack", "Seconds", "CPU", "NumPy's MB beside the stack, output and coverage"]
    print_table(header, [["156 × 3202 × 2185", *taken, extra / 1e6]])


if __name__ == "__main__":
    run_parts(__doc__, native, large)
