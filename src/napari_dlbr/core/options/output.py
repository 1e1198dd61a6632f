"""Options that shape what is written, and leave the map as it is."""

from typing import Literal

from pydantic import Field

from napari_dlbr.core.options.base import Options, VoxelSize

OutputFormat = Literal["ome.tif", "tif", "nrrd", "nii.gz", "ome.zarr"]


class ResampleOptions(Options, frozen=True):
    interpolation: Literal["linear", "cubic"] = Field(
        default="linear", description="How channels are resampled."
    )
    output_voxel_size: VoxelSize | None = Field(
        default=None, description="In µm, for a coarser output than the grid's own."
    )


class OutputOptions(ResampleOptions, frozen=True):
    output_format: OutputFormat = Field(
        default="ome.tif", description="The format of the registered stack. tif is ImageJ's."
    )
