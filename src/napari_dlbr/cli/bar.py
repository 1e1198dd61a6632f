"""Progress on a terminal."""

import os
import sys
from typing import Self

from tqdm import tqdm

from napari_dlbr.cli.flags import with_flags


class Bar:
    """One line that follows the current stage.

    Where no terminal shows it, it stays silent. With `DLBR_PROGRESS=lines`, for a log or a dock,
    each new percent gets a line.
    """

    def __init__(self) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        self._bar = tqdm(total=1.0, bar_format=layout, leave=False, disable=None, miniters=0)
        self._stage = self._line = ""
        self._in_lines = os.environ.get("DLBR_PROGRESS") == "lines"
        self.prefix = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def __call__(self, stage: str, fraction: float) -> None:
        if self._in_lines and (line := f"progress: {stage} {fraction:.0%}") != self._line:
            self._line = line
            self.say(line)
        self._bar.n = min(fraction, 1.0)
        if stage != self._stage:
            self._stage = stage
            self._bar.set_description_str(self.prefix + stage)
        self._bar.update(0)

    def say(self, text: str, *, error: bool = False) -> None:
        stream = sys.stderr if error else sys.stdout
        tqdm.write(with_flags(text), stream)
        stream.flush()
