"""The `Register` dock."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from magicgui.widgets import ComboBox
from napari import Viewer
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

import napari_dlbr as api
from napari_dlbr.gui import source as sources
from napari_dlbr.gui.form import Form
from napari_dlbr.gui.layers import LayerData, prealigned_layer, result_layers, template_layer
from napari_dlbr.gui.outputs import Outputs
from napari_dlbr.gui.parts import Dock, button, choice, folded, open_dock, row, text_label
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.stage import Stage
from napari_dlbr.gui.worker import Runner

_MAIN = ("voxel_size", "template", "method", "device")
_WELCOME = "Choose a stack, or try File > Open Sample > DLBR brain registration."


class RegisterDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._listed: list[Layer | Path] = []
        self._chosen: Layer | Path | None = None
        self._shown_size = ""
        self._channels: tuple[str, ...] = ()
        self.result: api.Result | None = None

        self.stack, self.note = choice(), text_label()
        self.file = button("File…", self._choose_file, "A stack in any format.")
        self.folder = button("Folder…", self._choose_folder, "A folder of stacks, or of slices.")
        tip = api.Settings.model_fields["channel"].description
        channel = ComboBox(name="channel", label="Channel", choices=self._choices, tooltip=tip)
        self.form = Form(api.Settings, _MAIN, first=[channel])
        self.more = Form.of_the_rest(api.Settings, "channel", *_MAIN)
        self.run = button("Register", self._register)
        self.runner, self.scores = Runner(), Scores()
        self.outputs = Outputs(napari_viewer, self.runner, self.scores)
        self.stage = Stage(napari_viewer, self.scores)
        self.fill(
            row(self.stack, self.file, self.folder, grows=self.stack),
            self.note,
            self.form.native,
            folded("More options", self.more.native),
            self.run,
            self.runner,
            self.scores,
            self.outputs,
            grows=self.scores,
        )
        self.stack.activated.connect(lambda index: self.choose(self._listed[index]))
        self.runner.busy_changed.connect(self._update_buttons)
        events = napari_viewer.layers.events
        for changed in (events.inserted, events.removed, events.renamed):
            changed.connect(self._layers_changed)
        self._layers_changed()

    def choose(self, chosen: Layer | Path | None) -> None:
        """Work on a layer, a file or a folder, and show what it says of itself."""
        same, self._chosen = chosen is self._chosen, chosen
        self._listed = [*sources.candidates(self._viewer.layers)]
        self._listed += [chosen] if isinstance(chosen, Path) else []
        self.stack.clear()
        self.stack.addItems([each.name for each in self._listed])
        size, self._channels, note = None, (), _WELCOME
        if chosen is not None:
            self.stack.setCurrentIndex(self._listed.index(chosen))
            try:
                source = self._source()
                size, self._channels, note = source.voxel_size, source.channels, source.note
            except api.DlbrError as error:
                note = str(error)
        self.form.channel.reset_choices()
        self.note.setText(note)
        self.note.setVisible(bool(note))
        if not same:
            self._shown_size = " ".join(f"{step:.6g}" for step in size or ())
            self.form.voxel_size.value, self.form.channel.value = self._shown_size, ""
            if isinstance(chosen, Layer):
                self._offer_template(chosen.metadata.get("template"))
        self._update_buttons()

    def use_weights(self, method: str, weights: Path, template: str) -> None:
        self.form.method.value, self.more.weights.value = method, weights
        self.form.template.line_edit.value = template

    def _offer_template(self, name: str | None) -> None:
        """The sample brings its own template, which must not stay for a real stack."""
        line = self.form.template.line_edit
        if name or line.value == "stand-in":
            line.value = name or api.Settings().template

    def _choices(self, _: object) -> list[tuple[str, str]]:
        named = [(f"{n}: {name}", str(n)) for n, name in enumerate(self._channels, 1)]
        return [("the one that fits best", ""), *named]

    def _layers_changed(self) -> None:
        layers = sources.candidates(self._viewer.layers)
        kept = isinstance(self._chosen, Path) or self._chosen in layers
        self.choose(self._chosen if kept else next(iter(layers), None))

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose a stack")[0]:
            self.choose(Path(name))

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a folder of stacks"):
            self.choose(Path(name))

    def _source(self) -> sources.Source:
        if isinstance(self._chosen, Path):
            return sources.from_path(self._chosen)
        return sources.from_layer(self._chosen, self._viewer.layers)

    def _update_buttons(self) -> None:
        idle = not self.runner.busy
        self.run.setEnabled(idle and self._chosen is not None)
        for widget in (self.scores, self.outputs):
            widget.setVisible(self.result is not None)
            widget.setEnabled(idle)

    def _register(self) -> None:
        try:
            source, values = self._source(), self.form.values() | self.more.values()
            if source.voxel_size and self.form.voxel_size.value == self._shown_size:
                del values["voxel_size"]  # it is shown rounded
            elif "voxel_size" not in values and not source.is_batch:
                raise api.UsageError("Enter the voxel size, as z y x in micrometres.")
            settings = api.Settings.checked(source.options | values)
        except api.DlbrError as error:
            self.runner.say(str(error))
            return
        if source.is_batch:
            self._register_batch(source, settings)
            return
        meanwhile, show_pose = self.runner.meanwhile, self._show_pose

        def job(progress: api.Progress) -> tuple[api.Result, list[LayerData]]:
            template = api.template_for(settings, progress)

            def on_pose(affine: api.Transform, channel: api.Volume) -> None:
                layers = [template_layer(template.volume, template.name)]
                layers.append(prealigned_layer(affine, channel))
                meanwhile(partial(show_pose, layers, template.landmarks))

            stack = source.read()
            result = api.register(stack, template, settings, progress=progress, on_pose=on_pose)
            return result, result_layers(result, template.volume)[1:]

        self.stage.clear()
        self.runner.start(job, partial(self._show, source.grid))

    def _register_batch(self, source: sources.Source, settings: api.Settings) -> None:
        if not (out := QFileDialog.getExistingDirectory(self, "Choose a folder for the results")):
            return
        inputs = [Path(str(source.read()))]
        self.runner.start(
            lambda progress: api.register_batch(inputs, out, settings, progress=progress),
            lambda rows: self.runner.say(f"{len(rows)} stacks are done. See them under Review."),
        )
        open_dock(self._viewer, "Review").open_batch(Path(out))

    def _show_pose(self, layers: list[LayerData], landmarks: api.Landmarks) -> None:
        self.result = None
        self.stage.hide_others()
        self.stage.add(layers)
        self.stage.look_at(landmarks.points)
        self._update_buttons()

    def _hide_pose(self) -> None:
        for layer in self.stage.named("pre-aligned"):
            layer.visible = False

    def _show(self, shown: api.Grid | None, done: tuple[api.Result, list[LayerData]]) -> None:
        self.result, layers = done
        self.stage.add(layers)
        self.stage.later(self._hide_pose)
        self.stage.show_report(self.result.report)
        self.outputs.offer(self.result, shown)
        self._update_buttons()
