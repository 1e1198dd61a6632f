"""Remake the manual's pictures, from the stand-in template.

xvfb-run -s "-screen 0 1500x950x24" python scripts/screenshots.py docs/images
"""

import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import napari
import numpy as np
from PIL import Image, ImageQt
from qtpy.QtTest import QTest

import napari_dlbr as dlbr
from napari_dlbr.gui.parts import open_dock

LAPTOP = (1440, 860)
OUT = Path(sys.argv[1]).absolute()


def window():
    viewer = napari.Viewer()
    viewer.window.resize(*LAPTOP)
    return viewer


def wait(done):
    QTest.qWait(50)
    while not done():
        QTest.qWait(50)
        time.sleep(0.02)  # qWait keeps Python's lock from the worker


def settle(dock):
    wait(lambda: not dock.runner.busy and not dock.view.adding)


def grab(viewer, *, canvas_only=False):
    QTest.qWait(400)
    return Image.fromarray(viewer.screenshot(canvas_only=canvas_only, flash=False)).convert("RGB")


def shoot(viewer, name):
    grab(viewer).save(OUT / f"{name}.webp", quality=88)


def show_only(viewer, *starts):
    for layer in viewer.layers:
        layer.visible = layer.name.startswith(starts)


def register():
    viewer = window()
    dock = open_dock(viewer, "Register")
    viewer.open_sample("napari-dlbr", "specimen")
    shoot(viewer, "sample")
    dock.methods.showPopup()
    QTest.qWait(300)
    dock.methods.view().window().grab().save(str(OUT / "methods.webp"), quality=88)
    dock.methods.hidePopup()
    dock.run.click()
    settle(dock)
    shoot(viewer, "registered")
    panels = []
    for name in ("deformation", "warped grid", "Jacobian"):
        show_only(viewer, "template", "moved: neuropil", name)
        panels.append(np.asarray(grab(viewer, canvas_only=True)))
    Image.fromarray(np.hstack(panels)).save(OUT / "deformation.webp", quality=88)
    show_only(viewer, "template", "moved: neuropil", "ellipsoids", "landmarks")
    viewer.dims.ndisplay = 3
    viewer.scene.camera.set_view_direction((-0.85, -0.3, 0.4), (0, -1, 0))
    viewer.scene.camera.zoom *= 1.05
    shoot(viewer, "ellipsoids")
    viewer.close()


def review():
    template, made = dlbr.load_template("stand-in"), {}
    for seed, damage in enumerate((None, "bent", "torn", None, "no-brain"), 20):
        made[seed] = dlbr.make_specimen(
            template, "medium", seed, voxel_size=(3, 2, 2), damage=damage
        )
        group = "mutant" if seed % 2 else "control"
        dlbr.write_volume(made[seed].volume, f"raw/{group}/brain-{seed}.ome.tif")
    dlbr.register_batch(["raw"], "batch", dlbr.Settings(template="stand-in"))
    # Without its network and refinement the fit misses a bend, which gives something to repair.
    rough = dlbr.Settings(template="stand-in", affine_only=True)
    dlbr.register_batch(["raw/mutant/brain-21.ome.tif"], "batch", rough)
    viewer = window()
    dock = open_dock(viewer, "Review")
    dock.open_batch(Path("batch/brain-21"))
    wait(lambda: dock.model.loaded is not None)
    settle(dock)
    shoot(viewer, "review")
    dock.place.click()
    settle(dock)
    points = template.landmarks.points[-2:]
    index = made[21].volume.grid.to_index(made[21].truth.to_specimen(points))
    partners = [viewer.layers["specimen"].data_to_world(each) for each in index]
    pairs = viewer.layers["pairs"]
    pairs.add([pairs.world_to_data(point) for point in (*points, *partners)])
    pairs.selected_data = set()
    shoot(viewer, "pairs")
    viewer.close()


def train():
    dlbr.synthesise("stacks", dlbr.SynthOptions(template="stand-in", voxel_size=(4, 3, 3)))
    viewer = window()
    dock = open_dock(viewer, "Train")
    dock.data.line_edit.value, dock.out.line_edit.value = "stacks", "run"
    dock.stacks.template.line_edit.value, dock.form.network.value = "stand-in", "default"
    dock.form.steps.value, dock.more.validate_every.value = "24", "4"
    dock.more.learning_rate.value = "0.003"
    dock.start.click()
    wait(lambda: not dock.command.busy)
    other = open_dock(viewer, "Benchmark")
    other.data.line_edit.value, other.out.line_edit.value = "stacks", "study"
    other.form.template.line_edit.value = "stand-in"
    pictures = []
    for name in ("Train", "Benchmark"):
        dock = open_dock(viewer, name)
        QTest.qWait(1200)
        pictures.append(ImageQt.fromqpixmap(dock.grab()).convert("RGB"))
    both = np.hstack(pictures)
    Image.fromarray(both).save(OUT / "train.webp", quality=88)
    viewer.close()


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for scene in (register, review, train):
            if scene.__name__ in sys.argv[2:] or not sys.argv[2:]:
                scene()
