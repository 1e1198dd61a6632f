"""What was typed into a form, as values for a model of options."""

from collections.abc import Mapping
from typing import Any, get_origin

from napari_dlbr.core.options.base import Options


def changed_values(model: type[Options], entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that differ from the model's defaults, for the model to convert and check."""
    return {
        name: split_numbers(entry) if get_origin(model.kind_of(name)) is tuple else entry
        for name, entry in entries.items()
        if (field := model.model_fields.get(name))
        and entry not in ("", None, field.default, str(field.default))
    }


def split_numbers(text: str) -> list[str]:
    """Split numbers that have spaces, commas or × between them, and decimal points or commas."""
    words = text.replace("×", " ").replace("x", " ").replace(";", " ").replace(", ", " ").split()
    return [word.replace(",", ".") for word in words] if len(words) > 1 else text.split(",")
