"""The command that builds a template."""

from argparse import Namespace

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import AddCommand, add_settings, options_from


def template(args: Namespace) -> int:
    """Build a template folder from raw stacks. Run again, it resumes."""
    options = options_from(args, api.BuildOptions)
    with Bar() as bar:
        build = api.build_template(
            args.inputs, args.out, options, scheduler=args.scheduler, progress=bar
        )
        left_out = [row for row in build.stacks if not row.used]
        for line in [*(f"Left out {row.input}. {row.message}" for row in left_out), *build.notes]:
            bar.say(f"dlbr: {line}", error=True)
    stains = ", ".join(sorted({row.channel for row in build.stacks if row.used}))
    print(f"{args.out} is the mean of {len(build.stacks) - len(left_out)} stacks ({stains}).")
    print(f"Register to it with --template {args.out}")
    return int(bool(left_out))


def add_commands(command: AddCommand) -> None:
    sub = command(template, inputs="A stack, or a folder.", out_dir="A new folder.")
    add_settings(sub, api.BuildOptions)
    sub.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
