"""Stacks of any format, found, described, read and written.

A format's library is imported only when a file of that format is met.
"""

from napari_dlbr.io.stacks.channels import stack_name
from napari_dlbr.io.stacks.discovery import find_stacks, find_unreadable, is_stack, stack_files
from napari_dlbr.io.stacks.reading import describe, read_stack, renumbered_series
from napari_dlbr.io.stacks.series import SeriesInfo
from napari_dlbr.io.stacks.writing import check_writable, write_volume

__all__ = [
    "SeriesInfo",
    "check_writable",
    "describe",
    "find_stacks",
    "find_unreadable",
    "is_stack",
    "read_stack",
    "renumbered_series",
    "stack_files",
    "stack_name",
    "write_volume",
]
