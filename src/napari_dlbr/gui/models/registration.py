"""What the Register dock works on, and the settings that follow from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Layer

import napari_dlbr as api
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.gui.models.methods import applies
from napari_dlbr.gui.models.source import Source, from_layers, from_path, stacks_among

if TYPE_CHECKING:
    from napari_dlbr.workflows.registrar import Registrar

_WELCOME = "Choose a stack, or try File > Open Sample > napari-dlbr."


class Registration:
    """Follows a viewer's layers. `source` is None while there is nothing to register.

    `choices` has the first layer of each open stack. `weights` holds the user's own for each
    network, so that they never reach another method.
    """

    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers
        self.weights: dict[str, str] = {}
        self.axes: str | None = None
        self._sample_template: str | None = None
        self.choose(None)

    def choose(self, chosen: Layer | Path | None) -> None:
        """Work on a layer's stack, a file or a folder. If it is gone, take the newest stack."""
        stacks = stacks_among(self._layers)
        self.choices: list[Layer | Path] = [stack[0] for stack in stacks]
        self.layers: list[Layer] = []
        self.source: Source | None = None
        if isinstance(chosen, Path):
            self.choices.append(chosen)
        else:
            self.layers = next((s for s in stacks if chosen in s), stacks[-1] if stacks else [])
            chosen = next(iter(self.layers), None)
        self.chosen, self.note = chosen, _WELCOME
        try:
            if chosen is not None:
                self.source = (
                    from_layers(self.layers) if self.layers else from_path(Path(chosen), self.axes)
                )
                self.note = self.source.note
        except api.DlbrError as error:
            self.note = str(error)

    @property
    def file(self) -> Path | None:
        """The file or folder that the chosen stack came from, if it came from one."""
        return self.layers[0].metadata.get("path") if self.layers else self.chosen

    @property
    def voxel_size_text(self) -> str:
        size = self.source.voxel_size if self.source else None
        return " ".join(f"{step:.6g}" for step in size or ())

    def channel_choices(self) -> list[tuple[str, str]]:
        names = enumerate(self.source.channels if self.source else (), 1)
        return [("the one that fits best", ""), *((f"{n}: {name}", str(n)) for n, name in names)]

    def template(self, current: str) -> str:
        """The template to offer. The sample brings its own, which must not stay for real stacks."""
        own = self.layers[0].metadata.get("template") if self.layers else None
        usual = api.Settings().template if current == self._sample_template else current
        self._sample_template = own
        return own or usual

    def applies(self, option: str, method: str) -> bool:
        """Whether an option has any effect with this method and this source."""
        if option in ("series", "time_point"):
            return isinstance(self.chosen, Path)
        return self.file is not None if option == "axes" else applies(option, method)

    def prepare(self, values: dict[str, Any]) -> tuple[Source, api.Settings]:
        """Check the form's values against the source as it is now."""
        self.axes = values.get("axes")
        self.choose(self.chosen)
        if (source := self.source) is None:
            raise api.UsageError(self.note)
        if values.get("voxel_size") == self.voxel_size_text.split():
            values = values | {"voxel_size": None}  # the form shows it rounded
        elif "voxel_size" not in values and not source.is_batch:
            raise api.UsageError("Enter the voxel size, as z y x in micrometres.")
        return source, api.Settings.checked(source.options | values)


class KeptRegistrar:
    """Keeps a Registrar while its settings, and the files that they name, stay the same."""

    def __init__(self) -> None:
        self._registrar: Registrar | None = None
        self._state: dict[str, object] = {}

    def get(self, settings: api.Settings, progress: api.Progress) -> Registrar:
        from napari_dlbr.workflows.inputs import template_for
        from napari_dlbr.workflows.registrar import Registrar

        state: dict[str, object] = {name: (value, _dates(value)) for name, value in settings}
        changed = {name for name in state if state[name] != self._state.get(name)}
        if self._registrar is None or changed & TemplateOptions.model_fields.keys():
            self._registrar = Registrar(template_for(settings, progress), settings)
        elif changed:
            self._registrar = Registrar(self._registrar.template, settings)
        self._state = state
        return self._registrar


def _dates(value: object) -> list[int]:
    """When a file, or each file in a folder, was last written. Other values have no dates."""
    if not isinstance(value, str | Path) or not (path := Path(value)).exists():
        return []
    return [file.stat().st_mtime_ns for file in (path.glob("*.*") if path.is_dir() else [path])]
