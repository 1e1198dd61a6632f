"""Options models as widgets, with their defaults, choices and help."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, Widget
from qtpy.QtWidgets import QLabel

import napari_dlbr as api
from napari_dlbr.core.errors import in_plain_words
from napari_dlbr.core.methods import GRIDS, display_name
from napari_dlbr.core.options.base import Options
from napari_dlbr.gui.models.forms import changed_values

_LABEL_WIDTH = 88
_FOLDERS = ("template", "cache")
_HINTS = {"grid": "z y x", "crop": "z y x", "start_from": "nothing, shipped, or a file"}


class Form(Container):
    """Some of a model's fields. Numbers are typed as text, so that blank can mean not given."""

    def __init__(
        self, model: type[Options], names: Iterable[str], first: Iterable[Widget] = ()
    ) -> None:
        self._model = model
        super().__init__(widgets=[*first, *(_widget(model, name) for name in names)])
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(3)
        labels = self.native.findChildren(QLabel)
        width = max((label.sizeHint().width() for label in labels), default=0)
        for label in labels:
            label.setMinimumWidth(max(width, _LABEL_WIDTH))

    @classmethod
    def of_the_rest(cls, model: type[Options], *shown: str) -> Form:
        return cls(model, [name for name in model.model_fields if name not in shown])

    def values(self) -> dict[str, Any]:
        """What differs from the defaults, for the model to convert and check."""
        entries = {
            w.name: text_of(w) if isinstance(w, FileEdit | LineEdit) else w.value for w in self
        }
        return changed_values(self._model, entries)


def text_of(widget: FileEdit | LineEdit) -> str:
    return str(getattr(widget, "line_edit", widget).value).strip()


def path_edit(name: str, hint: str, *, folder: bool = True, **more: Any) -> FileEdit:
    mode = FileDialogMode.EXISTING_DIRECTORY if folder else FileDialogMode.EXISTING_FILE
    edit = FileEdit(mode=mode, name=name, **more)
    edit.choose_btn.text = "…"
    edit.line_edit.native.setPlaceholderText(hint)
    return edit


def _widget(model: type[Options], name: str) -> Widget:
    field, kind = model.model_fields[name], model.kind_of(name)
    label, default = name.replace("_", " ").capitalize(), field.default
    common: dict[str, Any] = {"name": name, "tooltip": in_plain_words(field.description or "")}
    if kind is bool:
        return CheckBox(value=default, text=label, **common)
    if get_origin(kind) is Literal:
        choices = [(display_name(each), each) for each in get_args(kind)]
        if name == "preset":
            choices = [("{}, {} × {} × {}".format(n, *grid), n) for n, grid in GRIDS.items()]
        choices = [("automatic", "")] * (default is None) + choices
        return ComboBox(value=default or "", choices=choices, label=label, **common)
    text = "" if default is None else str(default)
    if kind is Path or name in _FOLDERS:
        folder = name in _FOLDERS or (name, model) == ("weights", api.Study)
        edit = path_edit(hint="", folder=folder, label=label, **common)
        edit.line_edit.value = text
        return edit
    line = LineEdit(value=text, label=label, **common)
    usual_hint = "z y x in µm" if get_origin(kind) is tuple else "automatic"
    line.native.setPlaceholderText(_HINTS.get(name, usual_hint))
    return line
