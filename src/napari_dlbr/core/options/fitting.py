"""Options that decide the map."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.methods import GRIDS, METHOD_OPTIONS, METHODS, MethodName, Prealignment
from napari_dlbr.core.options.base import Options, Shape


class GridOptions(Options, frozen=True):
    grid: Shape | None = Field(
        default=None, description="Voxels over the template, for every method but the default."
    )
    preset: Literal["coarse", "medium", "fine"] | None = Field(
        default=None,
        description="In place of `grid`, one of the paper's: 64 × 256 × 128, 64 × 512 × 256 or "
        "64 × 768 × 512. Without either, the grid of the weights, or else coarse.",
    )

    def check_one_grid(self) -> None:
        if self.grid and self.preset:
            raise UsageError("`grid` and `preset` each name a grid. Give one of them.")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.grid or GRIDS[self.preset or "coarse"]


class PoseOptions(Options, frozen=True):
    channel: str | None = Field(
        default=None,
        description="The reference stain, by name or by number from 1. "
        "Without it, the channel that fits the template best.",
    )
    reversed_slices: bool = Field(
        default=False, description="The stack was saved in reverse order, and so is a mirror image."
    )
    part: str | None = Field(
        default=None,
        description="What a partial scan shows, such as cord, thorax or left lobe. "
        "Needed only where the pose is flagged as doubtful.",
    )


class FitOptions(GridOptions, PoseOptions, frozen=True):
    method: MethodName = Field(
        default="default",
        description="Our pipeline; dlbr, the paper's; or any other network or baseline. "
        "A network runs on the grid of its weights.",
    )
    weights: Path | None = Field(
        default=None, description="From a training run. Only default and dlbr ship with their own."
    )
    any_template: bool = Field(
        default=False, description="Use the weights although they were trained on another template."
    )
    prealign: Prealignment | None = Field(
        default=None,
        description="Where other methods than the default start: the paper's affine, which needs "
        "an upright brain, or our pose search. Without it, as `weights` were trained, or pose.",
    )
    use_network: bool = Field(
        default=True, description="Start the default method from the network."
    )
    refine: bool = Field(default=True, description="End the default method with a fit to the pair.")
    affine_only: bool = Field(
        default=False, description="Stop after the affine, with no deformation."
    )
    mask: Path | None = Field(
        default=None, description="An image over the stack: the fit ignores what is zero in it."
    )

    def check_applicable(self) -> None:
        """Refuse an option that the method would ignore."""
        method, fields = METHODS[self.method], FitOptions.model_fields
        given = [name for name in METHOD_OPTIONS if getattr(self, name) != fields[name].default]
        for name in given:
            if name not in method.options:
                what = f"Turning off `{name}`" if getattr(self, name) is False else f"`{name}`"
                raise UsageError(f"{what} does not apply to `method={self.method}`. Leave it out.")
        # Other networks' weights also say how to pre-align, which `affine_only` still does.
        if self.weights and self.method == "default" and (self.affine_only or not self.use_network):
            raise UsageError("`weights` are of no use while the network is off. Leave them out.")
        if self.affine_only and (self.grid or self.preset):
            raise UsageError("`affine_only` stops before any grid is used. Leave the grid out.")
        self.check_one_grid()
