"""A trained network, with what must be known to use it."""

from dataclasses import dataclass
from typing import Any

from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks.base import Network


@dataclass(frozen=True, eq=False)
class Weights:
    """`record` holds the training data's description and the scores; `checksum`, the file's."""

    network: Network
    recipe: Recipe
    record: dict[str, Any]
    checksum: str = ""

    @property
    def stacks_seen(self) -> list[str]:
        """The hashes of the stacks that shaped these weights, or those that they started from."""
        uses = ("training", "validation", "earlier")
        return [stack for use in uses for stack in self.record.get(f"{use}_stacks", [])]
