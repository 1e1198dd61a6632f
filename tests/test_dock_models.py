"""What the docks decide, tested without Qt or a display."""

import subprocess
import sys

import numpy as np
import pytest

import napari_dlbr as dlbr
from napari_dlbr.io.summary import Outcome

pytest.importorskip("napari", reason="the napari extra is not installed")

from napari.layers import Image

from napari_dlbr.gui.models.commands import StudyCommand
from napari_dlbr.gui.models.forms import changed_values
from napari_dlbr.gui.models.registration import Registration
from napari_dlbr.gui.models.review import Review


@pytest.mark.parametrize("text", ["2 0.5 0.5", "2,0.5,0.5", "2, 0.5, 0.5", "2 × 0,5 × 0,5"])
def test_a_voxel_size_may_be_typed_in_any_usual_way(text):
    values = changed_values(dlbr.Settings, {"voxel_size": text, "method": "default", "series": ""})
    assert list(values) == ["voxel_size"]
    assert dlbr.Settings.checked(values).voxel_size == (2, 0.5, 0.5)


def test_a_layer_in_pixels_needs_a_voxel_size_and_a_rounded_one_is_not_passed_on():
    layers = [Image(np.zeros((8, 9, 10)))]
    model = Registration(layers)
    with pytest.raises(dlbr.UsageError, match="Enter the voxel size"):
        model.prepare({})
    layers[0].scale, layers[0].units = (2, 1 / 3, 1 / 3), ("um",) * 3
    source, settings = model.prepare({"voxel_size": ["2", "0.333333", "0.333333"]})
    assert settings.voxel_size is None and source.voxel_size[1] == pytest.approx(1 / 3, abs=1e-9)


def test_review_stays_on_its_brain_when_a_worse_one_arrives():
    first, worse = Outcome("a.tif", "ok", "", "a"), Outcome("b.tif", "failed", "It is empty.")
    review = Review()
    review.update([first])
    review.update([worse, first])
    assert review.current == first and review.tally() == "1 failed, 1 ok"
    assert [name for name, possible in review.possible().items() if possible] == ["mean"]


def test_entries_become_a_command():
    values = {"grid": ["16", "48", "32"], "augment": False, "self_taught": True, "steps": "5"}
    assert " ".join(StudyCommand("train", "raw", "", values).arguments) == (
        "train raw --out=DIR --grid 16 48 32 --no-augment --self-taught --steps=5"
    )


def test_the_models_do_not_import_qt():
    code = (
        "import importlib, pkgutil, sys; from napari_dlbr.gui import models\n"
        "for module in pkgutil.iter_modules(models.__path__, models.__name__ + '.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert 'qtpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
