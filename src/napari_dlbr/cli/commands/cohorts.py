"""Commands that turn results into numbers and figures."""

import os
import shlex
from argparse import Namespace
from subprocess import list2cmdline
from typing import TYPE_CHECKING

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import AddCommand, add_flags, add_settings, options_from, with_flags
from napari_dlbr.core.options.analysis import GroupOptions

if TYPE_CHECKING:
    from napari_dlbr.analysis.cohort import Cohort

_RESULTS = "A result, or a batch's folder."
_BEST_SHOWN = 5


def average(args: Namespace) -> None:
    """The mean, spread and count of the ok and accepted results, overall and by group."""
    groups = options_from(args, GroupOptions).groups
    with Bar() as bar:
        made = api.average(
            args.results, args.out, groups=groups, channel=args.channel, progress=bar
        )
    print(f"Averaged {len(made.included)} results into {args.out}")
    _print_cohort(made.cohort)


def measure(args: Namespace) -> None:
    """Write a table of intensities and volumes, by brain, region and channel."""
    options = options_from(args, api.MeasureOptions)
    with Bar() as bar:
        made = api.measure(args.results, args.out, options, progress=bar)
    print(f"Wrote {len(made.rows):,} rows to {args.out}")
    _print_cohort(made.cohort)


def compare(args: Namespace) -> None:
    """Compare groups of brains by region and by voxel, and write a page with the figures."""
    from napari_dlbr.analysis.page import PAGE_FILE
    from napari_dlbr.analysis.wording import finding_sentence, normalisation_sentence

    options = options_from(args, api.CompareOptions)
    with Bar() as bar:
        made = api.compare(args.results, args.out, options, progress=bar)
    print(finding_sentence(made))
    print(normalisation_sentence(made))
    _print_cohort(made.cohort)
    print(f"Open {args.out / PAGE_FILE}")


def overlap(args: Namespace) -> None:
    """Find where the expression patterns of two lines overlap, region by region."""
    options = options_from(args, api.OverlapOptions)
    with Bar() as bar:
        made = api.overlap(args.results, args.out, options, progress=bar)
    whole, *regions = made.rows
    print(
        f"{whole.first} (above {whole.first_threshold:g}) and {whole.second} (above "
        f"{whole.second_threshold:g}) overlap in {whole.both_um3 or 0:,.0f} µm³."
    )
    for row in regions[:_BEST_SHOWN]:
        if row.both_um3:
            print(f"  {row.region}: {row.both_um3:,.0f} µm³, Dice {row.dice:.2f}")
    _print_cohort(made.cohort)
    print(f"Wrote {args.out}")


def rank(args: Namespace) -> None:
    """Rank brains by how much their expression is like one pattern."""
    options = options_from(args, api.RankOptions)
    with Bar() as bar:
        made = api.rank(args.pattern, args.results, args.out, options, progress=bar)
    for row in made.rows[:_BEST_SHOWN]:
        if row.correlation is not None:
            print(f"{row.rank}. {row.result} ({row.group}): correlation {row.correlation:.2f}")
    _print_cohort(made.cohort)
    print(f"Wrote {args.out}")


def project(args: Namespace) -> None:
    """Save maximum projections side by side, on one intensity scale and with a scale bar."""
    span = args.intensity_range and tuple(args.intensity_range)
    api.project(args.inputs, args.out, channel=args.channel, depth=args.depth, intensity_range=span)


def _print_cohort(cohort: "Cohort") -> None:
    print("Groups:", ", ".join(f"{name} ({len(each)})" for name, each in cohort.groups.items()))
    quoted = list2cmdline if os.name == "nt" else shlex.join
    for each in cohort.left_out:
        print(f"Left out {each.name}, {with_flags(each.reason)}")
        if each.undecided:
            call = quoted(["dlbr", "review", str(each.path), "--accept"])
            print(f"  If its overlay looks right, take it in with: {call}")


def add_commands(command: AddCommand) -> None:
    sub = command(average, results=_RESULTS, out_dir="A new folder.")
    add_flags(sub, GroupOptions)
    sub.add_argument("--channel", metavar="C", help="Only this one: by name, or by number from 1.")

    tabled = command(measure, results=_RESULTS)
    add_settings(tabled, api.MeasureOptions)
    add_settings(command(compare, results=_RESULTS, out_dir="A new folder."), api.CompareOptions)
    two = "Two results or batches, or one batch with two groups."
    add_settings(command(overlap, results=two, out_dir="A new folder."), api.OverlapOptions)
    ranked = command(rank, pattern="A result, or an image in template space.", results=_RESULTS)
    add_settings(ranked, api.RankOptions)
    for sub in (tabled, ranked):
        sub.add_argument("--out", required=True, metavar="TABLE", help="A new CSV file.")

    sub = command(project, inputs="A result, a batch or any stack.", out="A new PNG or SVG file.")
    sub.add_argument("--channel", metavar="C", help="By name, or by number from 1.")
    sub.add_argument("--depth", action="store_true", help="Colour by depth.")
    text = "The values for black and white. Give the same to pictures that are made separately."
    sub.add_argument("--intensity-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help=text)
