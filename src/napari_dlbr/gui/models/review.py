"""The batch under review: its brains, which of them is shown, and what can be done to it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import napari_dlbr as api
from napari_dlbr.gui.models.pairs import Pairing
from napari_dlbr.io.summary import Outcome


@dataclass
class Review:
    """`rows` are worst first. `shown` names the brain of `result`, or the one being read."""

    batch: Path = Path()
    rows: list[Outcome] = field(default_factory=list)
    index: int = -1
    shown: str = ""
    result: api.Result | None = None
    pairing: Pairing | None = None

    @property
    def current(self) -> Outcome | None:
        return self.rows[self.index] if 0 <= self.index < len(self.rows) else None

    def update(self, rows: list[Outcome]) -> None:
        """Take a new list of brains, and stay on the same one wherever it has moved."""
        names = [row.result or row.input for row in rows]
        name = self.current and (self.current.result or self.current.input)
        self.index = names.index(name) if name in names else -1 if self.rows else 0
        self.rows = rows

    def labels(self) -> list[str]:
        return [
            f"{row.status}: {row.result or Path(row.input).name}"
            + f" ({row.decision})" * bool(row.decision)
            for row in self.rows
        ]

    def tally(self) -> str:
        counts = Counter(row.status for row in self.rows)
        return ", ".join(f"{n} {status}" for status, n in counts.items()) or "No results yet."

    def possible(self) -> dict[str, bool]:
        """Whether each of the dock's actions makes sense now."""
        shown = self.result is not None
        repaired = bool(self.result and self.result.report.provenance.edits)
        pairs = {"place": shown and not self.pairing, "refit": shown and bool(self.pairing)}
        decisions = {"accept": shown, "reject": shown, "undo": repaired, "before": repaired}
        return {"mean": bool(self.rows)} | pairs | decisions
