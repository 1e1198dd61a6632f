"""The commands and their arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from napari_dlbr.cli.commands import cohorts, mapping, registration, stacks, studies, templates


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("dlbr", description="Register 3D stacks of brains to a template.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Namespace], int | None], **paths: str) -> ArgumentParser:
        """A command named and described by its function. A plural argument takes several paths."""
        sub = subparsers.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        sub.set_defaults(run=run)
        for name, text in paths.items():
            if name == "out_dir":
                sub.add_argument("--out", required=True, type=Path, metavar="DIR", help=text)
            else:
                several = "+" if name in ("inputs", "results") else None
                label = name[:-1] if several else name
                sub.add_argument(name, type=Path, nargs=several, metavar=label.upper(), help=text)
        return sub

    for topic in (stacks, registration, mapping, cohorts, studies, templates):
        topic.add_commands(command)
    return parser
