"""Which device does the work, how that work is cut up, and what happens when a GPU fails."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import torch

from napari_dlbr.backend.threads import ThreadPool
from napari_dlbr.core.errors import DlbrError, UsageError

CPU = torch.device("cpu")

# Most failures of cuBLAS, cuDNN and Apple's backend are plain RuntimeErrors.
_GPU_ERROR = re.compile(r"CUDA|CUBLAS|CUDNN|cuDNN|\bHIP\b|\bMPS\b|NVIDIA driver|find an engine")


@dataclass(frozen=True)
class DeviceKind:
    """Sizes of work that suit a kind of device: a CPU's fit its cache, and a GPU's are few."""

    count: Callable[[], int]
    tile: tuple[int, int, int]
    """Of the output, when a stack is resampled."""
    spline_points: int
    network_voxels: int
    """The largest feature map that a network keeps whole in training."""
    pass_voxels: int
    """The same in a pass without gradients."""
    trial_shape: tuple[int, int, int]
    """Of the step by which a training run's time is estimated."""
    most_threads: int
    """Each thread holds a piece of work on the device, so a GPU gets few however many cores."""
    tested: bool = True


_GPU = DeviceKind(
    torch.cuda.device_count, (32, 256, 256), 2**21, 3_200_000, 3_200_000, (64, 128, 128), 2
)
DEVICES = {
    "cpu": DeviceKind(
        lambda: 1, (16, 64, 96), 2**14, 1_100_000, 270_000, (32, 64, 64), sys.maxsize
    ),
    "cuda": _GPU,
    "mps": replace(_GPU, count=torch.mps.device_count, most_threads=1, tested=False),
}


class Processor:
    """The device that a user named, with its threads. If a GPU fails, the CPU takes over.

    `auto` is the first CUDA device where there is one. A GPU that was asked for by name gives way
    only when its memory runs out. `notes` says why the CPU took over, if it did.
    """

    def __init__(self, name: str) -> None:
        self._chosen, self.notes = name != "auto", list[str]()
        if not self._chosen:
            name = "cuda" if torch.cuda.is_available() else "cpu"
        device = torch.device(name)
        if (device.index or 0) >= DEVICES[device.type].count():
            raise UsageError(f"torch finds no device '{name}' on this machine. Use `device=cpu`.")
        if not DEVICES[device.type].tested:
            _tell(f"The device {name} is untested. Compare a result with one from `device=cpu`.")
        self._use(device)
        if device != CPU:
            self.run(_try_kernels)

    def run[T](self, work: Callable[[torch.device], T]) -> T:
        """Return `work(device)`, which is called again with the CPU if the GPU fails in it."""
        try:
            return self.threads.serve(work, self.device)
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            if self.device == CPU or not is_gpu_failure(error):
                raise
            full = isinstance(error, torch.OutOfMemoryError) or "ALLOC_FAILED" in str(error)
            reason = str(error).strip().partition("\n")[0][:120]
            problem = "ran out of memory" if full else f"cannot be used ({reason})"
            if self._chosen and not full:
                raise DlbrError(f"The GPU {problem}. Use `device=cpu`.") from error
        # Outside the handler, whose traceback keeps the GPU's tensors alive.
        self.notes.append(f"The GPU {problem}, so the CPU did the work.")
        _tell(self.notes[-1])
        self._use(CPU)
        return self.threads.serve(work, CPU)

    def _use(self, device: torch.device) -> None:
        self.device, self.threads = device, ThreadPool(DEVICES[device.type].most_threads)


def is_gpu_failure(error: Exception) -> bool:
    kinds = torch.OutOfMemoryError, torch.AcceleratorError, torch.cuda.DeferredCudaCallError
    return isinstance(error, kinds) or bool(_GPU_ERROR.search(str(error)))


def pick_device(name: str) -> torch.device:
    """Return the device that `name` stands for, once it has been seen to work."""
    return Processor(name).device


def quick_precision(device: torch.device, wanted: str = "auto") -> AbstractContextManager[object]:
    """Run convolutions in bfloat16 where the hardware has it; emulating it is slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == CPU and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    enabled = native if wanted == "auto" else wanted == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


@contextmanager
def tuned_kernels() -> Iterator[None]:
    """Let cuDNN time its kernels for each shape, which pays when the shapes recur."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _try_kernels(device: torch.device) -> None:
    """torch lists a GPU that is too old for its kernels, and fails only when one is launched."""
    ones = torch.ones((1, 1, 4, 4, 4), device=device)
    torch.conv3d(ones @ ones, ones).item()


def _tell(message: str) -> None:
    logging.getLogger("napari_dlbr").warning(message)
