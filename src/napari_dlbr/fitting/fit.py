"""What each stage hands to the next."""

from dataclasses import dataclass

from napari_dlbr.backend.image import Image
from napari_dlbr.core.transform import Transform


@dataclass(frozen=True, eq=False)
class Fit:
    """A map, with the index of the reference channel and that channel as `Target.reduce` gives it.

    `other_pose` and `other_channel` say how well the runners-up fitted, as shares of the winner.
    """

    transform: Transform
    channel: int
    reduced: Image
    refined: bool = False
    other_pose: float = 0.0
    other_channel: tuple[int, float] | None = None
