"""The memory and time of a training step, and what fine-tuning gains."""

import shutil
import sys
import tempfile
import time
from argparse import Namespace
from math import prod
from pathlib import Path

import numpy as np
import torch
from common import NATIVE_GRID, measured, print_table, run_parts, seconds
from torch.nn import functional

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import GRIDS, NETWORK_NAMES
from napari_dlbr.networks.registry import build_network
from napari_dlbr.study.benchmark.scoring import mean_dice
from napari_dlbr.study.training import loop
from napari_dlbr.study.training.objective import Objective
from napari_dlbr.study.training.optimisers import Optimiser
from napari_dlbr.study.training.plan import gigabytes_for
from napari_dlbr.study.training.views import View

TENSOR_LIMIT = 2**31


def two_stacks(args: Namespace) -> Path:
    folder = args.cache / "training"
    if not folder.exists():
        template = str(args.data / "larvalign-256")
        options = dlbr.SynthOptions(template=template, count=2, seed=910, voxel_size=(3, 2, 2))
        dlbr.synthesise(folder, options)
    return folder


def one_step(data: str, template: str, network: str, device: str, *shape: str) -> None:
    """`dlbr train` with its defaults, ended before its last step and its validation."""
    steps = 5 if network == "lapirn" else 2  # its last stage is the largest
    recipe = dlbr.Recipe(network=network, grid=None if network == "default" else shape, steps=steps)
    largest, started = [0], []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        largest[0] = max(largest[0], tensor.numel())
        return tensor

    def progress(stage: str, fraction: float) -> None:
        if stage == "train" and len(started) == steps - 1:
            raise dlbr.Cancelled
        started.extend([time.perf_counter()] * (stage == "train"))

    options = dlbr.DataOptions(template=template, device=device)
    with tempfile.TemporaryDirectory() as out, torch.autograd.graph.saved_tensors_hooks(note, note):
        try:
            dlbr.train(data, out, recipe, options, progress=progress)
        except dlbr.Cancelled:
            gpu = f", {torch.cuda.max_memory_allocated() / 1e9:.2f} GB on the GPU"
            print(
                f"{network} on {' × '.join(shape)}: {time.perf_counter() - started[-1]:.0f} s, "
                f"largest tensor {largest[0] / TENSOR_LIMIT:.2f} of 2³¹{gpu * (device != 'cpu')}."
            )


def peaks(args: Namespace, cases: list[tuple[str, tuple[int, ...]]]) -> None:
    rows, device = [], pick_device(args.device)
    for network, shape in cases:
        call = (two_stacks(args), args.data / "larvalign-256", network, args.device, *shape)
        peak = measured(__file__, "--one-step", *call, quiet=False)[1]
        planned = gigabytes_for(dlbr.Recipe(network=network, grid=shape), device)
        rows.append([network, " × ".join(map(str, shape)), prod(shape) / 1e6, peak, planned])
    print_table(["Network", "Grid", "Megavoxels", "Peak GB", "Planned GB"], rows)


def memory(args: Namespace) -> None:
    """DLBR on the paper's three grids."""
    peaks(args, [("dlbr", shape) for shape in GRIDS.values()])


def native(args: Namespace) -> None:
    peaks(args, [("dlbr", NATIVE_GRID.shape)])


def networks(args: Namespace) -> None:
    """Every other network, for the plan's constants."""
    peaks(args, [(name, (64, 128, 64)) for name in NETWORK_NAMES if name != "dlbr"])


