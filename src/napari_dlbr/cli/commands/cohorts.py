"""Commands that turn results into numbers and figures."""

from argparse import Namespace

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import AddCommand


def average(args: Namespace) -> None:
    """The mean, spread and count of many results, without the failed and the rejected."""
    with Bar() as bar:
        cohort = api.average(args.results, args.out, progress=bar)
    print(f"Averaged {len(cohort.included)} results into {args.out}")
    for folder, reason in cohort.left_out.items():
        print(f"Left out {folder.name}, {reason}")


def project(args: Namespace) -> None:
    """Save a maximum projection with a scale bar."""
    api.project(args.source, args.out, channel=args.channel, depth=args.depth)


def add_commands(command: AddCommand) -> None:
    command(average, results="A result, or a batch's folder.", out_dir="A new folder.")

    sub = command(project, source="A result, or any stack.", out="A new PNG file.")
    sub.add_argument("--channel", metavar="C", help="By name, or by number from 1.")
    sub.add_argument("--depth", action="store_true", help="Colour by depth.")
