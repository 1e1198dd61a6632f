"""The list of methods as the docks show it: grouped, described, and with what each one lacks."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

from napari_dlbr.core.methods import METHOD_OPTIONS, METHODS, Method, display_name


@dataclass(frozen=True)
class Entry:
    """A line of the list. A group's heading has no `name`."""

    label: str
    name: str = ""
    tip: str = ""
    usable: bool = False


def method_entries(with_weights: Collection[str] = ()) -> list[Entry]:
    """Every method under its heading. `with_weights` names networks that the user has trained."""
    entries = []
    for group, methods in groupby(METHODS.values(), lambda method: method.group):
        entries.append(Entry(group))
        entries += [_entry(method, method.name in with_weights) for method in methods]
    return entries


def applies(option: str, method: str) -> bool:
    return option not in METHOD_OPTIONS or option in METHODS[method].options


def applies_to_training(option: str, network: str) -> bool:
    """The default method's network has a grid of its own."""
    return option not in ("grid", "preset") or applies(option, network)


def _entry(method: Method, trained: bool) -> Entry:
    name = display_name(method.name)
    if problem := method.missing():
        needed = method.program or method.package
        return Entry(f"{name} (needs {needed}): {method.description}", method.name, problem)
    if method.is_network and not (method.weights_ship or trained):
        tip = "Train it, and choose its file under “Weights”."
        return Entry(f"{name} (needs weights): {method.description}", method.name, tip)
    return Entry(f"{name}: {method.description}", method.name, method.description, usable=True)
