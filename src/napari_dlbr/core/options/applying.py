"""Options for sending another image through a result."""

from typing import Literal

from pydantic import Field

from napari_dlbr.core.options.base import DeviceOptions
from napari_dlbr.core.options.output import ResampleOptions
from napari_dlbr.core.options.reading import ReadOptions

Space = Literal["template", "specimen", "vfb"]


class ApplyOptions(DeviceOptions, ResampleOptions, ReadOptions, frozen=True):
    """How to send another image through a result."""

    to: Space = Field(
        description="The space to bring the image into. vfb is Virtual Fly Brain's larval template."
    )
    labels: bool = Field(default=False, description="The image holds ids: take the nearest voxel.")
