"""A GPU that torch lists and that then fails. Its errors are mimicked."""

import os
from dataclasses import replace

import pytest
import torch

import napari_dlbr as dlbr
from napari_dlbr.backend import devices
from napari_dlbr.backend.threads import in_parallel, usable_cores
from napari_dlbr.workflows import registrar
from napari_dlbr.workflows.cluster import on_cluster

FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory."),
    torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.fixture
def gpu(monkeypatch):
    """List a GPU. Given an error, its first kernel raises that."""

    def listed(error=None):
        def first_kernel(device):
            if error and device.type == "cuda":
                raise error

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setitem(
            devices.DEVICES, "cuda", replace(devices.DEVICES["cuda"], count=lambda: 1)
        )
        monkeypatch.setattr(devices, "_try_kernels", first_kernel)

    return listed


@pytest.mark.parametrize("error", FAILURES)
def test_the_cpu_takes_over_in_the_middle_of_a_fit(
    gpu, specimen, template, monkeypatch, caplog, error
):
    def prepare(template, device, real=registrar.load_target):
        if device.type == "cuda":
            raise error
        return real(template, device)

    gpu()
    monkeypatch.setattr(registrar, "load_target", prepare)
    result = dlbr.register(specimen.volume.select(0), template, dlbr.Settings(affine_only=True))
    (note,) = result.report.provenance.notes
    assert result.report.provenance.device == "cpu" and note in caplog.text
    assert specimen.errors(result.transform).mean() < 10


def test_a_gpu_that_is_too_old_stops_no_command(gpu, run, result_folder, stack_file, tmp_path):
    gpu(FAILURES[1])
    for call in (
        ("apply", result_folder, stack_file, tmp_path / "a.nrrd", "--to", "template"),
        ("train", "synthetic", "--out", tmp_path, "--plan", "--grid", 16, 16, 16),
    ):
        status, _, err = run(*call)
        assert status == 0 and "no kernel image" in err and "the CPU did the work" in err
    status, _, err = run(*call, "--device", "cuda")
    assert status == 1 and "--device cpu" in err


def test_our_own_faults_are_not_blamed_on_the_gpu(gpu):
    gpu()
    with pytest.raises(RuntimeError, match="size of tensor"):
        devices.Processor("auto").run(lambda _: torch.ones(2) + torch.ones(3))


def test_a_gpu_gets_two_threads_however_many_cores_there_are(gpu, monkeypatch):
    gpu()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    processor = devices.Processor("auto")
    assert processor.threads.size == 2
    assert processor.run(lambda _: in_parallel(abs, range(-3, 0))) == [3, 2, 1]


def test_apples_gpu_is_chosen_by_name_and_called_untested(monkeypatch, caplog):
    monkeypatch.setitem(devices.DEVICES, "mps", replace(devices.DEVICES["mps"], count=lambda: 1))
    monkeypatch.setattr(devices, "_try_kernels", lambda _: None)
    assert devices.pick_device(dlbr.Settings(device="mps").device).type == "mps"
    assert "untested" in caplog.text and devices.pick_device("auto").type != "mps"


def test_slurm_limits_the_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1


@pytest.mark.slow
def test_on_dask_a_fit_has_its_workers_threads_and_a_crash_fails_no_other(template_folder):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    dask = pytest.importorskip("dask")

    def work(job, registrar):
        if job == "crash":
            os._exit(1)
        return registrar.processor.threads.size

    settings = dlbr.Settings(template=str(template_folder), affine_only=True)
    options = {"threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=1, **options) as cluster,
    ):
        shared = settings, dlbr.load_template(template_folder), lambda *_: None
        found = dict(on_cluster(cluster.scheduler_address, work, ["crash", "a", "b"], *shared))
    threads = min(2, usable_cores())
    assert found == {"crash": None, "a": threads, "b": threads}
