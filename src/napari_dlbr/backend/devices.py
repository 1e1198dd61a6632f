"""Which device does the work, and in what precision."""

from contextlib import AbstractContextManager

import torch

from napari_dlbr.core.errors import UsageError

CPU = torch.device("cpu")


def pick_device(name: str) -> torch.device:
    """`auto` is the first CUDA device where there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"torch finds no device '{name}' on this machine. Use `device=cpu`.")
    return device


def quick_precision(device: torch.device, wanted: str = "auto") -> AbstractContextManager[object]:
    """Run convolutions in bfloat16 where the hardware has it; emulating it is slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    enabled = native if wanted == "auto" else wanted == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
