"""Files of every released format version, made by our own code, which must open for ever."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import napari_dlbr as dlbr
from napari_dlbr.io.weights import load_weights
from napari_dlbr.study.data.cache import prealigned
from napari_dlbr.study.data.cases import Case, find_cases
from napari_dlbr.study.training.checkpoints import restore_checkpoint
from napari_dlbr.study.training.optimisers import Optimiser

STORED = Path(__file__).parent / "stored"


def test_a_result_of_version_1():
    result = dlbr.load_result(STORED / "result-1")
    assert result.report.status == "ok" and len(result.report.landmarks) == 30
    assert result.registered.data.sum() == 169_367
    assert result.transform.to_specimen([80, 250, 230]) == pytest.approx(
        (75.6568, 265.6352, 226.67)
    )
    assert dlbr.Settings.checked(result.report.settings).method == "default"


def test_weights_of_version_1(specimen, template):
    settings = dlbr.Settings(weights=STORED / "weights-1.safetensors", refine=False)
    assert specimen.errors(dlbr.register(specimen.volume, template, settings).transform).mean() < 4


def test_a_template_of_version_1(tmp_path):
    template = dlbr.load_template(STORED / "template-1")
    assert template.volume.grid.shape == (14, 40, 30) and template.mask.data.any()
    assert len(template.landmarks.names) == 30
    dlbr.save_template(template, tmp_path / "copy")
    assert dlbr.load_template(tmp_path / "copy").checksum == template.checksum


def test_a_cache_of_version_1(tmp_path, monkeypatch):
    registrar = dlbr.Registrar(STORED / "template-1")
    options = dlbr.DataOptions()
    (case,) = find_cases(
        STORED / "result-1/registered.ome.tif", options, first_seed=0, upright=False
    )
    monkeypatch.setattr(Case, "read", None)
    cache = shutil.copytree(STORED / "cache-1", tmp_path / "cache")
    entry = prealigned(case, registrar, "pose", [(8, 16, 8)], cache)
    assert entry.image((8, 16, 8), registrar.target.box.resized((8, 16, 8))).data.max() > 0.5
    assert np.allclose(entry.transform().affine[:3, :3], np.eye(3), atol=0.2)


def test_a_checkpoint_of_version_1():
    network = torch.nn.Conv3d(1, 3, 1)
    optimiser = Optimiser(network, dlbr.Recipe())
    history = restore_checkpoint(
        STORED / "checkpoint-1.safetensors", network, optimiser, {"seed": 0}
    )
    assert history == [{"step": 1, "loss": 0.5}]
    assert network.bias.tolist() == pytest.approx([0.9999] * 3)
    assert optimiser.optimisers[0].state[network.bias]["step"] == 1


@pytest.mark.parametrize(
    ("name", "file", "load"),
    [
        ("result-1", "report.json", dlbr.load_result),
        ("result-1", "transform.safetensors", dlbr.load_result),
        ("template-1", "dlbr-template.json", dlbr.load_template),
        ("weights-1.safetensors", "", load_weights),
        ("checkpoint-1.safetensors", "", lambda path: restore_checkpoint(path, None, None, {})),
    ],
)
def test_a_newer_version_is_refused(tmp_path, name, file, load):
    path = shutil.copytree(STORED, tmp_path / "stored") / name
    newer = re.sub(rb'(format_version\\?": )1', rb"\g<1>9", (path / file).read_bytes())
    (path / file).write_bytes(newer)
    with pytest.raises(dlbr.DlbrError, match="format version 9, and this release reads up to"):
        load(path)
