"""The batch under review: its brains, which of them is shown, and what can be done to it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import napari_dlbr as api
from napari_dlbr.gui.layers import LayerData, tags
from napari_dlbr.gui.layers.result import Brain, channel_layers, named_after, result_layers
from napari_dlbr.gui.models.pairs import Pairing
from napari_dlbr.io.reports import REPORT_FILE
from napari_dlbr.io.summary import Outcome, mixed_slices

COLUMNS = ("Brain", "Group", "Status", "Decision")
BEFORE = "before the repair"


@dataclass(frozen=True, eq=False)
class Loaded:
    """A brain with its layers. `version` tells whether its folder has changed since."""

    brain: Brain
    layers: list[LayerData]
    version: object


@dataclass
class Review:
    """`rows` are worst first. `shown` names the brain that is `loaded`, or is being read."""

    batch: Path = Path()
    rows: list[Outcome] = field(default_factory=list)
    index: int = -1
    shown: str = ""
    loaded: Loaded | None = None
    pairing: Pairing | None = None
    wanted: str = ""
    """The brain to go to once it is listed."""
    _ready: dict[str, Loaded] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> Review:
        """Review a batch's folder, or start at one result in it."""
        if (folder / REPORT_FILE).exists():
            return cls(folder.parent, wanted=folder.name)
        return cls(folder)

    @property
    def current(self) -> Outcome | None:
        return self.rows[self.index] if 0 <= self.index < len(self.rows) else None

    @property
    def folder(self) -> Path:
        return self.batch / self.shown

    def update(self, rows: list[Outcome]) -> None:
        """Take a new list of brains, and stay on the same one wherever it has moved."""
        names = [row.result or row.input for row in rows]
        name = self.wanted or (self.current and (self.current.result or self.current.input))
        self.index = names.index(name) if name in names else -1 if self.rows else 0
        self.rows, self.wanted = rows, "" if rows else self.wanted

    def cells(self) -> list[tuple[str, ...]]:
        return [(r.result or Path(r.input).name, r.group, r.status, r.decision) for r in self.rows]

    def tally(self) -> str:
        counts = Counter(row.status for row in self.rows)
        return ", ".join(f"{n} {status}" for status, n in counts.items()) or "No results yet."

    def warning(self) -> str:
        return mixed_slices(self.rows)

    def possible(self) -> dict[str, bool]:
        """Whether each of the dock's actions makes sense now."""
        shown = self.loaded is not None
        repaired = bool(self.loaded and self.loaded.brain.report.provenance.edits)
        roles = [x[1]["metadata"][tags.ROLE] for x in self.loaded.layers] if self.loaded else []
        return {
            "mean": bool(self.rows),
            "accept": shown,
            "reject": shown,
            "place": shown,
            "refit": self.pairing is not None,
            "undo": repaired,
            "before": self.pairing is None and BEFORE in roles,
        }

    def ready(self, name: str) -> Loaded | None:
        """A brain that has been read already, unless its folder has changed since."""
        loaded = self._ready.get(name)
        return loaded if loaded and loaded.version == _version(self.batch / name) else None

    def decide(self, name: str, decision: Literal["accepted", "rejected"], reason: str) -> None:
        """Accept or reject a brain, in any thread."""
        folder, loaded = self.batch / name, self.ready(name)
        report = api.review_result(folder, decision, reason)
        if loaded is not None:
            brain = replace(loaded.brain, report=report)
            self._ready[name] = Loaded(brain, loaded.layers, _version(folder))

    def following(self) -> str:
        """The next brain in the list that has a result, if it has not been read yet."""
        name = next((row.result for row in self.rows[self.index + 1 :] if row.result), "")
        return "" if not name or self.ready(name) else name

    def read(self, name: str) -> Loaded:
        """Read a brain, in any thread. The last three are kept, so that stepping is quick."""
        folder, kept = self.batch / name, list(self._ready.items())
        version = _version(folder)
        brain = Brain.load(folder, kept[-1][1].brain if kept else None)
        layers = result_layers(brain)
        if brain.report.provenance.edits:
            layers[1:1] = _before_repair(folder, brain)
        loaded = Loaded(brain, layers, version)
        self._ready = dict([*kept[-2:], (name, loaded)])
        return loaded


def _before_repair(folder: Path, brain: Brain) -> list[LayerData]:
    from napari_dlbr.workflows.repair import before_repair  # imports torch

    if (earlier := before_repair(folder)) is None:
        return []
    data, style, kind = channel_layers(Brain.load(earlier, brain))[0]
    style |= {"name": BEFORE, "visible": False, "metadata": {tags.ROLE: BEFORE}}
    return [named_after(brain.name, (data, style, kind))]


def _version(folder: Path) -> object:
    return [file.stat().st_mtime_ns for file in folder.glob(REPORT_FILE)]
