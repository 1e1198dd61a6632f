"""Weights as safetensors. Nothing is unpickled."""

import hashlib
import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import METHODS, NETWORK_NAMES
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.template import Template
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.versions import check_version
from napari_dlbr.networks.registry import build_network
from napari_dlbr.networks.weights import Weights

FORMAT_VERSION = 1


def shipped_weights(method: str) -> Path:
    return Path(__file__).parents[1] / "data" / f"{method}.safetensors"


def weights_for(settings: Settings, template: Template) -> Weights | None:
    """The weights that these settings run, if they run any. Unsuitable ones are refused."""
    method, path = settings.method, settings.weights
    unused = settings.affine_only or (method == "default" and not settings.use_network)
    if unused or method not in NETWORK_NAMES:
        return None
    if path is None and not METHODS[method].weights_ship:
        raise UsageError(
            f"No weights ship for {method}. Train that network, and name them with `weights`."
        )
    weights = load_weights(path or shipped_weights(method))
    recipe, record = weights.recipe, weights.record
    if recipe.network != method:
        raise UsageError(f"{path} was trained for `method={recipe.network}`. Use it with that.")
    if (settings.grid or settings.preset) and settings.shape != recipe.shape:
        raise UsageError(f"These weights are for the grid {recipe.shape}. Ask for no other.")
    general = settings.any_template or record.get("any_template")
    if not general and record.get("template_sha256") != template.checksum:
        raise UsageError(
            f"{path} was trained on another template ({record.get('template')}). Name that one "
            "with `template`, or add `any_template` if this one shows the same anatomy."
        )
    return weights


def save_weights(weights: Weights, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "recipe": weights.recipe.model_dump(mode="json"),
        "record": weights.record,
    }
    tensors = {k: v.cpu().contiguous() for k, v in weights.network.state_dict().items()}
    with staged(path, replace=True) as temporary:
        temporary.write_bytes(save(tensors, {"weights": json.dumps(header)}))


def load_weights(path: str | Path) -> Weights:
    """Load trained weights onto the CPU."""
    try:
        with safe_open(path, "pt") as stored:
            header = json.loads(stored.metadata()["weights"])
        check_version(header["format_version"], FORMAT_VERSION, Path(path))
        content = Path(path).read_bytes()
        recipe = Recipe.model_validate(header["recipe"])
        network = build_network(recipe)
        network.load_state_dict(load(content))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"{path} holds no weights that we can use ({str(error)[:120]}). "
            "Name a model.safetensors that training wrote."
        ) from error
    return Weights(network.eval(), recipe, header["record"], hashlib.sha256(content).hexdigest())
