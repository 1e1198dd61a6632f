"""Options for building a template from raw stacks."""

from pathlib import Path

from pydantic import Field

from napari_dlbr.core.options.base import DeviceOptions, VoxelSize
from napari_dlbr.core.options.reading import ReadOptions
from napari_dlbr.core.options.settings import Settings


class BuildOptions(DeviceOptions, ReadOptions, frozen=True):
    """How to build a template."""

    channel: str | None = Field(
        default=None,
        description="The reference stain, by name or by number from 1. "
        "Without it, the channel that fits `template`, or in which the brains are most alike.",
    )
    reversed_slices: bool = Field(
        default=False, description="Every stack was saved in reverse order, as a mirror image."
    )
    rounds: int = Field(
        default=3, ge=2, le=20, description="How often every stack is registered to the mean."
    )
    output_voxel_size: VoxelSize | None = Field(
        default=None, description="The new template's, in µm. Without it, that of the stacks."
    )
    template: str | None = Field(
        default=None,
        description="A template whose landmarks, regions and orientation are carried over: "
        "larvalign, a template folder, or any 3D image.",
    )
    template_voxel_size: VoxelSize | None = Field(
        default=None, description="In µm, if the image of `template` has none."
    )
    landmarks: Path | None = Field(
        default=None, description="A CSV of the landmarks of `template`, in place of its own."
    )

    def settings(self, **others: object) -> Settings:
        """Return the settings that read and register each stack, with `others` added."""
        shared = {"channel", "reversed_slices", "device", *ReadOptions.model_fields}
        return Settings.checked(self.model_dump(include=shared) | others)
