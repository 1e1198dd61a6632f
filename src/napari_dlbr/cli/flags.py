"""Options models as command-line flags."""

import os
import tomllib
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Set
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from napari_dlbr.core.errors import UsageError, in_plain_words, respell_options
from napari_dlbr.core.options.base import Options

type AddCommand = Callable[..., ArgumentParser]

RESULT_HELP = "The folder of one stack's result."

_PLACEHOLDERS = {"int": "N", "float": "X", "Path": "FILE"}


def with_flags(message: str) -> str:
    """Respell the options that a message names as flags, or in words for a dock's child."""
    if os.environ.get("DLBR_WORDS") == "plain":
        return in_plain_words(message)
    return respell_options(
        message, lambda name, value: f"--{name.replace('_', '-')} {value or ''}".strip()
    )


def add_flags(
    parser: ArgumentParser, model: type[Options], without: Set[str] = frozenset()
) -> None:
    """One flag for each field. Values stay text: the model converts and checks them."""
    for name, field in model.model_fields.items():
        if name in without:
            continue
        kind, text = model.kind_of(name), with_flags(field.description or "")
        how: dict[str, Any]
        if kind is bool:
            how = {"action": BooleanOptionalAction if field.default else "store_true"}
        elif get_origin(kind) is Literal:
            how = {"choices": get_args(kind)}
            if len(get_args(kind)) > 8:
                how["metavar"], text = name[0].upper(), f"{text} {', '.join(get_args(kind))}."
        elif get_origin(kind) is tuple:
            how = {"nargs": 3, "metavar": ("Z", "Y", "X")}
        else:
            how = {"metavar": _PLACEHOLDERS.get(kind.__name__, name[0].upper())}
        if not field.is_required() and field.default not in (None, False):
            text = f"{text} Default: {'on' if field.default is True else field.default}."
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, default=SUPPRESS, required=field.is_required(), help=text, **how)


def add_settings(
    parser: ArgumentParser, *models: type[Options], without: Set[str] = frozenset()
) -> None:
    """The models' flags, and a file to keep them in. Models may share a flag."""
    known: set[str] = set()
    for model in models:
        add_flags(parser, model, known | without)
        known |= model.model_fields.keys() - without
    text = "A TOML file of these options, as in `steps = 500`. Flags override it."
    parser.add_argument("--settings", type=Path, metavar="FILE", help=text)
    parser.set_defaults(known=known)


def options_from[Model: Options](parsed: Namespace, model: type[Model]) -> Model:
    given = vars(parsed)
    if given.get("settings"):
        given = _read_settings(parsed.settings, parsed.known) | given
    return model.checked({k: v for k, v in given.items() if k in model.model_fields})


def _read_settings(path: Path, known: set[str]) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} could not be read as TOML in UTF-8 ({error}). Write one option to a line, as "
            "in steps = 500, grid = [64, 256, 128] or network = 'dlbr'."
        ) from error
    values = {key.casefold().lstrip("-").replace("-", "_"): value for key, value in stored.items()}
    if len(values) < len(stored):
        raise UsageError(f"{path} spells one option in two ways. Keep one of them.")
    for name in values.keys() - known:
        raise UsageError(f"{path} sets {name}, which is no option of this command. See --help.")
    return values
