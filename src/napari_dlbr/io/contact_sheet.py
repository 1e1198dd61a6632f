"""One self-contained page that shows a batch, worst first."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from html import escape
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from napari_dlbr.core.errors import in_plain_words
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import OVERLAY_FILE
from napari_dlbr.io.summary import SHEET_FILE, SHEET_START, Outcome, mixed_slices, worst_first

_MOST_PICTURES = 1000
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 24px; background: #16181c; color: #e8e8e8 }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); gap: 16px }
article { background: #23262c; border-top: 5px solid var(--c); border-radius: 6px; padding: 12px }
.failed { --c: #ff7a5c } .review { --c: #f5c842 } .ok { --c: #5cb8ff }
h2 { font-size: 16px; margin: 0 0 8px } h2, p, li { overflow-wrap: anywhere }
b { color: var(--c) } img { width: 100%; background: #000 } a { color: inherit }
p, ul { margin: 6px 0 } ul { padding-left: 20px } small { color: #aab }
header { margin-bottom: 16px }
"""


def save_contact_sheet(batch: Path, outcomes: Iterable[Outcome]) -> None:
    rows = worst_first(outcomes)
    counts = Counter(row.status for row in rows)
    tally = ", ".join(f'<b class="{name}">{count} {name}</b>' for name, count in counts.items())
    title = escape(batch.absolute().name)
    with (
        staged(batch / SHEET_FILE, replace=True) as partial,
        partial.open("w", encoding="utf-8", errors="replace") as page,
    ):
        page.write(
            f'{SHEET_START}<meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
            f"<header><h1>{title}</h1><p>{tally}. Worst first. The template is magenta and the "
            "specimen green, so a good fit is white or grey.</p>"
            f'<p><b class="review">{in_plain_words(mixed_slices(rows))}</b></p></header><main>\n'
        )
        for number, row in enumerate(rows):
            page.write(_card(batch, row, pictured=number < _MOST_PICTURES))
        page.write("</main>\n")


def _card(batch: Path, row: Outcome, *, pictured: bool) -> str:
    name = escape(row.result or Path(row.input).name)
    parts = [f'<article class="{row.status}"><h2><b>{row.status}</b> {name}</h2>']
    if not row.result:
        parts.append(f"<p>{escape(in_plain_words(row.message))}</p>")
    else:
        report, overlay = load_report(batch / row.result), batch / row.result / OVERLAY_FILE
        shown = "Open the overlay"
        if pictured and overlay.is_file():
            file = overlay.stat()
            shown = _thumbnail(overlay.absolute(), (file.st_ino, file.st_mtime_ns, file.st_size))
        link = quote(f"{row.result}/{OVERLAY_FILE}", errors="replace")
        flags = "".join(f"<li>{escape(in_plain_words(flag.message))}</li>" for flag in report.flags)
        parts.append(f'<a href="{link}">{shown}</a><ul>{flags}</ul>')
        if row.decision:
            parts.append(f"<p><b>{row.decision}</b> {escape(row.reason)}</p>")
            if row.decision == "accepted" and not report.usable:
                parts.append("<p>That was another map. Look at this one, and accept it again.</p>")
        if report.provenance.edits:
            parts.append("<p>Repaired with landmark pairs.</p>")
        parts.append(
            f"<p>Local NMI {row.local_nmi:.3f}, correlation {row.ncc:.3f}<br><small>"
            f"Group {escape(row.group)}. Channel {escape(row.channel)}. "
            f"Landmarks: {escape(report.landmark_kind)}. "
            f"{escape(row.slice_direction) or f'Slices are taken to run {row.slices}.'}</small></p>"
        )
    return "".join(parts) + f"<p><small>{escape(row.input)}</small></p></article>\n"


@lru_cache(maxsize=_MOST_PICTURES)
def _thumbnail(path: Path, version: tuple[int, ...]) -> str:
    """Each decision in a review rewrites the page, so a picture is shrunk once for each version."""
    content = BytesIO()
    with Image.open(path) as picture:
        picture.thumbnail((480, 480))
        picture.save(content, "JPEG", quality=80)
    source = f"data:image/jpeg;base64,{b64encode(content.getvalue()).decode()}"
    return f'<img alt="The specimen over the template" src="{source}">'
