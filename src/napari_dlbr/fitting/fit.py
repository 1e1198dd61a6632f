"""What each stage hands to the next."""

from dataclasses import dataclass

from napari_dlbr.backend.image import Image
from napari_dlbr.core.transform import Transform


@dataclass(frozen=True)
class Doubts:
    """What else the search found."""

    other_pose: float = 0.0
    """The winner's misfit as a share of the next pose's, so that 1 is a tie, and more a defeat."""
    other_pose_um: float = 0.0
    """How far the next pose lies from the winner, on average."""
    other_channel: tuple[int, float] | None = None
    """The next channel's index, and its score as a share of the winner's."""
    second_brain: tuple[float, ...] | None = None
    """The middle of another brain in the same scan, in µm."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A map, with the reference channel's index, and that channel as `Target.reduce` gives it."""

    transform: Transform
    channel: int
    reduced: Image
    refined: bool = False
    doubts: Doubts = Doubts()
