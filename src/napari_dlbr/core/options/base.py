"""What all models of options share."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError

from napari_dlbr.core.errors import UsageError

Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]
VoxelSize = tuple[Length, Length, Length]
Size = Annotated[int, Field(ge=8, le=8192)]
Shape = tuple[Size, Size, Size]


class Options(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True):
    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate values from a user, with a message that names the option at fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            option = first["loc"][0]
            raise UsageError(f"`{option}` cannot be {first['input']}: {first['msg']}.") from error

    @classmethod
    def kind_of(cls, name: str) -> Any:
        """The type of an option when it is given. A list counts as text, with commas."""
        kind: Any = cls.model_fields[name].annotation
        if get_origin(kind) in (Union, UnionType):
            (kind,) = (each for each in get_args(kind) if each is not NoneType)
        return str if ... in get_args(kind) else kind


class DeviceOptions(Options, frozen=True):
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="auto, cpu, cuda, cuda:N, or mps (Apple's GPU, untested). "
        "auto takes a CUDA GPU that works, and otherwise the CPU.",
    )
