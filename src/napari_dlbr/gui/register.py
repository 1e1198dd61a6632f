"""The Register dock."""

from functools import partial
from importlib import import_module
from pathlib import Path

from magicgui.widgets import ComboBox
from napari import Viewer
from napari.layers import Image, Layer
from napari.qt.threading import create_worker
from napari.utils.events import Event
from qtpy.QtWidgets import QFileDialog

import napari_dlbr as api
from napari_dlbr.gui.form import Form, text_of, wrapped
from napari_dlbr.gui.layers import LayerData, tags
from napari_dlbr.gui.layers.result import (
    Brain,
    named_after,
    prealigned_layer,
    result_layers,
    template_layer,
)
from napari_dlbr.gui.method_list import MethodBox
from napari_dlbr.gui.models.display import frame_template
from napari_dlbr.gui.models.opening import read_stacks
from napari_dlbr.gui.models.registration import KeptRegistrar, Registration
from napari_dlbr.gui.models.source import Source, name_of
from napari_dlbr.gui.outputs import Outputs
from napari_dlbr.gui.parts import Dock, TextLabel, button, choice, folded, open_dock, row
from napari_dlbr.gui.scores import Scores
from napari_dlbr.gui.view import ResultView
from napari_dlbr.gui.worker import Runner

_MAIN = ("channel", "voxel_size", "part", "template", "method", "weights")


class RegisterDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.model = napari_viewer, Registration(napari_viewer.layers)
        self._registrar = KeptRegistrar()
        self._filled_for: Layer | Path | None = None
        self._result_for: Layer | Path | None = None
        self.result: api.Result | None = None

        self.stack, self.note, self.methods = choice(), TextLabel(quiet=True), MethodBox()
        self.file = button("File…", self._choose_file, "Open a stack in any format.")
        self.folder = button("Folder…", self._choose_folder, "A folder of stacks, or of slices.")
        own = {"channel": ComboBox(choices=self._channels), "method": wrapped(self.methods)}
        self.form = Form(api.Settings, _MAIN, own=own)
        self.more = Form.of_the_rest(api.Settings, *_MAIN)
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
        self.stack.activated.connect(lambda index: self._look_at(self.model.choices[index]))
        self.methods.currentIndexChanged.connect(self._method_changed)
        self.form.weights.changed.connect(self._weights_changed)
        self.more.axes.native.editingFinished.connect(self._axes_changed)
        self.runner.busy_changed.connect(self._update)
        events = napari_viewer.layers.events
        for changed in (events.inserted, events.removed, events.renamed):
            changed.connect(self._layers_changed)
        self.choose(None)

    def choose(self, chosen: Layer | Path | None) -> None:
        """Work on a layer, a file or a folder, and show what it says of itself."""
        model, template = self.model, self.form.template.line_edit
        model.choose(chosen)
        self.stack.clear()
        self.stack.addItems([name_of(each) for each in model.choices])
        self.stack.setCurrentIndex(model.choices.index(model.chosen) if model.choices else -1)
        self.form.channel.reset_choices()
        self.note.setText(model.note)
        if model.chosen is not self._filled_for:
            self._filled_for, template.value = model.chosen, model.template(template.value)
            self.form.part.value = ""
            self.form.voxel_size.value, self.form.channel.value = model.voxel_size_text, ""
            # Torch takes seconds to import, which can pass while the user checks the form.
            create_worker(import_module, "napari_dlbr.workflows.registrar", _start_thread=True)
        self._update()

    def open_file(self, path: Path) -> None:
        """Choose a file or a folder, and show its first volume if it is a stack."""
        self.choose(path)
        source, axes = self.model.source, self.model.axes
        if source is not None and source.channels:
            self.runner.start(lambda _: read_stacks(path, 1, axes), partial(self._show_stack, path))

    def use_weights(self, file: Path, template: str = "") -> None:
        """Find out which network a file of weights is for, and choose that method with them."""

        def find_network(_: api.Progress) -> str:
            from napari_dlbr.io.weights import load_weights

            return load_weights(file).recipe.network

        def choose_network(network: str) -> None:
            self.model.weights[network] = str(file)
            self.methods.list_methods(list(self.model.weights), network)
            self._method_changed()
            self.form.template.line_edit.value = template or text_of(self.form.template)

        if self.runner.busy:
            return self.runner.say("Choose the weights again when this has finished.")
        self.runner.start(find_network, choose_network)

    def _channels(self, _: object) -> list[tuple[str, str]]:
        return self.model.channel_choices()

    def _layers_changed(self, event: Event) -> None:
        layer = getattr(event, "value", None)
        metadata = layer.metadata if isinstance(layer, Layer) else {}
        if tags.ROLE not in metadata:
            opened = event.type == "inserted" and isinstance(layer, Image)
            opened &= not self.runner.busy and tags.SENT not in metadata
            self.choose(layer if opened else self.model.chosen)

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose a stack")[0]:
            self.open_file(Path(name))

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a folder of stacks"):
            self.open_file(Path(name))

    def _show_stack(self, path: Path, layers: list[LayerData]) -> None:
        is_batch = bool(self.model.source and self.model.source.is_batch)
        added = [self._viewer.add_layer(Layer.create(*layer)) for layer in layers]
        self._look_at(added[0])
        self.view.scene.show_only(added)
        if is_batch:
            self.choose(path)

    def _look_at(self, chosen: Layer | Path) -> None:
        self.choose(chosen)
        if layers := self.model.layers:
            self.view.scene.show_only(layers)
            self._viewer.fit_to_view(layers=layers)
            self._viewer.dims.set_point(-3, float(layers[0].extent.world[:, -3:][:, 0].mean()))

    def _axes_changed(self) -> None:
        """Open the file again, with its axes as the user now names them."""
        model, axes = self.model, text_of(self.more.axes) or None
        if axes != model.axes and model.file is not None and not self.runner.busy:
            model.axes = axes
            self.open_file(model.file)

    def _method_changed(self) -> None:
        self.form.weights.line_edit.value = self.model.weights.get(self.methods.method, "")
        self._update()

    def _weights_changed(self) -> None:
        text, method = text_of(self.form.weights), self.methods.method
        if not text and method in self.model.weights:
            del self.model.weights[method]
            self.methods.list_methods(list(self.model.weights), method)
        elif Path(text).is_file() and Path(text) != Path(self.model.weights.get(method, "")):
            self.use_weights(Path(text))

    def _update(self) -> None:
        idle, chosen = not self.runner.busy, self.model.chosen
        for form in (self.form, self.more):
            form.show_only(partial(self.model.applies, method=self.methods.method))
        self.run.setEnabled(idle and chosen is not None)
        for widget in (self.stack, self.file, self.folder, self.outputs):
            widget.setEnabled(idle)
        for panel in (self.scores, self.outputs):
            panel.setVisible(self.result is not None and self._result_for is chosen)

    def _register(self) -> None:
        values = self.form.values() | self.more.values() | {"method": self.methods.method}
        self.result = None
        try:
            source, settings = self.model.prepare(values)
        except api.DlbrError as error:
            self._update()
            return self.runner.say(str(error))
        if source.is_batch:
            return self._register_batch(source, settings)
        kept, in_main_thread, show_pose = (
            self._registrar,
            self.runner.in_main_thread,
            self._show_pose,
        )

        def job(progress: api.Progress) -> tuple[api.Result, list[LayerData]]:
            registrar = kept.get(settings, progress)
            template = registrar.template

            def on_pose(affine: api.Transform, channel: api.Volume) -> None:
                moved = named_after(source.name, prealigned_layer(affine, channel, template.volume))
                fixed = template_layer(template.volume, template.name, template.checksum)
                in_main_thread(partial(show_pose, [fixed, moved], template))

            result = registrar.register(source.read(), progress=progress, on_pose=on_pose)
            return result, result_layers(Brain.of_result(source.name, result, template.volume))[1:]

        self.runner.start(job, partial(self._show, source))

    def _register_batch(self, source: Source, settings: api.Settings) -> None:
        if not (out := QFileDialog.getExistingDirectory(self, "Choose a folder for the results")):
            return
        inputs = [Path(str(source.read()))]
        self.runner.start(
            lambda progress: api.register_batch(inputs, out, settings, progress=progress),
            lambda rows: self.runner.say(f"{len(rows)} stacks are done. See them under Review."),
        )
        open_dock(self._viewer, "Review").open_batch(Path(out))

    def _show_pose(self, layers: list[LayerData], template: api.Template) -> None:
        self.view.show(layers, afresh=True)
        self.view.later(partial(frame_template, self._viewer, template.landmarks.points))

    def _hide_pose(self) -> None:
        if (layer := self.view.scene.layer("pre-aligned")) is not None:
            layer.visible = False

    def _show(self, source: Source, done: tuple[api.Result, list[LayerData]]) -> None:
        (self.result, (reference, *others)), self._result_for = done, self.model.chosen
        self.view.add([reference])
        self.view.later(self._hide_pose)
        self.view.add(others)
        self.scores.show_report(source.name, self.result.report)
        self.outputs.offer(self.result, source.shown)
        self._update()
