"""Whether wrong results are flagged, and whether two landmark pairs repair them."""

import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import TIERS, larvalign, print_table, run_parts

import napari_dlbr as dlbr
from napari_dlbr.stages.assess.regions import region_numbers
from napari_dlbr.study.synthetic.specimens import Specimen

VOXEL = (2.2, 1.8, 1.8)
WRONG_UM = 10
DAMAGE = (None, "bent", "dim", "torn", "cut-off", "bent", "dim", None, "bent", "wrong-channel")
INTACT = (None, "bent", "dim")
# The default seldom errs on an intact brain, so weaker settings supply more wrong results.
WEAKER = {"bent": ("network only", {"refine": False})} | dict.fromkeys(
    (None, "dim"), ("affine only", {"affine_only": True})
)


def regional_errors(
    specimen: Specimen, transform: dlbr.Transform, template: dlbr.Template
) -> dict[str, float]:
    names, numbers = region_numbers(template.landmarks, torch.tensor(specimen.points).float())
    errors = specimen.errors(transform)
    return {name: errors[numbers == number].mean() for number, name in enumerate(names)}


def tally(args: Namespace, seeds: range) -> None:
    """A result is wrong if some region's mean error is above 10 µm."""
    template, counts = larvalign(args.data), Counter()
    for seed in seeds:
        damage = DAMAGE[seed % len(DAMAGE)]
        specimen = dlbr.make_specimen(
            template, TIERS[seed % 3], seed, voxel_size=VOXEL, damage=damage
        )
        ways = [("default", {})] + ([WEAKER[damage]] if damage in WEAKER and seed % 20 < 10 else [])
        for way, options in ways:
            settings = dlbr.Settings(device=args.device, output_voxel_size=(8, 8, 8), **options)
            try:
                result = dlbr.register(specimen.volume, template, settings)
            except dlbr.DlbrError:
                counts[way, damage, "refused"] += 1
                continue
            worst = max(regional_errors(specimen, result.transform, template).values())
            kind = "wrong" if worst > WRONG_UM else "right"
            counts[way, damage, kind] += 1
            counts[way, damage, kind, "flagged"] += result.report.status != "ok"

    def shares(way: str, damage: str | None) -> Iterator[str]:
        for kind in ("wrong", "right"):
            yield f"{counts[way, damage, kind, 'flagged']} of {counts[way, damage, kind]}"

    groups = sorted({key[:2] for key in counts}, key=lambda g: (g[0] != "default", str(g)))
    print_table(
        ["Specimens", "Settings", "Wrong, flagged", "Right, flagged", "Refused"],
        ([g[1] or "sound", g[0], *shares(*g), counts[*g, "refused"]] for g in groups),
    )
    for label, kind, chosen in (
        ("wrong results", "wrong", groups),
        ("right results of intact brains", "right", [("default", each) for each in INTACT]),
    ):
        flagged, total = (sum(counts[*g, kind, *end] for g in chosen) for end in (["flagged"], []))
        print(f"Flagged: {flagged} of {total} {label}.")
    print()


def calibration(args: Namespace) -> None:
    """The specimens that the thresholds were set on."""
    tally(args, range(5000, 5150))


def held_out(args: Namespace) -> None:
    tally(args, range(1000, 1150))


def repair(args: Namespace) -> None:
    """Bent cords whose fit is made to forget the bend, and two pairs, each clicked 2 µm off."""
    template, rows = larvalign(args.data), []
    marks = template.landmarks
    cord = marks.points[np.array(marks.regions) == "cord tip"]
    points = cord[[cord[:, 1].argmin(), cord[:, 1].argmax()]]
    for seed in range(1200, 1206):
        rng, tier = np.random.default_rng(seed), TIERS[seed % 3]
        specimen = dlbr.make_specimen(template, tier, seed, voxel_size=VOXEL, damage="bent")
        end = specimen.points[:, 1] > points[0, 1]
        lobes = specimen.points[:, 1] < 200
        slips = rng.normal(size=(2, 3))
        partners = specimen.truth.to_specimen(points)
        partners += 2 * slips / np.linalg.norm(slips, axis=1, keepdims=True)
        before = dlbr.register(specimen.volume, template, dlbr.Settings(device=args.device))
        field = before.transform.field
        kept = np.clip((480 - field.grid.points()[..., 1]) / 130, 0, 1)
        astray = replace(before.transform, field=replace(field, vectors=field.vectors * kept))
        before = replace(before, transform=astray)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "result"
            dlbr.save_result(before, folder)
            after = dlbr.repair(
                folder, (points, partners), stack=specimen.volume, template=template
            )
        maps = before.transform, after.transform
        moved = np.subtract(*(each.to_specimen(specimen.points[lobes]) for each in maps))
        rows.append(
            [
                specimen.volume.name,
                *(specimen.errors(each)[end].mean() for each in maps),
                np.linalg.norm(moved, axis=1).mean(),
                after.report.status,
            ]
        )
    print_table(["µm", "Tip before", "Tip after", "Lobes moved", "Status"], rows)


if __name__ == "__main__":
    run_parts(__doc__, calibration, held_out, repair)
