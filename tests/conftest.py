import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import settings
from scipy.ndimage import zoom

import napari_dlbr as dlbr
from napari_dlbr.cli import main
from napari_dlbr.io.landmarks import write_landmarks

# torch imports triton late, and that crashes once a dock's test has loaded Mesa's LLVM.
with suppress(ImportError):
    import triton  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(tmp_path_factory):
    """A Dask cluster leaves OMP_NUM_THREADS=1 behind, and later children would round otherwise."""
    with patch.dict(os.environ, DLBR_CACHE=str(tmp_path_factory.getbasetemp() / "user cache")):
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Public data that belongs to others, and so lies beside the repository, if anywhere."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def template():
    """The stand-in on a coarse grid, so that a fit takes about a second."""
    full = dlbr.load_template("stand-in")
    grid = full.volume.grid.resized((28, 80, 60))
    data = zoom(full.volume.data[0], np.divide(grid.shape, full.volume.grid.shape), order=1)
    return dlbr.make_template(dlbr.Volume(data, grid, name="small"), landmarks=full.landmarks)


@pytest.fixture(scope="session")
def template_folder(template, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    dlbr.write_volume(template.volume, folder / "template.nrrd")
    write_landmarks(template.landmarks, folder / "landmarks.csv")
    return folder


@pytest.fixture(scope="session")
def make(template):
    """Coarse specimens of that template."""
    return partial(dlbr.make_specimen, template, voxel_size=(4.5, 3.5, 4.0))


@pytest.fixture(scope="session")
def specimen(make):
    return make("medium", 11, channels=2)


@pytest.fixture(scope="session")
def stack_file(specimen, tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "brain.ome.tif"
    dlbr.write_volume(specimen.volume, path)
    return path


@pytest.fixture(scope="session")
def _registered_once(stack_file, template_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("once")
    dlbr.register_batch([stack_file], out, dlbr.Settings(template=str(template_folder)))
    return out


@pytest.fixture
def result_folder(_registered_once, tmp_path):
    """The result of `specimen`, in a batch's folder that the test may change."""
    return shutil.copytree(_registered_once, tmp_path / "batch") / "brain"


@pytest.fixture
def run(capsys):
    """Call `dlbr`, and return its exit status, its output and its errors."""

    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def data_set(template_folder, tmp_path_factory):
    """One upright specimen for each tier, each beside its true map."""
    folder = tmp_path_factory.mktemp("data")
    options = dlbr.SynthOptions(template=str(template_folder), voxel_size=(5, 4, 4), upright=True)
    dlbr.synthesise(folder, options)
    return folder
