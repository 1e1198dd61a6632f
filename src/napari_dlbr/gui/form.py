"""Options models as widgets, with their defaults, choices and help."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit, Widget
from qtpy.QtWidgets import QLabel, QWidget

import napari_dlbr as api
from napari_dlbr.core.errors import in_plain_words
from napari_dlbr.core.methods import GRIDS, display_name
from napari_dlbr.core.options.base import Options
from napari_dlbr.gui.models.forms import changed_values

_LABEL_WIDTH = 88
_FOLDERS = ("template", "cache")
_HINTS = {
    "grid": "z y x",
    "crop": "z y x",
    "part": "automatic; or cord, lobes, …",
    "axes": "as the file says; or such as ZYXC",
    "weights": "as shipped, or your own",
    "start_from": "nothing, shipped, or a file",
}


class Form(Container):
    """Some of a model's fields. Numbers are typed as text, so that blank can mean not given."""

    def __init__(
        self,
        model: type[Options],
        names: Iterable[str],
        first: Iterable[Widget] = (),
        own: Mapping[str, Widget] = {},
    ) -> None:
        """`first` come before the fields, and `own` stand in for the usual widgets of some."""
        self.model, self._hidden = model, set[str]()
        fields = [_described(own.get(name), model, name) for name in names]
        super().__init__(widgets=[*first, *fields])
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(3)
        labels = self.native.findChildren(QLabel)
        width = max((label.sizeHint().width() for label in labels), default=0)
        for label in labels:
            label.setMinimumWidth(max(width, _LABEL_WIDTH))

    @classmethod
    def of_the_rest(cls, model: type[Options], *shown: str) -> Form:
        return cls(model, [name for name in model.model_fields if name not in shown])

    def show_only(self, applies: Callable[[str], bool]) -> None:
        """Hide the fields that do not apply. What is hidden is left out of `values`."""
        for widget in self:
            if applies(widget.name) == (widget.name in self._hidden):
                self._hidden ^= {widget.name}
                widget.visible = widget.name not in self._hidden

    def values(self) -> dict[str, Any]:
        """What differs from the defaults, for the model to convert and check."""
        entries = {
            widget.name: text_of(widget)
            if isinstance(widget, FileEdit | LineEdit)
            else widget.value
            for widget in self
            if widget.name not in self._hidden and hasattr(widget, "value")
        }
        return changed_values(self.model, entries)


def wrapped(native: QWidget) -> Widget:
    """A Qt widget as a row of a form. The form does not read its value."""
    holder: Container = Container(layout="horizontal", labels=False)
    holder.margins = (0, 0, 0, 0)
    holder.native.layout().addWidget(native)
    return holder


def text_of(widget: FileEdit | LineEdit) -> str:
    return str(getattr(widget, "line_edit", widget).value).strip()


def path_edit(name: str, hint: str, *, folder: bool = True, **more: Any) -> FileEdit:
    mode = FileDialogMode.EXISTING_DIRECTORY if folder else FileDialogMode.EXISTING_FILE
    edit = FileEdit(mode=mode, name=name, **more)
    edit.choose_btn.text = "…"
    edit.line_edit.native.setPlaceholderText(hint)
    return edit


def _described(own: Widget | None, model: type[Options], name: str) -> Widget:
    widget = _widget(model, name) if own is None else own
    widget.name, widget.label = name, name.replace("_", " ").capitalize()
    if isinstance(widget, CheckBox):
        widget.text = widget.label
    widget.tooltip = in_plain_words(model.model_fields[name].description or "")
    return widget


def _widget(model: type[Options], name: str) -> Widget:
    default, kind = model.model_fields[name].default, model.kind_of(name)
    if kind is bool:
        return CheckBox(value=default)
    if get_origin(kind) is Literal:
        choices = [(display_name(each), each) for each in get_args(kind)]
        if name == "preset":
            choices = [("{}, {} × {} × {}".format(n, *grid), n) for n, grid in GRIDS.items()]
        return ComboBox(
            value=default or "", choices=[("automatic", "")] * (default is None) + choices
        )
    text = "" if default is None else str(default)
    if kind is Path or name in _FOLDERS:
        folder = name in _FOLDERS or (name, model) == ("weights", api.Study)
        edit = path_edit(name, _HINTS.get(name, ""), folder=folder)
        edit.line_edit.value = text
        return edit
    line = LineEdit(value=text)
    usual_hint = "z y x in µm" if get_origin(kind) is tuple else "automatic"
    line.native.setPlaceholderText(_HINTS.get(name, usual_hint))
    return line
