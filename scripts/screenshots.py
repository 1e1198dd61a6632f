"""Remake the manual's pictures, from the stand-in template.

xvfb-run -s "-screen 0 1400x900x24" python scripts/screenshots.py docs/images
"""

import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtTest import QTest

import napari_dlbr as dlbr
from napari_dlbr.gui.parts import open_dock

LAPTOP = (1366, 768)
OUT = Path(sys.argv[1]).absolute()


def window(theme="dark"):
    viewer = napari.Viewer()
    viewer.theme = theme
    viewer.window.resize(*LAPTOP)
    return viewer


def wait(done):
    QTest.qWait(50)
    while not done():
        QTest.qWait(50)
        time.sleep(0.02)  # qWait keeps Python's lock from the worker


def shoot(viewer, name):
    QTest.qWait(500)
    picture = Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
    picture.save(OUT / f"{name}.webp", quality=85)


def register():
    viewer = window()
    dock = open_dock(viewer, "Register")
    viewer.open_sample("napari-dlbr", "specimen")
    shoot(viewer, "sample")
    dock.run.click()
    wait(lambda: not dock.runner.busy and not dock.view.adding)
    shoot(viewer, "registered")
    for layer in viewer.layers:
        layer.visible = layer.name.startswith(("template", "ellipsoids", "deformation"))
    shoot(viewer, "ellipsoids")
    viewer.close()


def review():
    template, made = dlbr.load_template("stand-in"), {}
    for seed, damage in enumerate((None, "bent", "torn", None, "no-brain"), 20):
        made[seed] = dlbr.make_specimen(
            template, "medium", seed, voxel_size=(3, 2, 2), damage=damage
        )
        dlbr.write_volume(made[seed].volume, f"raw/brain-{seed}.ome.tif")
    # Without its network and refinement the fit misses a bend, which gives something to repair.
    dlbr.register_batch(["raw"], "batch", dlbr.Settings(template="stand-in"))
    dlbr.register_batch(
        ["raw/brain-21.ome.tif"], "batch", dlbr.Settings(template="stand-in", affine_only=True)
    )
    viewer = window("light")
    dock = open_dock(viewer, "Review")
    dock.open_batch(Path("batch"))
    wait(lambda: dock.model.result is not None)
    dock.brains.setCurrentRow([row.result for row in dock.model.rows].index("brain-21"))
    wait(lambda: not dock.runner.busy and not dock.view.adding)
    shoot(viewer, "review")
    dock.place.click()
    wait(lambda: not dock.runner.busy and not dock.view.adding)
    points = template.landmarks.points[-2:]
    index = made[21].volume.grid.to_index(made[21].truth.to_specimen(points))
    pairs = viewer.layers["pairs"]
    pairs.add(np.vstack([points, [viewer.layers["specimen"].data_to_world(i) for i in index]]))
    viewer.dims.set_point(0, pairs.data[-1, 0])
    shoot(viewer, "pairs")
    viewer.close()


def train():
    dlbr.synthesise("stacks", dlbr.SynthOptions(template="stand-in", voxel_size=(4, 3, 3)))
    viewer = window()
    dock = open_dock(viewer, "Train")
    dock.data.line_edit.value, dock.out.line_edit.value = "stacks", "run"
    dock.stacks.template.line_edit.value, dock.form.network.value = "stand-in", "default"
    dock.form.steps.value, dock.more.validate_every.value = "40", "5"
    dock.more.learning_rate.value = "0.003"
    dock.start.click()
    wait(lambda: not dock.command.busy)
    shoot(viewer, "train")
    viewer.close()


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for scene in (register, review, train):
            if scene.__name__ in sys.argv[2:] or not sys.argv[2:]:
                scene()
