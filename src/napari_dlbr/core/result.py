"""A finished registration."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_dlbr.core.report import Report, Review
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume

_FAR = 0.015
"""As a share of the template's length: 10 µm on Larvalign."""


@dataclass(frozen=True, eq=False)
class Result:
    """A registered stack, with its map and its report.

    `coverage` lies on the grid of `registered`, and is 0 where the scan did not reach.
    `template` is the template as it was scored: thinned out, if it is very large.
    `error` says how far off the map may be, in µm on a coarse grid over the template, and is NaN
    where the scan shows no tissue. Results of version 0.1 have none.
    """

    transform: Transform
    registered: Volume
    coverage: Volume
    template: Volume
    report: Report
    error: Volume | None = None

    def with_report(self, **changes: object) -> Self:
        return replace(self, report=self.report.model_copy(update=changes))

    def with_provenance(self, **changes: object) -> Self:
        return self.with_report(provenance=self.report.provenance.model_copy(update=changes))

    def with_review(self, review: Review, reviewed: Transform | None) -> Self:
        """Take over the decision that was made about the map `reviewed`, of the same brain."""
        changed, ours = True, self.transform
        if reviewed is not None:
            points = [(mark.z, mark.y, mark.x) for mark in self.report.landmarks]
            there = ours.specimen_grid.to_world(
                reviewed.specimen_grid.to_index(reviewed.to_specimen(points))
            )
            moved = np.linalg.norm(ours.to_specimen(points) - there, axis=1).mean()
            changed = review.map_changed or bool(moved > _FAR * ours.template_grid.extent.max())
        return self.with_report(review=review.model_copy(update={"map_changed": changed}))
