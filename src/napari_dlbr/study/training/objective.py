"""What training makes small, and what validation reports."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d

from napari_dlbr.backend.devices import quick_precision
from napari_dlbr.backend.sampling import as_tensor, sample
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.networks import losses
from napari_dlbr.networks.base import Network, Prediction
from napari_dlbr.networks.blocks import resized
from napari_dlbr.networks.pieces import in_pieces
from napari_dlbr.stages.assess.metrics import ellipsoids_of, local_nmi
from napari_dlbr.study.training.examples import Example
from napari_dlbr.study.training.plan import piece_voxels
from napari_dlbr.study.training.views import View, random_view

_LEAST_VALIDATION_CROPS = 16
_COARSE_WEIGHT = 0.2
_SIMILARITIES = {"mse": losses.squared_error, "lncc": losses.local_correlation}


class Objective(nn.Module):
    """A module, so that DistributedDataParallel sees every way of calling the network."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, view: View, step: int) -> Tensor:
        with quick_precision(view.pair.device, self.recipe.precision):
            if step < self.recipe.sketch_steps:
                prediction = self.network.coarse_forward(view.pair)
            else:
                share_done = step / self.recipe.steps
                prediction = self.network.training_forward(
                    view.pair, share_done, self._pieces(view)
                )
        return self._loss(prediction, view)

    @torch.no_grad()
    def validate(self, examples: Sequence[Example]) -> dict[str, float]:
        """Means over the examples. An error is given only if every true map is known."""
        rng, crop = np.random.default_rng(self.recipe.seed), self.recipe.crop
        self.eval()
        rows = []
        for number in range(max(len(examples), _LEAST_VALIDATION_CROPS if crop else 0)):
            example = examples[number % len(examples)]
            view = random_view(example, crop, rng, augment=False)
            with quick_precision(view.pair.device, self.recipe.precision):
                prediction = self.network(view.pair, self._pieces(view))
            moved = self._compared(view.pair, prediction, lambda moved, _: moved, view)
            marks = ellipsoids_of(example.target.template.landmarks, view.grid, moved.device)
            row = {
                "validation_loss": float(self._loss(prediction, view)),
                "local_nmi": local_nmi(moved[0, 0], view.pair[1], marks),
            }
            if view.truth is not None:
                row["validation_error_um"] = float(_error(prediction.field, view))
                row["affine_error_um"] = float(_error(0 * view.truth, view))
            rows.append(row)
        self.train()
        shared = [name for name in rows[0] if all(name in row for row in rows)]
        columns = {name: np.ma.masked_invalid([row[name] for row in rows]) for name in shared}
        return {name: float(np.ma.filled(x.mean(), np.nan)) for name, x in columns.items()}

    def _pieces(self, view: View) -> int | None:
        return piece_voxels(view.pair[0].numel(), view.pair.device, type(self.network))

    def _loss(self, prediction: Prediction, view: View) -> Tensor:
        recipe, shrink = self.recipe, prediction.scored_stride
        loss = prediction.stride / shrink * recipe.smoothness * losses.diffusion(prediction.flow)
        if recipe.similarity != "none":
            pair = avg_pool3d(view.pair, shrink, ceil_mode=True) if shrink > 1 else view.pair
            similarity = partial(_SIMILARITIES[recipe.similarity], windows=prediction.windows)
            loss = loss + self._compared(pair, prediction, similarity, view).mean()
        if view.truth is not None and recipe.supervision:
            coarse_fields = sum(_error(coarse, view) for coarse in prediction.coarse_fields)
            error = _error(prediction.field, view) + _COARSE_WEIGHT * coarse_fields
            loss = loss + recipe.supervision * error / (2 * np.prod(view.grid.spacing) ** (1 / 3))
        return loss

    def _compared(
        self,
        pair: Tensor,
        prediction: Prediction,
        compare: Callable[[Tensor, Tensor], Tensor],
        view: View,
    ) -> Tensor:
        """`compare(moved, fixed)` for each voxel. A piece may fetch from all the moving image."""

        def piece(fixed: Tensor, field: Tensor, *index: Tensor) -> Tensor:
            places = torch.stack(index, dim=-1)[0, 0]
            places = places + resized(field[0], fixed.shape[2:]).movedim(0, -1)
            return compare(sample(pair[:1], places), fixed[0])[None]

        axes = (torch.arange(n, dtype=torch.float32, device=pair.device) for n in pair.shape[1:])
        index = [each[None, None] for each in torch.meshgrid(*axes, indexing="ij")]
        inputs = [pair[None, 1:], prediction.field[None], *index]
        return in_pieces(piece, inputs, 8, self._pieces(view))


def _error(field: Tensor, view: View) -> Tensor:
    """The weighted mean distance from the true map, in µm."""
    assert view.truth is not None
    spacing = 2 * as_tensor(view.grid.spacing, field.device).view(3, 1, 1, 1)
    miss = (resized(field, view.truth.shape[1:]) - view.truth) * spacing
    return ((miss.square().sum(dim=0) + 1e-6).sqrt() * view.weight).sum() / view.weight.sum()
