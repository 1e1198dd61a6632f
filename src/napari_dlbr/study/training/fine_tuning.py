"""Starting from weights that exist."""

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import METHODS
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.io.weights import load_weights, shipped_weights
from napari_dlbr.networks.weights import Weights

_USUAL_CROP = (32, 96, 64)


def starting_weights(recipe: Recipe) -> Weights | None:
    if recipe.start_from is None:
        return None
    shipped = recipe.start_from == "shipped"
    if shipped and not METHODS[recipe.network].weights_ship:
        raise UsageError(f"No weights ship for {recipe.network}. Leave out `start_from`.")
    weights = load_weights(shipped_weights(recipe.network) if shipped else recipe.start_from)
    if weights.recipe.network != recipe.network:
        raise UsageError(
            f"{recipe.start_from} is for `network={weights.recipe.network}`. Add that."
        )
    return weights


def completed(recipe: Recipe) -> Recipe:
    """With the grid, crop and integration of the starting weights, where none is asked for.

    A run from nothing, on no grid in particular, gets a crop that a CPU can afford.
    """
    recipe.check_one_grid()
    asked = recipe.grid or recipe.preset
    if recipe.network == "default" and (asked or recipe.prealign != "pose"):
        raise UsageError("The default network has its own grid and pre-alignment. Leave those out.")
    start = starting_weights(recipe)
    if recipe.network == "default":
        return recipe
    if start is None:
        whole = asked or recipe.paper_settings
        return recipe if whole else recipe.model_copy(update={"crop": recipe.crop or _USUAL_CROP})
    theirs = start.recipe
    if asked and recipe.network == "vit-v-net" and recipe.shape != theirs.shape:
        raise UsageError(f"These weights hold positions for {theirs.shape}. Ask for no other grid.")
    taken = {} if asked else {"grid": theirs.shape, "crop": recipe.crop or theirs.crop}
    kept = {"integration": theirs.integration} if recipe.integration == "published" else {}
    return recipe.model_copy(update=taken | kept)
