"""Sorting and listing the names of brains, groups and regions."""

from collections.abc import Sequence

_LISTED = 6


def in_alphabet(name: str) -> tuple[str, str]:
    """A key for sorting names with no regard to their case."""
    return name.casefold(), name


def list_some(names: Sequence[object]) -> str:
    """The first few names for a message, and how many more there are."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(str, names[:_LISTED])) + more
