"""Options that say how a template and a stack are read."""

from pathlib import Path

from pydantic import Field

from napari_dlbr.core.options.base import Options, VoxelSize


class TemplateOptions(Options, frozen=True):
    template: str = Field(
        default="larvalign",
        description="larvalign (downloaded once), stand-in, a template folder, or any 3D image.",
    )
    template_voxel_size: VoxelSize | None = Field(
        default=None, description="In µm, for a template image that has none."
    )
    landmarks: Path | None = Field(
        default=None,
        description="The template's landmarks: a CSV of name, x, y, z in µm, and region.",
    )


class ReadOptions(Options, frozen=True):
    series: int | None = Field(
        default=None, ge=1, description="Which series of a file, from 1. Without it, every volume."
    )
    time_point: int | None = Field(default=None, ge=1, description="Which time point, from 1.")
    voxel_size: VoxelSize | None = Field(
        default=None,
        description="In µm. Overrides the file, and is required where the file has none.",
    )
    axes: str | None = Field(
        default=None,
        description="The file's axes, where it has them wrong: ZYXC if channels come last, "
        "or ZC2YX for two channels in alternating pages.",
    )
