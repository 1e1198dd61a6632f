"""Commands that look at a stack."""

import json
from argparse import Namespace
from dataclasses import asdict

import napari_dlbr as api
from napari_dlbr.cli.flags import (
    AddCommand,
)
from napari_dlbr.core.options.reading import ReadOptions


def info(args: Namespace) -> None:
    """Say what a stack holds."""
    found = api.describe(args.file, axes=args.axes)
    if args.json:
        print(json.dumps({"series": [asdict(series) for series in found]}))
        return
    for number, series in enumerate(found, 1):
        size = series.voxel_size_um_zyx
        shape = " × ".join(map(str, series.shape_czyx[1:]))
        print(f"Series {number}: {series.name}")
        print(
            f"  voxels (z, y, x): {shape}, {series.dtype}"
            + ", not a volume" * (not series.is_volume)
        )
        print(
            "  voxel size:", " × ".join(f"{s:g}" for s in size) + " µm" if size else "not recorded"
        )
        print("  channels:", ", ".join(f"{i} ({c})" for i, c in enumerate(series.channels, 1)))
        print("  time points:", series.time_points)
        if series.is_volume:
            print(f"  {series.slice_direction}")


def add_commands(command: AddCommand) -> None:
    sub = command(info, file="A stack.")
    sub.add_argument("--json", action="store_true", help="Answer in JSON.")
    sub.add_argument("--axes", help=ReadOptions.model_fields["axes"].description)
