"""Run a method in another process, so that a crash or a hang costs one case and no more."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic

import numpy as np

from napari_dlbr.backend.processes import kill_tree
from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.progress import Progress
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.transforms import load_transform
from napari_dlbr.study.benchmark import child


def run_isolated(
    settings: Settings, moving: Volume, fixed: Volume | None, limit: float, progress: Progress
) -> tuple[Transform, dict[str, float]]:
    """The map and what it cost. The default method takes a raw channel, and no `fixed`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = {"settings": settings.model_dump(mode="json"), "grid": asdict(moving.grid)}
        (folder / child.JOB_FILE).write_text(json.dumps(job | {"name": moving.name}))
        np.save(folder / child.MOVING_FILE, moving.data)
        if fixed is not None:
            np.save(folder / child.FIXED_FILE, fixed.data)
        run_module(child.__name__, folder, limit, progress)
        try:
            transform = load_transform(folder)
        except DlbrError as error:
            raise DlbrError(f"Its map is unusable: {error.__cause__}.") from error
        return transform, json.loads((folder / child.COSTS_FILE).read_bytes())


def run_module(module: str, folder: Path, limit: float, progress: Progress) -> None:
    """Run one of our modules on the job in `folder`, for at most `limit` seconds."""
    with (folder / "log").open("w+", encoding="utf-8", errors="replace") as log:
        command = [sys.executable, "-m", module, str(folder)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        if status := _wait(process, limit, progress):
            log.seek(0)
            last = "".join(log.read().strip().splitlines()[-1:])
            raise DlbrError(f"It ended with status {status}. {last[-400:]}".strip())


def _wait(process: subprocess.Popen[bytes], limit: float, progress: Progress) -> int:
    start = monotonic()
    try:
        while monotonic() - start < limit:
            progress("", 0.0)
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
        raise DlbrError(f"It was stopped at the time limit of {limit:g} s.")
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
            process.wait()
