"""How far specimens of each quality stray from their template.

Lengths are in µm for a nervous system 500 µm long, and scale with the template.
"""

from dataclasses import dataclass

REFERENCE_LENGTH = 500.0
REFERENCE_VOXEL = (2.2, 0.914, 0.914)


@dataclass(frozen=True)
class Tier:
    warp: float
    """The smooth warp's RMS length over the tissue."""
    swing: float
    """The most that the cord's tip swings."""
    depth_loss: float
    """The share of the signal that is lost by the last slice."""
    photons: float
    """Photons in a reference voxel at full intensity."""
    size: float
    """The most that an axis grows or shrinks, as a logarithm; likewise the next one."""
    gamma: float
    unevenness: float
    """The spread of the staining's logarithm over tens of micrometres."""
    texture: float
    """The same over a few micrometres: structure that the template does not have."""
    debris: int
    discs: int
    """The most pieces of foreign tissue that stay attached."""
    lobe_swing: float
    """The most that an optic lobe of a lifelike specimen swings."""


TIERS = {
    "good": Tier(5, 20, 0.25, 200, 0.08, 0.15, 0.10, 0.06, 0, 0, 15),
    "medium": Tier(7, 40, 0.50, 60, 0.12, 0.25, 0.20, 0.10, 5, 1, 25),
    "poor": Tier(9, 65, 0.70, 20, 0.16, 0.35, 0.30, 0.15, 15, 2, 35),
}
