"""Time and memory. Run it on a machine that is otherwise idle."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import (
    DLBR,
    fitted,
    larvalign,
    measured,
    native_stack,
    native_template,
    print_table,
    run_parts,
    seconds,
)
from scipy.stats import entropy

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import pick_device
from napari_dlbr.core.methods import GRIDS
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.study.benchmark.scoring import grid_scorer

ONE_PASS = """
import sys, time, torch
from napari_dlbr import Registrar, Settings
from napari_dlbr.backend.image import Image
from napari_dlbr.fitting.common_grid import paper_fixed
from napari_dlbr.io.weights import load_weights, shipped_weights
from napari_dlbr.stages.deform.learned import predict_field
target = Registrar(sys.argv[2], Settings(device=sys.argv[1])).target
fixed = Image.of_volume(paper_fixed(target, (64, 768, 512)), target.device)
pair = Image(fixed.values.roll(3, 2) + 0.05 * torch.rand_like(fixed.values), fixed.grid), fixed
network = load_weights(shipped_weights("dlbr")).network
for _ in range(2 if pair[0].values.is_cuda else 1):
    start = time.perf_counter()
    predict_field(network, *pair).to_field()
print(f"The pass takes {time.perf_counter() - start:.2f} s.")
if pair[0].values.is_cuda:
    print(f"It needs {torch.cuda.max_memory_allocated() / 1e9:.2f} GB of the GPU's memory.")
"""


def native(args: Namespace) -> None:
    """Three channels of 78 × 1432 × 977 onto 99 × 1449 × 993, beside the quickest peers."""
    import peers

    template, path = dlbr.load_template(native_template(args)), native_stack(args)
    stack = dlbr.read_stack(path)
    fit = partial(fitted, stack, template, device=args.device)
    first = seconds(partial(fit, channel="1"))
    named, chosen = seconds(partial(fit, channel="1"), 2), seconds(fit, 2)
    their_fit = seconds(partial(peers.quickest_fit, stack.select(0), *peers.prepared(template)))
    with tempfile.TemporaryDirectory() as scratch:
        options = ("--template", native_template(args), "--device", args.device)
        whole, memory = measured(*DLBR, "register", path, "--out", scratch, *options)
        result = Path(scratch) / "native"
        stages = dlbr.load_report(result).seconds
        their_output = seconds(
            partial(peers.resample_and_save, stack, dlbr.load_transform(result), Path(scratch))
        )
    rows = [
        ("Fit, preparing the template too", first, their_fit),
        ("Fit, for each further stack", named, their_fit),
        ("The same, choosing among three channels", chosen, their_fit),
        (
            "Resample, assess and write",
            sum(map(stages.get, ("resample", "assess", "write"))),
            their_output,
        ),
        ("The whole command, beside those two steps", whole, their_fit + their_output),
    ]
    print_table(["Seconds", "Ours", "Peer", "Times as fast"], ([*r, r[2] / r[1]] for r in rows))
    print(f"The command needs {memory:.2f} GB. Its stages, in seconds:", end=" ")
    print(", ".join(f"{name} {taken:.1f}" for name, taken in stages.items()) + ".\n")


def in_memory(args: Namespace) -> None:
    """From a native stack in memory to all its channels on the template, scored."""
    template, stack = dlbr.load_template(native_template(args)), dlbr.read_stack(native_stack(args))
    settings = dlbr.Settings(channel="1", device=args.device)
    first = seconds(partial(dlbr.register, stack, template, settings), 2)
    registrar = dlbr.Registrar(template, settings)
    further = seconds(partial(registrar.register, stack), 3)
    stages = registrar.register(stack).report.seconds
    print(f"{first:.2f} s with preparing the template, and {further:.2f} s for a further stack:")
    print(", ".join(f"{name} {taken:.2f}" for name, taken in stages.items()) + ".\n")


def network(args: Namespace) -> None:
    """One pass of the DLBR network on 64 × 768 × 512."""
    memory = measured("-c", ONE_PASS, args.device, args.data / "larvalign-256", quiet=False)[1]
    print(f"The whole process needs {memory:.2f} GB.\n")


def scoring(args: Namespace) -> None:
    """The paper's scores, globally and at 30 landmarks, beside NumPy's histograms."""
    target, rows = prepare_target(larvalign(args.data), pick_device(args.device)), []
    for shape in (GRIDS["coarse"], GRIDS["fine"]):
        scorer = grid_scorer(target, shape)
        moved = scorer.fixed.roll(2, 1) * 0.9 + 0.1 * torch.rand_like(scorer.fixed)
        regions = [(box, inside.cpu().numpy()) for box, inside in scorer.ellipsoids]
        plainly = partial(numpy_scores, scorer.fixed.cpu().numpy(), moved.cpu().numpy(), regions)
        found = scorer.score(moved, 0)[0]
        wanted = found.global_nmi, found.ncc, found.local_nmi, found.local_mse
        assert np.allclose(plainly(), wanted, rtol=1e-3)
        ours, theirs = seconds(partial(scorer.score, moved, 0), 3), seconds(plainly, 2)
        rows.append([" × ".join(map(str, shape)), ours, theirs, ours / theirs])
    print_table(["Seconds", "Ours", "NumPy", "Share"], rows)


def numpy_scores(fixed: np.ndarray, moved: np.ndarray, regions: list) -> tuple[float, ...]:
    def nmi(a: np.ndarray, b: np.ndarray) -> float:
        joint = np.histogram2d(a.ravel(), b.ravel(), 64, [(0, 1), (0, 1)])[0]
        return 2 - 2 * entropy(joint.ravel()) / (entropy(joint.sum(0)) + entropy(joint.sum(1)))

    pairs = [(fixed[box][inside], moved[box][inside]) for box, inside in regions]
    local = np.mean([(nmi(a, b), np.mean((a - b) ** 2)) for a, b in pairs], axis=0)
    return nmi(fixed, moved), np.corrcoef(fixed.ravel(), moved.ravel())[0, 1], *local


def start(args: Namespace) -> None:
    """The quick commands, beside starting Python and importing the reader."""
    formats = args.data / "formats"
    cases = {
        "--help": ("tifffile", ("--help",)),
        "info, native OME-TIFF": ("tifffile", ("info", native_stack(args))),
        "info, CZI": ("czifile", ("info", formats / "0T-4C-5Z.czi")),
        "info, LIF": ("liffile", ("info", formats / "xz-example.lif")),
        "info, ND2": ("nd2", ("info", formats / "test_image.nd2")),
        "info, NRRD": ("nrrd", ("info", formats / "JFRC2-444_mask.nrrd")),
    }
    rows = []
    for name, (reader, arguments) in cases.items():
        ours, bare = (
            min(measured(*call)[0] for _ in range(5))
            for call in ((*DLBR, *arguments), ("-c", f"import {reader}"))
        )
        rows.append([name, ours, bare, ours - bare])
    print_table(["Seconds", "`dlbr`", "Python and the reader", "Extra"], rows)


if __name__ == "__main__":
    run_parts(__doc__, native, in_memory, network, scoring, start)
