"""The processes that `torchrun` starts. Without it, a group is one process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from napari_dlbr.backend.devices import pick_device

_PATIENCE = timedelta(hours=24)
"""The others wait this long while one pre-aligns or validates."""


@dataclass(frozen=True)
class ProcessGroup:
    """Every member trains on examples of its own. Only the first validates and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1
    sharing_memory: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def mean(self, value: Tensor) -> float:
        value = value.detach().clone()
        if self.size > 1:
            distributed.all_reduce(value)
        return value.item() / self.size

    def wait(self) -> None:
        self.mean(torch.zeros((), device=self.device))


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cuda":
        device, sharing = pick_device(f"cuda:{os.environ['LOCAL_RANK']}"), 1
        torch.cuda.set_device(device)
    # torch is built without NCCL on Windows.
    nccl = device.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("nccl" if nccl else "gloo", timeout=_PATIENCE)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size(), sharing)
    finally:
        distributed.destroy_process_group()
