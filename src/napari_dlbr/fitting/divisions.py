"""The coarse parts of a template, which flags speak of and `part` names."""

import re

import numpy as np

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.template import Template

_CORD = {"cord", "thorax", "abdomen"}


def division_names(template: Template) -> list[str]:
    """The template's own divisions, or else the regions of its landmarks."""
    if template.divisions is not None:
        return [region.title for region in template.divisions.painted]
    return list(dict.fromkeys(template.landmarks.regions))


def divisions_at(template: Template, points: np.ndarray) -> np.ndarray:
    """For each of (..., 3) points, the index of its division among `division_names`."""
    if (divisions := template.divisions) is not None:
        grid = divisions.labels.grid
        nearest = grid.to_world(np.clip(grid.to_index(points), 0, np.subtract(grid.shape, 1)))
        numbers = np.array([region.number for region in divisions.painted])
        return np.asarray((divisions.at(nearest)[..., None] == numbers).argmax(axis=-1))
    from scipy.spatial import KDTree  # slow to import

    names, marks = division_names(template), template.landmarks
    indices = np.array([names.index(name) for name in marks.regions])
    return np.asarray(indices[KDTree(marks.points).query(points)[1]])


def divisions_named(template: Template, part: str) -> list[int]:
    """The divisions that have all the words of one of the comma-separated terms in `part`.

    So "left lobe" names the left brain lobe and the left optic lobe. "cord" also stands for the
    thorax and the abdomen.
    """
    names, found = division_names(template), set()
    known = [_words(name) | ({"cord"} if _words(name) & _CORD else set()) for name in names]
    for term in part.split(","):
        wanted = _words(term)
        matches = {index for index, words in enumerate(known) if wanted and wanted <= words}
        if not matches:
            raise UsageError(
                f"{template.name} has no part '{term.strip()}'. Give `part` one or more of "
                f"these, with commas between: {', '.join(names)}."
            )
        found |= matches
    return sorted(found)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())}
