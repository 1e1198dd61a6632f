"""A result in words."""

import napari_dlbr as api
from napari_dlbr.core.methods import display_name

NMI_GUIDE = (
    "Local NMI is how alike brain and template look near a landmark. About 0.5 is good, a noisy "
    "stack gets 0.3, and a misplaced part stands out below its neighbours."
)
NOT_IMAGED = "not imaged"

_VERDICTS = {"ok": "OK: no problem was found.", "review": "Please review:", "failed": "Failed:"}


def heading(name: str, report: api.Report) -> str:
    """Which brain this is, and how it was registered."""
    method = f"{display_name(report.settings['method'])} method"
    method += " with your weights" * bool(report.settings.get("weights"))
    method += ", affine only" * bool(report.settings.get("affine_only"))
    method += ", repaired" * bool(report.provenance.edits)
    return f"{name}: {method}"


def verdict(report: api.Report) -> str:
    if report.status == "ok" and report.flags:
        return "OK, with a note:"
    return _VERDICTS[report.status]


def decision(report: api.Report) -> str:
    """What a person has decided about this brain, and what follows from it."""
    if (review := report.review) is None:
        return ""
    if review.decision == "rejected":
        text = f"Rejected: {review.reason}." if review.reason else "Rejected."
        return text + " It stays out of averages until you accept it."
    if not report.usable:
        return "It was accepted with another map. Look at this one, and accept it again."
    return "Accepted."


def flags(report: api.Report) -> str:
    lines = [*(f"• {flag.message}" for flag in report.flags), decision(report)]
    return "\n".join(filter(None, lines))


def facts(report: api.Report) -> str:
    """How far off the map may be, and what the registration rested on."""
    provenance = report.provenance
    missing = sum(mark.local_nmi is None for mark in report.landmarks)
    error = report.error_um
    sentences = [
        "" if error is None else f"Estimated error: {error:.1f} µm in the worst region.",
        report.covers,
        f"Registered by {report.channels[report.channel - 1]} onto {provenance.template}.",
        provenance.slice_direction,
        f"{missing} of the {len(report.landmarks)} landmarks were {NOT_IMAGED}." * bool(missing),
        *provenance.notes,
    ]
    return " ".join(filter(None, sentences))


def table_rows(report: api.Report) -> list[tuple[int, str, str, float | None, float | None]]:
    """Each landmark's number, name, region and scores: the worst first, and the unimaged last."""
    marks = enumerate(report.landmarks, 1)
    rows = [(number, m.name, m.region, m.local_nmi, m.local_mse) for number, m in marks]
    return sorted(rows, key=lambda row: (row[3] is None, row[3] or 0))
