"""Commands that send points, images and transforms through a result."""

from argparse import Namespace
from pathlib import Path
from typing import get_args

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import RESULT_HELP, AddCommand, add_flags, options_from, with_flags
from napari_dlbr.core.options.applying import Space
from napari_dlbr.core.options.reading import TemplateOptions


def points(args: Namespace) -> None:
    """Map a CSV of x, y, z, or an SWC file, through a result, and name each point's region."""
    options = {
        name: vars(args)[name] for name in ("to", "units", "coordinates", "regions", "cable")
    }
    mapped = api.map_points(args.result, args.source, args.out, **options)
    print(f"{mapped.count} points mapped, {mapped.outside} of them outside the fitted region.")
    if mapped.note:
        print(with_flags(mapped.note))
    if mapped.cable:
        print("Cable length in the specimen, by region:")
    for cable in mapped.cable:
        if not cable.has_parts:
            name = f" ({cable.name})" if cable.name not in ("", cable.region) else ""
            print(f"{cable.specimen_um:10.1f} µm  {cable.region}{name}")


def regions(args: Namespace) -> None:
    """Write the template's regions as a label image, with their table beside it."""
    options = options_from(args, TemplateOptions)
    with Bar() as bar:
        template = api.load_template(
            options.template, voxel_size=options.template_voxel_size, progress=bar
        )
    print(*api.export_regions(template, args.out, by_side=args.by_side), sep="\n")


def apply(args: Namespace) -> None:
    """Warp another image through a result."""
    from napari_dlbr.workflows.apply import unreached_note  # slow to import

    options = options_from(args, api.ApplyOptions)
    with Bar() as bar:
        unreached = api.apply_result(args.result, args.image, args.out, options, progress=bar)
    if unreached:
        print(unreached_note(unreached))


def export(args: Namespace) -> None:
    """Write a result's transform for ITK, ANTs or navis."""
    print(*api.export_transform(args.result, args.out, format=args.format), sep="\n")


def add_commands(command: AddCommand) -> None:
    sub = command(points, result=RESULT_HELP, source="A CSV or SWC file.", out="A new file.")
    text = "The space to bring the points into. vfb is Virtual Fly Brain's larval template."
    sub.add_argument("--to", required=True, choices=get_args(Space), help=text)
    sub.add_argument("--units", help="The input's unit if it is not µm, such as nm or '8 nm'.")
    text = (
        "How points in the specimen are given or written: in µm by the file's header, in µm as "
        "Fiji shows them, or as voxel indices. auto takes the header's unless the points miss."
    )
    frames = ("auto", "file", "fiji", "voxels")
    sub.add_argument("--coordinates", default="auto", choices=frames, help=text)
    text = "A label image in template space, in place of the template's own regions."
    sub.add_argument("--regions", type=Path, metavar="LABELS", help=text)
    text = "A new CSV for a neuron's cable length by region."
    sub.add_argument("--cable", type=Path, metavar="FILE", help=text)

    out = "A new file: .ome.tif, .tif, .nrrd, .nii, .nii.gz or .ome.zarr."
    add_flags(command(apply, result=RESULT_HELP, image="A stack.", out=out), api.ApplyOptions)

    sub = command(regions, out=out)
    add_flags(sub, TemplateOptions, without={"landmarks"})
    text = "Give the left and the right half of a region numbers of their own."
    sub.add_argument("--by-side", action="store_true", help=text)

    sub = command(export, result=RESULT_HELP, out="A new file; for ants, a new folder.")
    sub.add_argument("--format", required=True, choices=("itk", "ants", "h5"), help="For whom.")
