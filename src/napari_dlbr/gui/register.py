"""The `Register` dock."""

from functools import partial
from pathlib import Path

import numpy as np
from magicgui.widgets import ComboBox
from napari import Viewer
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

import napari_dlbr as api
from napari_dlbr.core.errors import in_plain_words
from napari_dlbr.gui.form import Form
from napari_dlbr.gui.layers import LayerData, prealigned_layer, result_layers, template_layer
from napari_dlbr.gui.models.registration import Registration
from napari_dlbr.gui.models.source import Source
from napari_dlbr.gui.outputs import Outputs
from napari_dlbr.gui.parts import Dock, TextLabel, button, choice, folded, open_dock, row
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.view import ResultView
from napari_dlbr.gui.worker import Runner

_MAIN = ("voxel_size", "template", "method", "device")


class RegisterDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.model = napari_viewer, Registration(napari_viewer.layers)
        self._shown: Layer | Path | None = None
        self.result: api.Result | None = None

        self.stack, self.note = choice(), TextLabel()
        self.file = button("File…", self._choose_file, "A stack in any format.")
        self.folder = button("Folder…", self._choose_folder, "A folder of stacks, or of slices.")
        tip = in_plain_words(api.Settings.model_fields["channel"].description or "")
        channel = ComboBox(name="channel", label="Channel", choices=self._channels, tooltip=tip)
        self.form = Form(api.Settings, _MAIN, first=[channel])
        self.more = Form.of_the_rest(api.Settings, "channel", *_MAIN)
        self.run = button("Register", self._register)
        self.runner, self.scores = Runner(), Scores()
        self.outputs = Outputs(napari_viewer, self.runner, self.scores)
        self.view = ResultView(napari_viewer, self.scores)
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
        self.stack.activated.connect(lambda index: self.choose(self.model.choices[index]))
        self.runner.busy_changed.connect(self._update_buttons)
        events = napari_viewer.layers.events
        for changed in (events.inserted, events.removed, events.renamed):
            changed.connect(self._layers_changed)
        self._layers_changed()

    def choose(self, chosen: Layer | Path | None) -> None:
        """Work on a layer, a file or a folder, and show what it says of itself."""
        model, template = self.model, self.form.template.line_edit
        model.choose(chosen)
        self.stack.clear()
        self.stack.addItems([each.name for each in model.choices])
        self.stack.setCurrentIndex(model.choices.index(model.chosen) if model.choices else -1)
        self.form.channel.reset_choices()
        self.note.setText(model.note)
        if model.chosen is not self._shown:
            self._shown, template.value = model.chosen, model.template(template.value)
            self.form.voxel_size.value, self.form.channel.value = model.voxel_size_text, ""
        self._update_buttons()

    def use_weights(self, method: str, weights: Path, template: str) -> None:
        self.form.method.value, self.more.weights.value = method, weights
        self.form.template.line_edit.value = template

    def _channels(self, _: object) -> list[tuple[str, str]]:
        return self.model.channel_choices()

    def _layers_changed(self) -> None:
        self.choose(self.model.chosen)

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose a stack")[0]:
            self.choose(Path(name))

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a folder of stacks"):
            self.choose(Path(name))

    def _update_buttons(self) -> None:
        idle = not self.runner.busy
        self.run.setEnabled(idle and self.model.chosen is not None)
        for widget in (self.scores, self.outputs):
            widget.setVisible(self.result is not None)
            widget.setEnabled(idle)

    def _register(self) -> None:
        try:
            source, settings = self.model.prepare(self.form.values() | self.more.values())
        except api.DlbrError as error:
            return self.runner.say(str(error))
        if source.is_batch:
            return self._register_batch(source, settings)
        in_main_thread, show_pose = self.runner.in_main_thread, self._show_pose

        def job(progress: api.Progress) -> tuple[api.Result, list[LayerData]]:
            from napari_dlbr.workflows.inputs import template_for

            template = template_for(settings, progress)

            def on_pose(affine: api.Transform, channel: api.Volume) -> None:
                layers = [template_layer(template.volume, template.name)]
                layers.append(prealigned_layer(affine, channel))
                in_main_thread(partial(show_pose, layers, template.landmarks.points))

            stack = source.read()
            result = api.register(stack, template, settings, progress=progress, on_pose=on_pose)
            return result, result_layers(result, template.volume)[1:]

        self.view.clear()
        self.runner.start(job, partial(self._show, source.grid))

    def _register_batch(self, source: Source, settings: api.Settings) -> None:
        if not (out := QFileDialog.getExistingDirectory(self, "Choose a folder for the results")):
            return
        inputs = [Path(str(source.read()))]
        self.runner.start(
            lambda progress: api.register_batch(inputs, out, settings, progress=progress),
            lambda rows: self.runner.say(f"{len(rows)} stacks are done. See them under Review."),
        )
        open_dock(self._viewer, "Review").open_batch(Path(out))

    def _show_pose(self, layers: list[LayerData], landmarks: np.ndarray) -> None:
        self.result = None
        self.view.hide_others()
        self.view.add(layers)
        self.view.look_at(landmarks)
        self._update_buttons()

    def _hide_pose(self) -> None:
        for layer in self.view.named("pre-aligned"):
            layer.visible = False

    def _show(self, shown: api.Grid | None, done: tuple[api.Result, list[LayerData]]) -> None:
        self.result, layers = done
        self.view.add(layers)
        self.view.later(self._hide_pose)
        self.view.show_report(self.result.report)
        self.outputs.offer(self.result, shown)
        self._update_buttons()
