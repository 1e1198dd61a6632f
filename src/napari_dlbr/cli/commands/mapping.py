"""Commands that send points, images and transforms through a result."""

from argparse import Namespace

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import RESULT_HELP, AddCommand, add_flags, options_from


def points(args: Namespace) -> None:
    """Map a CSV of x, y, z, or an SWC file, through a result."""
    mapped = api.map_points(args.result, args.source, args.out, to=args.to, units=args.units)
    print(f"{mapped.count} points mapped, {mapped.outside} of them outside the fitted region.")


def apply(args: Namespace) -> None:
    """Warp another image through a result."""
    options = options_from(args, api.ApplyOptions)
    with Bar() as bar:
        api.apply_result(args.result, args.image, args.out, options, progress=bar)


def export(args: Namespace) -> None:
    """Write a result's transform for ITK, ANTs or navis."""
    print(*api.export_transform(args.result, args.out, format=args.format), sep="\n")


def add_commands(command: AddCommand) -> None:
    sub = command(points, result=RESULT_HELP, source="A CSV or SWC file.", out="A new file.")
    sub.add_argument("--to", required=True, choices=("template", "specimen"), help="Which way.")
    sub.add_argument("--units", help="The input's unit if it is not µm, such as nm or '8 nm'.")

    out = "A new file: .ome.tif, .tif, .nrrd, .nii, .nii.gz or .ome.zarr."
    add_flags(command(apply, result=RESULT_HELP, image="A stack.", out=out), api.ApplyOptions)

    sub = command(export, result=RESULT_HELP, out="A new file; for ants, a new folder.")
    sub.add_argument("--format", required=True, choices=("itk", "ants", "h5"), help="For whom.")
