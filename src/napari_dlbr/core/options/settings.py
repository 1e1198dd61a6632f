"""All the options of a registration."""

from napari_dlbr.core.options.base import DeviceOptions
from napari_dlbr.core.options.fitting import FitOptions, PoseOptions
from napari_dlbr.core.options.output import OutputOptions
from napari_dlbr.core.options.reading import ReadOptions, TemplateOptions


class StackOptions(PoseOptions, DeviceOptions, ReadOptions, TemplateOptions, frozen=True):
    """How to read and pre-align a stack."""


class Settings(OutputOptions, FitOptions, StackOptions, frozen=True):
    """How to register a stack: how it is read, how it is fitted, and what is written."""
