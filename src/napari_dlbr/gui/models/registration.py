"""What the Register dock works on, and the settings that follow from it."""

from pathlib import Path
from typing import Any

from napari.layers import Layer

import napari_dlbr as api
from napari_dlbr.gui.models.source import Source, candidates, from_layer, from_path

_WELCOME = "Choose a stack, or try File > Open Sample > DLBR brain registration."


class Registration:
    """Follows a viewer's layers. `source` is None while there is nothing to register."""

    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers
        self.choose(None)

    def choose(self, chosen: Layer | Path | None) -> None:
        """Work on a layer, a file or a folder. Without one that is there, take the first layer."""
        self.choices: list[Layer | Path] = [*candidates(self._layers)]
        self.choices += [chosen] if isinstance(chosen, Path) else []
        self.chosen = chosen = chosen if chosen in self.choices else next(iter(self.choices), None)
        self.source: Source | None = None
        try:
            if chosen is None:
                raise api.UsageError(_WELCOME)
            is_path = isinstance(chosen, Path)
            self.source = from_path(chosen) if is_path else from_layer(chosen, self._layers)
            self.note = self.source.note
        except api.DlbrError as error:
            self.note = str(error)

    @property
    def voxel_size_text(self) -> str:
        size = self.source.voxel_size if self.source else None
        return " ".join(f"{step:.6g}" for step in size or ())

    def channel_choices(self) -> list[tuple[str, str]]:
        names = enumerate(self.source.channels if self.source else (), 1)
        return [("the one that fits best", ""), *((f"{n}: {name}", str(n)) for n, name in names)]

    def template(self, current: str) -> str:
        """The template to offer. The sample brings its own, which must not stay for real stacks."""
        if not isinstance(self.chosen, Layer):
            return current
        usual = api.Settings().template if current == "stand-in" else current
        return self.chosen.metadata.get("template", usual)

    def prepare(self, values: dict[str, Any]) -> tuple[Source, api.Settings]:
        """Check the form's values against the source as it is now."""
        self.choose(self.chosen)
        if (source := self.source) is None:
            raise api.UsageError(self.note)
        if values.get("voxel_size") == self.voxel_size_text.split():
            values = values | {"voxel_size": None}  # the form shows it rounded
        elif "voxel_size" not in values and not source.is_batch:
            raise api.UsageError("Enter the voxel size, as z y x in micrometres.")
        return source, api.Settings.checked(source.options | values)