def plain_loss(network: torch.nn.Module, pair: torch.Tensor) -> torch.Tensor:
    """The same network and loss in ordinary torch calls, 32 bits and the default layout."""

    def block(name: str, values: torch.Tensor) -> torch.Tensor:
        conv = network.get_submodule(name)
        values = functional.conv3d(values, conv.weight, conv.bias, padding=1)
        return values if name == "final.3" else functional.leaky_relu(values, 0.2, inplace=True)

    def warp(values: torch.Tensor, field: torch.Tensor) -> torch.Tensor:
        axes = [torch.linspace(-1, 1, n, device=pair.device) for n in field.shape[2:]]
        scale = pair.new_tensor([2 / (n - 1) for n in field.shape[2:]])
        grid = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) + field.movedim(1, -1) * scale
        return functional.grid_sample(values, grid.flip(-1), align_corners=True)

    values, skips = pair[None], []
    for level in range(3):
        skips.append(block(f"encoder.{level}.0", values))
        values = functional.max_pool3d(skips[-1], 2)
    for level in range(3):
        values = functional.interpolate(block(f"decoder.{level}.0", values), scale_factor=2)
        values = torch.cat([values, skips.pop()], dim=1)
    for name in ("final.0.0", "final.1.0", "final.2.0", "final.3"):
        values = block(name, values)
    velocity = functional.avg_pool3d(values, 2) / 2
    field = velocity / 128
    for _ in range(7):
        field = field + warp(field, field)
    moved = warp(
        pair[None, :1], 2 * functional.interpolate(field, scale_factor=2, mode="trilinear")
    )
    smoothness = sum(velocity.diff(dim=axis).square().mean() for axis in (2, 3, 4)) / 3
    return (moved - pair[1]).square().mean() + 0.02 * smoothness


def step(args: Namespace) -> None:
    """A step on 64 × 256 × 128 beside plain torch, and the wait for its data."""
    recipe, device = dlbr.Recipe(steps=4), pick_device(args.device)
    pair = torch.rand(2, *recipe.shape, device=device)
    view = View(pair, dlbr.Grid(recipe.shape, (1, 1, 1)), None, torch.ones(()))
    ours = build_network(recipe).to(device)
    plain = build_network(recipe).to(device, memory_format=torch.contiguous_format)

    def timed(network: torch.nn.Module, loss_of: object) -> float:
        optimiser = Optimiser(network, recipe)
        return seconds(lambda: (loss_of().backward(), optimiser.step(0)), 3)

    quick = timed(ours, lambda: Objective(ours, recipe)(view, 0))
    slow = timed(plain, lambda: plain_loss(plain, pair))
    print(f"A step takes {quick:.2f} s, and {slow:.2f} s in plain torch: {quick / slow:.2f} of it.")

    waits, random_views = [], loop.random_views

    def watched(*arguments: object) -> object:
        views = random_views(*arguments)
        while True:
            start, view = time.perf_counter(), next(views)
            waits.append(time.perf_counter() - start)
            yield view

    loop.random_views = watched
    options = dlbr.DataOptions(template=str(args.data / "larvalign-256"), device=args.device)
    with tempfile.TemporaryDirectory() as out:
        dlbr.train(two_stacks(args), out, recipe, options)
    print(f"Reading and augmenting take {np.mean(waits) / quick:.1%} of a step.\n")


def fine_tune(args: Namespace, **how: object) -> None:
    """The default network alone on brain 5, before and after fine-tuning on brains 2 to 4."""
    folder = args.data / "mouse-mri"
    template = str(folder / "brain1_image.nii.gz")
    wanted, labels = (dlbr.read_stack(folder / f"brain{n}_label.nii.gz") for n in (1, 5))

    def dice(**options: object) -> str:
        settings = dlbr.Settings(template=template, refine=False, device=args.device, **options)
        transform = dlbr.register(folder / "brain5_image.nii.gz", None, settings).transform
        moved = dlbr.warp_volume(transform, labels, dlbr.ApplyOptions(to="template", labels=True))
        return f"{mean_dice(moved.data, wanted.data):.3f}"

    with tempfile.TemporaryDirectory() as scratch:
        for number in (2, 3, 4):
            shutil.copy(folder / f"brain{number}_image.nii.gz", scratch)
        common = {"network": "default", "start_from": "shipped", "steps": 300, "validate_every": 50}
        recipe = dlbr.Recipe(**common, **how)
        options = dlbr.DataOptions(template=template, device=args.device)
        weights = dlbr.train(scratch, Path(scratch) / "run", recipe, options)
        row = ["Brain 5", dice(affine_only=True), dice(), dice(weights=weights)]
    print_table(["Dice", "Affine", "Shipped", "Fine-tuned"], [row])


def self_taught(args: Namespace) -> None:
    fine_tune(args, self_taught=True, learning_rate=3e-4)


def by_similarity(args: Namespace) -> None:
    fine_tune(args, similarity="lncc")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one-step"]:
        one_step(*sys.argv[2:])
    else:
        run_parts(__doc__, step, memory, networks, self_taught, by_similarity, native)
