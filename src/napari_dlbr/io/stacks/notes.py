"""Custom header fields, for what a format has no field of its own."""

import json
from collections.abc import Mapping
from typing import Any

from napari_dlbr.core.grid import IDENTITY
from napari_dlbr.core.volume import Volume

ORIGIN, DIRECTION, CHANNELS = "dlbr_origin_um_zyx", "dlbr_direction_zyx", "dlbr_channels"


def make_notes(volume: Volume, *keys: str) -> dict[str, str]:
    """Each value is JSON in plain ASCII, which any header can hold."""
    grid = volume.grid
    values = {ORIGIN: grid.origin, DIRECTION: grid.direction, CHANNELS: volume.channels}
    return {key: json.dumps(values[key]) for key in keys}


def read_note(notes: Mapping[str, Any], key: str) -> Any:
    absent = {ORIGIN: (0.0, 0.0, 0.0), DIRECTION: IDENTITY, CHANNELS: ()}
    return json.loads(notes[key]) if key in notes else absent[key]
