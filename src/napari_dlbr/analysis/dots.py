"""Where the dots of a region's plot go, for the panels, the page and the dock alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_dlbr.analysis.comparison import Comparison, Quantity

# Grey for the control, and then Okabe and Ito's palette for colour-blind readers.
COLOURS = ("#808080", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")

_SPREAD = 0.24
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Dots:
    """One group's brains that show the region. `rows` are their places in the cohort."""

    rows: np.ndarray
    places: np.ndarray
    values: np.ndarray


def dots_of(comparison: Comparison, quantity: Quantity, index: int) -> list[Dots]:
    """Group g lies around g on the x axis, and dots of like value are set well apart."""
    values, groups = comparison.values[quantity][:, index], []
    for place, members in enumerate(comparison.members.values()):
        rows = np.array(members)[np.isfinite(values[members])]
        rows = rows[np.argsort(values[rows])]
        offsets = 2 * ((0.5 + _GOLDEN * np.arange(len(rows))) % 1) - 1
        groups.append(Dots(rows, place + _SPREAD * offsets, values[rows]))
    return groups


def value_range(groups: Sequence[Dots]) -> tuple[float, float]:
    """The ends of an axis that holds zero and every dot."""
    values = np.concatenate([[0], *(dots.values for dots in groups)])
    return 1.1 * float(values.min()), 1.1 * float(values.max()) or 1.0
