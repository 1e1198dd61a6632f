"""All the options of a registration."""

from typing import Self

from napari_dlbr.core.options.base import DeviceOptions
from napari_dlbr.core.options.fitting import FitOptions, PoseOptions
from napari_dlbr.core.options.output import OutputOptions
from napari_dlbr.core.options.reading import ReadOptions, TemplateOptions


class StackOptions(PoseOptions, DeviceOptions, ReadOptions, TemplateOptions, frozen=True):
    """How to read and pre-align a stack."""


class Settings(OutputOptions, FitOptions, StackOptions, frozen=True):
    """How to register a stack: how it is read, how it is fitted, and what is written."""

    @classmethod
    def from_stack_options(cls, options: StackOptions, **others: object) -> Self:
        """Take the stack options from a study's or a training run's, and add `others`."""
        return cls.checked(options.model_dump(include=set(StackOptions.model_fields)) | others)
