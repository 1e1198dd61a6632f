"""Check Larvalign's shipped regions against its stain, and against structures that did not guide.

    python benchmarks/regions.py DATA [--refit] [--overlays FOLDER]

DATA holds `larvalign-256` and `vfb-l3`. `--refit` fits the bridge three times more, each time
without some of its guides, and measures those. That takes two minutes.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.optimize import least_squares

from napari_dlbr.core.transform import Transform
from napari_dlbr.io.templates import larvalign

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts" / "regions"))
from anatomy import GRID, NEUROPIL_GREY, Anatomy, Structure
from fit import densely, fit_bridge, least_volume_factor

LEGS = [(segment, side) for segment in ("T1", "T2", "T3") for side in ("left", "right")]
WITHHELD = (
    ("T1Leg", "T2Leg", "T3Leg", "PED", "A2", "A5"),
    ("VL", "CX", "T1", "T3", "A3", "A6"),
    ("ML", "LAML", "T2", "A1", "A4", "A7"),
)


def row(name: str, misses: list[float]) -> None:
    print(f"| {name} | {np.mean(misses):.1f} µm ({min(misses):.1f} to {max(misses):.1f}) |")


def print_structures(bridge: Transform, structures: list[Structure], note: str) -> None:
    """The mean distance of each structure's centres from where the stain shows it."""
    misses: dict[str, list[float]] = {}
    for each in structures:
        apart = bridge.to_specimen(each.vfb_points)[:, None] - densely(each.course)
        misses.setdefault(each.name, []).append(np.linalg.norm(apart, axis=-1).min(axis=1).mean())
    for name, sides in misses.items():
        row(f"{name}, {note}", sides)


def leg_misses(centres: dict[str, np.ndarray]) -> list[float]:
    """From each leg neuropil's centre to the point that larvalign's authors placed in it."""
    marks = larvalign.larvalign_landmarks()
    points = dict(zip(marks.names, marks.points, strict=True))
    return [
        np.linalg.norm(centres[f"{t}Leg {s[0].upper()}"] - points[f"{s} thoracic nerve entry {t}"])
        for t, s in LEGS
    ]


def mirror_misses(centres: dict[str, np.ndarray]) -> list[float]:
    """From each right region's centre to its partner's image in the best mirror plane."""
    keys = [key[:-2] for key in centres if key.endswith(" L")]
    left, right = (np.array([centres[f"{key} {side}"] for key in keys]) for side in "LR")

    def apart(plane: np.ndarray) -> np.ndarray:
        normal = np.array([*plane[:2], 1]) / np.linalg.norm([*plane[:2], 1])
        return left - 2 * np.outer(left @ normal - plane[2], normal) - right

    best = least_squares(lambda plane: apart(plane).ravel(), [0, 0, 200]).x
    return np.linalg.norm(apart(best), axis=1).tolist()


def check_shipped(anatomy: Anatomy) -> None:
    bridge, regions = larvalign.vfb_bridge(), larvalign.larvalign_regions().with_sides_joined()
    labels = regions.on(GRID)
    carried = (labels > 0) & (labels <= 255)
    bright = (anatomy.grey[carried] > NEUROPIL_GREY).mean()
    print(f"| Labelled voxels that lie on neuropil | {bright:.1%} |")
    print(f"| Neuropil that is labelled | {carried[anatomy.neuropil].mean():.1%} |")
    print(f"| Least volume factor of the bridge | {least_volume_factor(bridge):.2f} |")
    painted = anatomy.vfb.painted
    found = ndimage.center_of_mass(carried, labels, [region.number for region in painted])
    centres = {region.key: GRID.to_world(c) for region, c in zip(painted, found, strict=True)}
    row("Leg neuropils, from larvalign's points", leg_misses(centres))
    row("The cord's two sides, from each other", mirror_misses(centres))
    row("The same in VFB's own space", mirror_misses(vfb_centres(anatomy)))
    print_structures(bridge, [s for s in anatomy.structures if not s.weight], "never a guide")


def vfb_centres(anatomy: Anatomy) -> dict[str, np.ndarray]:
    return {r.key: anatomy.vfb_voxels(r.key).mean(axis=0) for r in anatomy.vfb.painted}


def check_withheld(anatomy: Anatomy) -> None:
    guides = [each for each in anatomy.structures if each.weight]
    for names in WITHHELD:
        kept = [guide for guide in guides if guide.name not in names]
        # The first round does without symmetry too, so that it can measure that.
        first = names is WITHHELD[0]
        bridge = fit_bridge(anatomy, kept, symmetry=0) if first else fit_bridge(anatomy, kept)
        print_structures(bridge, [guide for guide in guides if guide.name in names], "withheld")
        if first:
            centres = {key: bridge.to_specimen(c) for key, c in vfb_centres(anatomy).items()}
            row("Leg neuropils, withheld, from larvalign's points", leg_misses(centres))
            row("The cord's two sides, with symmetry withheld", mirror_misses(centres))


def draw_overlays(anatomy: Anatomy, folder: Path) -> None:
    """The regions' borders over every slice of the stain that holds neuropil."""
    regions = larvalign.larvalign_regions()
    colours = np.zeros((max(region.number for region in regions.table) + 1, 4))
    for region in regions.table:
        colours[region.number] = to_rgba(region.colour)
    folder.mkdir(parents=True)
    for index in np.flatnonzero(anatomy.neuropil.any(axis=(1, 2)))[::2]:
        plane = GRID.cropped((index, 0, 0), (1, *GRID.shape[1:]))
        labels = regions.on(plane.resized(np.multiply(plane.shape, (1, 3, 3))))[0]
        borders = np.where(labels != ndimage.minimum_filter(labels, 3), labels, 0)
        figure = Figure(figsize=(7.4, 10.3))
        axes = figure.add_axes((0, 0, 1, 1))
        box = (0, 1, 0, 1)
        axes.imshow(anatomy.grey[index], "gray", vmax=160, extent=box, aspect="auto")
        axes.imshow(colours[borders], extent=box, aspect="auto")
        figure.savefig(folder / f"z{plane.origin[0]:05.1f}.png")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--overlays", type=Path)
    args = parser.parse_args()
    both = Anatomy(args.data)
    print("| Check | Mean (range) |\n|---|---|")
    check_shipped(both)
    if args.refit:
        check_withheld(both)
    if args.overlays:
        draw_overlays(both, args.overlays)
