"""Expected errors. Each message gives its subject, the problem and the remedy.

A message names an option as Python does, in backticks: `voxel_size`, or `device=cpu` with a value.
The command line and the docks each respell it in their own way.
"""

import re
from collections.abc import Callable

_OPTION = re.compile(r"`([a-z][a-z_]*)(?:=([^`]+))?`")


def respell_options(message: str, spell: Callable[[str, str | None], str]) -> str:
    """Replace each option that a message names by `spell(name, value)`."""
    return _OPTION.sub(lambda found: spell(found[1], found[2]), message)


def in_plain_words(message: str) -> str:
    """Respell options as a form labels them, for docks, pages and tables."""

    def label(name: str, value: str | None) -> str:
        return f"“{name.replace('_', ' ').capitalize()}{f': {value}' if value else ''}”"

    return respell_options(message, label)


class DlbrError(Exception):
    """A problem that the user can put right. Shells show it without a traceback."""


class UsageError(DlbrError):
    """The request itself is at fault, whatever the stacks hold."""


class UnreadableFile(DlbrError):
    """A file is absent, damaged, too large or of a kind that we do not read."""


class NotAVolume(DlbrError):
    """An image is a single plane or line."""


class MissingVoxelSize(DlbrError):
    """Neither the file nor the user gave a voxel size."""


class UnusableStack(DlbrError):
    """A stack was read but cannot be registered: it is empty, or its size is implausible."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""
