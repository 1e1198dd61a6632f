"""Remake docs/reference.md from the commands' and the functions' own descriptions."""

import argparse
import inspect
from pathlib import Path

import napari_dlbr
from napari_dlbr.cli.parser import build_parser
from napari_dlbr.core.options.base import Options

INTRODUCTION = """# Reference

This page is made from the program's own help, by `scripts/make_reference.py`. In Python, a
command's options are the fields of a model, with underscores for dashes.
"""


def cell(text):
    return " ".join(str(text).split()).replace("|", "\\|")


def argument(action):
    label = action.metavar or action.dest.upper()
    if action.choices and not action.metavar:
        label = "{" + ",".join(action.choices) + "}"
    label = " ".join(label) if isinstance(label, tuple) else label
    if not action.option_strings:
        return label + "..." * (action.nargs == "+")
    return ", ".join(action.option_strings) + f" {label}" * (action.nargs != 0)


def commands():
    (chooser,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in chooser.choices.items():
        yield f"### dlbr {name}\n\n{cell(parser.description)}\n"
        yield "| Argument | Meaning |\n|---|---|"
        for action in parser._actions[1:]:  # the first is --help
            required = " Required." * bool(action.required and action.option_strings)
            yield f"| `{argument(action)}` | {cell(action.help).replace('%%', '%')}{required} |"
        yield ""


def signature(name, function):
    """Without the types, which `help` shows."""
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        simple = isinstance(each.default, str | int | float | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if simple else "=..."
        parts += [each.name + default] * (each.name != "self")
    return f"{name}({', '.join(parts)})"


def python_names():
    for name in sorted(napari_dlbr.__all__, key=str.casefold):
        value = getattr(napari_dlbr, name)
        if inspect.isfunction(value):
            yield f"### {name}\n\n`{signature(name, value)}`\n\n{inspect.getdoc(value) or ''}\n"
        elif inspect.isclass(value):
            yield f"### {name}\n\n{inspect.cleandoc(value.__doc__ or '')}\n"
            if fields := getattr(value, "model_fields", getattr(value, "__dataclass_fields__", ())):
                kind = "Options" if issubclass(value, Options) else "Fields"
                yield f"{kind}: {', '.join(f'`{field}`' for field in fields)}.\n"
            public = {n: f for n, f in vars(value).items() if inspect.isfunction(f) and n[0] != "_"}
            for method, function in public.items():
                if summary := (inspect.getdoc(function) or "").partition("\n\n")[0]:
                    yield f"- `{signature(method, function)}`: {cell(summary)}"
            yield ""


def reference():
    lines = [INTRODUCTION, "## Commands\n", *commands(), "## Python\n", *python_names()]
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip() + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "reference.md").write_text(reference(), "utf-8")
