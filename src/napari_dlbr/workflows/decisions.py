"""Carry a person's repairs, and the doubts that she has not settled, over to a new result."""

from collections.abc import Sequence

import numpy as np

from napari_dlbr.core.grid import Grid
from napari_dlbr.core.report import Edit, Flag, Report
from napari_dlbr.core.result import Result
from napari_dlbr.core.transform import Pairs

_APART = 0.05
"""Points that settle a pose stand this share of the template's length off one line."""


def pairs_of(edit: Edit, placed_on: Grid | None = None, specimen: Grid | None = None) -> Pairs:
    """Return a repair's pairs. They stay on their voxels if the specimen's grid has changed."""
    points, partners = (np.array(x)[:, ::-1] for x in (edit.template_points, edit.specimen_points))
    if placed_on is not None and specimen is not None and placed_on != specimen:
        partners = specimen.to_world(placed_on.to_index(partners))
    return points, partners


def record_repairs(revised: Result, base: Report, repairs: Sequence[tuple[str, Pairs]]) -> Result:
    """Mark a result as the fit `base` after further repairs, each given with its time."""
    edits = list(base.provenance.edits)
    for time, (points, partners) in repairs:
        misses = np.linalg.norm(revised.transform.to_specimen(points) - partners, axis=1)
        edit = Edit(
            time=time,
            template_points=points[:, ::-1].tolist(),
            specimen_points=partners[:, ::-1].tolist(),
            misses_um=misses.tolist(),
        )
        edits.append(edit)
    kept = base.provenance.model_dump(
        include={"fingerprint", "weights_sha256", "seed", "mirrored", "stored_mirrored"}
    )
    if base.provenance.slice_direction or not _runs_alike(revised.report, base):
        kept["slice_direction"] = base.provenance.slice_direction
    return keep_doubts(revised.with_provenance(**kept, edits=edits), base)


def _runs_alike(report: Report, other: Report) -> bool:
    way = "backwards" if other.provenance.backwards else "forwards"
    return f"run {way}" in report.provenance.slice_direction


def doubt_of(flag: Flag) -> str | None:
    """Return the kind of a flag that only the search for the brain can raise."""
    # Format version 1 filed the doubt about the channel under "stain".
    if "was taken as the reference stain" in flag.message:
        return "channel"
    return flag.kind if flag.kind in ("pose", "channel", "second-brain") else None


def keep_doubts(result: Result, earlier: Report) -> Result:
    """Keep an earlier report's doubts, which a refit from its map cannot see, until settled.

    Naming the channel settles that one, a mask settles a second brain, and three pairs that do
    not lie on a line settle the pose.
    """
    report = result.report
    points = np.array([p for edit in report.provenance.edits for p in edit.template_points])
    apart = _APART * result.transform.template_grid.extent.max()
    settled = {
        "channel": report.settings.get("channel") is not None,
        "second-brain": report.settings.get("mask") is not None,
        "pose": len(points) > 2 and np.linalg.matrix_rank(points - points[0], tol=apart) > 1,
    }
    doubts = [f for f in earlier.flags if (kind := doubt_of(f)) and not settled[kind]]
    flags = doubts + [flag for flag in report.flags if flag not in doubts]
    status = "review" if doubts and report.status == "ok" else report.status
    return result.with_report(flags=flags, status=status)
