"""The whole state of a run, in one file that is replaced atomically."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor, nn

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.versions import check_version
from napari_dlbr.study.training.optimisers import Optimiser

FORMAT_VERSION = 1

History = list[dict[str, float]]


def save_checkpoint(
    path: Path, network: nn.Module, optimiser: Optimiser, run: dict[str, Any], history: History
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, each in enumerate(optimiser.optimisers):
        for index, state in each.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    header = {"format_version": FORMAT_VERSION, "run": run, "history": history}
    content = {name: value.cpu().contiguous() for name, value in tensors.items()}
    with staged(path, replace=True) as temporary:
        temporary.write_bytes(save(content, {"checkpoint": json.dumps(header)}))


def restore_checkpoint(
    path: Path, network: nn.Module, optimiser: Optimiser, run: dict[str, Any]
) -> History:
    """Load the state of the same run, and return its history."""
    try:
        with safe_open(path, "pt") as stored:
            header = json.loads(stored.metadata()["checkpoint"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFile(
            f"{path} is damaged ({error}). Train into another `out`, with `start_from` if this "
            "run left weights."
        ) from error
    check_version(header["format_version"], FORMAT_VERSION, path)
    changed = [name for name in run if header["run"].get(name) != run[name]]
    if changed:
        raise UsageError(
            f"{path.parent} holds a run with other {', '.join(changed)}. "
            "Repeat its settings to resume it, or choose another `out`."
        )
    parameters = {}
    states: dict[int, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    # Not mapped into memory, for Windows cannot replace a file that is.
    for key, value in load(path.read_bytes()).items():
        owner, *rest = key.split("/")
        if owner == "network":
            parameters[rest[0]] = value
        else:
            states[int(owner)][int(rest[0])][rest[1]] = value
    network.load_state_dict(parameters)
    for number, each in enumerate(optimiser.optimisers):
        each.load_state_dict(each.state_dict() | {"state": dict(states[number])})
    history: History = header["history"]
    return history
