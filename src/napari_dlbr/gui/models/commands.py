"""The `dlbr` command that a dock's entries amount to, and the files that it writes."""

import csv
import json
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import napari_dlbr as api
from napari_dlbr.core.options.base import Options

_CURVES = {
    "loss": "Loss",
    "local_nmi": "Likeness, network alone",
    "validation_error_um": "Error in µm, network alone",
}


@dataclass(frozen=True)
class StudyCommand:
    """A command that takes a folder of data and an output folder. Either may still be blank."""

    name: str
    data: str
    out: str
    values: dict[str, Any]

    @property
    def arguments(self) -> list[str]:
        words = [self.name, self.data or "DATA"]
        for name, value in ({"out": self.out or "DIR"} | self.values).items():
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            if isinstance(value, list):
                words += [flag, *value]
            else:
                words.append(flag if isinstance(value, bool) else f"{flag}={value}")
        return words

    def __str__(self) -> str:
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        return join(["dlbr", *self.arguments])

    def check(self, *models: type[Options]) -> None:
        """Refuse entries that the command would refuse, in the form's own terms."""
        if not self.data or not self.out:
            raise api.UsageError("Choose the data and an output folder.")
        for model in models:
            model.checked({k: v for k, v in self.values.items() if k in model.model_fields})

    def file(self, name: str) -> Path | None:
        """One of the run's files, if it is there."""
        path = Path(self.out) / name
        return path.absolute() if self.out and path.is_file() else None


def read_comparison(file: Path | None) -> tuple[list[list[str]], str]:
    """A finished run's scores on Register's scale, as rows of a table, and its verdict."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # it may not be ours
        stored = json.loads(file.read_bytes()) if file else {}
        rows = [
            [
                row["name"],
                f"{row['local_nmi']:.3f}",
                "unknown" if row["error_um"] is None else f"{row['error_um']:.1f} µm",
            ]
            for row in stored["scores"]
        ]
        return rows, stored["verdict"]
    return [], ""


def read_curves(file: Path | None) -> dict[str, np.ndarray]:
    """A training run's curves by their titles, each as rows of a step and a value."""
    curves = {}
    with suppress(OSError, ValueError, KeyError):  # it may be being replaced, or not be ours
        rows = list(csv.DictReader(file.read_text("utf-8").splitlines())) if file else []
        for name, title in _CURVES.items():
            points = np.array([(r["step"], r[name]) for r in rows if r.get(name)], float)
            if len(points) and np.isfinite(points).all():
                curves[title] = points
    return curves
