"""A study's page, and the tables and figures beside it."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from html import escape
from io import BytesIO
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_dlbr.core.methods import display_name, format_shape
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.summary import SHEET_START
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.stages.assess.metrics import Scorer
from napari_dlbr.study.benchmark import figures
from napari_dlbr.study.benchmark.conclusion import conclusion
from napari_dlbr.study.benchmark.rows import Footprint, Row
from napari_dlbr.study.benchmark.statistics import Scores, mean_with_interval
from napari_dlbr.study.benchmark.trials import panel_file

REPORT_PAGE, CASES_FILE, DETAILS = "report.html", "cases.csv", "details"
COLUMNS = [name for name in Row.model_fields if name != "landmarks"]
FIRST_COLUMNS = ",".join(COLUMNS[: COLUMNS.index("versions")])
"""The start of the header in every release, by which a table is known to be ours."""

_SCORES = {
    "error_um": ("True error, µm", 2),
    "dice": ("Dice", 3),
    "local_nmi": ("Local NMI", 3),
    "local_nmi_weighted": ("Local NMI, weighted by voxels", 3),
    "global_nmi": ("Global NMI", 3),
    "local_mse": ("Local MSE", 4),
    "local_mse_weighted": ("Local MSE, weighted by voxels", 4),
    "ncc": ("Global correlation", 3),
    "folded_share": ("Folded share", 4),
}
_QUALITIES = {"good", "medium", "poor", "bad", "edge", "random"}
"""The names of our tiers, and of the paper's and larvalign's strata."""
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 24px auto; width: min(1100px, 94%) }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } img { max-width: 100% }
td, th { padding: 3px 12px; text-align: left; border-bottom: 1px solid #ddd }
h2 { margin-top: 32px }
"""


def save_cases(out: Path, rows: Sequence[Row]) -> None:
    cells = [[getattr(row, name) for name in COLUMNS] for row in rows]
    write_table(out / CASES_FILE, COLUMNS, cells, replace=True)


def save_report(
    out: Path,
    rows: Sequence[Row],
    scorer: Scorer,
    pictured: str,
    facts: dict[str, str],
    footprints: Sequence[Footprint],
) -> None:
    """`pictured` is the method whose cases are shown; `facts` describe the run."""
    page, scores = _Page(out / DETAILS), Scores(rows)
    marks = [[r.case, r.method, name, *pair] for r in rows for name, pair in r.landmarks.items()]
    page.csv("landmarks", ("case", "method", "landmark", "local_nmi", "local_mse"), marks)
    body = chain(
        _overview(page, scores),
        _score_tables(page, scores),
        _statistics(page, scores),
        _ablations(page, scores, footprints),
        _pictures(page, scores, scorer, pictured, out),
        _about_the_run(page, scores, facts),
    )
    head = f'{SHEET_START}<meta charset="utf-8"><title>Benchmark</title><style>{_STYLE}</style>'
    with staged(out / REPORT_PAGE, replace=True) as partial:
        partial.write_text("\n".join([head, *body]), "utf-8", "replace")


class _Page:
    """Each part goes into the page, and into a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        write_table(self._folder / f"{name}.csv", header, rows, replace=True)

    def table(
        self, name: str, title: str, header: Sequence[str], rows: Sequence[Sequence[object]]
    ) -> str:
        if not rows:
            (self._folder / f"{name}.csv").unlink(missing_ok=True)
            return ""
        self.csv(name, header, rows)
        lines = [("th", header), *(("td", row) for row in rows)]
        cells = ("".join(f"<{tag}>{escape(str(x))}</{tag}>" for x in row) for tag, row in lines)
        return f"<h2>{escape(title)}</h2><table><tr>{'<tr>'.join(cells)}</table>"

    def figure(self, name: str, title: str, figure: Figure | None) -> str:
        if figure is None:
            (self._folder / f"{name}.svg").unlink(missing_ok=True)
            return ""
        content = BytesIO()
        figure.savefig(content, format="svg")
        with staged(self._folder / f"{name}.svg", replace=True) as partial:
            partial.write_bytes(content.getvalue())
        return f"<h2>{escape(title)}</h2>{_image(content.getvalue(), 'svg+xml', title)}"


def _image(content: bytes, kind: str, text: str) -> str:
    return (
        f'<img alt="{escape(text)}" src="data:image/{kind};base64,{b64encode(content).decode()}">'
    )


def _overview(page: _Page, scores: Scores) -> Iterator[str]:
    yield "<h1>Benchmark</h1>"
    yield from (f"<p>{escape(sentence)}" for sentence in conclusion(scores))
    for score, label in (("seconds", "median seconds"), ("local_nmi", "mean local NMI")):
        chart = figures.error_against(scores, score, label)
        yield page.figure(f"error-against-{score}", f"True error against {label}", chart)
    failures = [(row.case, row.method, row.message) for row in scores.rows if row.failed]
    yield page.table(
        "failures",
        f"Failed cases, which no mean holds: {len(failures)}",
        ("Case", "Method", "Why"),
        failures,
    )
    seen = [(row.case, row.method) for row in scores.rows if row.trained_on]
    title = "Warning: these stacks were among the network's training stacks"
    yield page.table("trained-on", title, ("Case", "Method"), seen)


def _about_the_run(page: _Page, scores: Scores, facts: dict[str, str]) -> Iterator[str]:
    yield page.table("run", "This run", ("What", "Was"), list(facts.items()))
    strata = {s: [row for row in scores.rows if row.stratum == s] for s in scores.strata}
    counts = [
        (s, len({row.case for row in rows}), next((row.stack for row in rows if row.stack), ""))
        for s, rows in strata.items()
    ]
    yield page.table("data", "Data", ("Stratum", "Stacks", "Voxels of the first"), counts)
    made = Counter(row.versions or "not recorded" for row in scores.rows if not row.failed)
    yield page.table("versions", "Versions", ("Packages", "Cases"), list(made.items()))


def _score_tables(page: _Page, scores: Scores) -> Iterator[str]:
    for score, (title, digits) in _SCORES.items():
        rows = []
        for method in scores.having(score):
            groups = [scores.values(method, score, group) for group in scores.groups]
            cells = [_mean_and_spread(values, digits) for values in groups]
            mean = mean_with_interval(groups[-1])
            interval = f"{mean.low:.{digits}f} to {mean.high:.{digits}f}"
            rows.append([display_name(method), *cells, interval, len(groups[-1])])
        header = ["Method", *scores.groups, "95% interval of all", "Cases"]
        yield page.table(score, f"{title}: mean ± standard deviation", header, rows)

    times = {m: float(np.median(scores.values(m, "seconds"))) for m in scores.having("seconds")}
    costs = [
        [
            display_name(method),
            scores.grid_of(method) or "its own",
            f"{seconds:.2f}",
            f"{max(times.values()) / seconds:.1f}" if seconds >= 0.01 else "",
            f"{np.median(scores.values(method, 'prealign_seconds')):.1f}",
            f"{scores.values(method, 'peak_gb').max():.2f}",
        ]
        for method, seconds in times.items()
    ]
    header = ["Method", "Grid", "Seconds", "Speed-up on the slowest", "Pre-alignment, s", "Peak GB"]
    yield page.table("costs", "Median times, and memory", header, costs)


def _mean_and_spread(values: np.ndarray, digits: int) -> str:
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}" if len(values) else ""


def _statistics(page: _Page, scores: Scores) -> Iterator[str]:
    yield page.figure("boxes", "Local NMI by stratum (* is p < 0.05)", figures.boxes(scores))
    tests = [
        (
            t.stratum,
            *map(display_name, (t.first, t.second)),
            t.pairs,
            f"{t.difference:.4f}",
            f"{t.p:.3g}",
        )
        for t in scores.comparisons()
    ]
    header = ("Stratum", "Method", "Against", "Pairs", "Mean difference", "p, after Bonferroni")
    yield page.table("tests", "Paired Wilcoxon tests of local NMI", header, tests)

    lost = scores.degradation()
    best, worst = scores.extremes() or ("", "")
    # Strata may as well be genotypes or days, and then a difference is no loss of quality.
    kind = (
        "Degradation" if {best.casefold(), worst.casefold()} <= _QUALITIES else "Drop in local NMI"
    )
    title = f"{kind} from {best} to {worst}"
    yield page.figure("degradation", title, figures.intervals(lost, "share of local NMI lost"))
    page.csv(
        "degradation",
        ("method", "share", "low", "high"),
        [(m, *astuple(e)) for m, e in lost.items()],
    )


def _ablations(page: _Page, scores: Scores, footprints: Sequence[Footprint]) -> Iterator[str]:
    yield page.figure("grids", "Local NMI on each grid", figures.by_grid(scores))
    rows = []
    for score in ("local_nmi", "error_um", "dice"):
        changes, (title, digits) = scores.changes(score), _SCORES[score]
        chart = figures.intervals({m: e for m, (_, e) in changes.items()}, "change")
        yield page.figure(f"ablation-{score}", f"{title}: each run against the first", chart)
        for method, (first, change) in changes.items():
            shown = (f"{value:+.{digits + 1}f}" for value in astuple(change))
            rows.append((title, display_name(method), display_name(first), *shown))
    header = ("Score", "Run", "Against", "Change", "Low", "High")
    yield page.table("ablation", "The changes, with their 95% intervals", header, rows)
    yield page.figure("memory", "Training memory against voxels", figures.memory(footprints))
    steps = [
        (display_name(f.network), format_shape(f.shape), f.device, f.message or f"{f.peak_gb:.2f}")
        for f in footprints
    ]
    yield page.table("memory", "A training step", ("Network", "Grid", "Device", "Peak GB"), steps)


def _pictures(page: _Page, scores: Scores, scorer: Scorer, method: str, out: Path) -> Iterator[str]:
    title = f"Landmarks ({scorer.landmarks.kind}) and their ellipsoids"
    yield page.figure("template", title, figures.landmarks_on_template(scorer))
    chart = figures.landmark_by_landmark(scores, method)
    yield page.figure("landmarks", f"Each landmark, for {display_name(method)}", chart)
    done = [row for row in scores.rows if row.method == method and not row.failed]
    in_turn = zip_longest(*([row for row in done if row.stratum == s] for s in scores.strata))
    rows = [r for r in chain(*in_turn) if r and panel_file(out, r.case).exists()][:6]
    if rows:
        yield f"<h2>Cases, for {escape(display_name(method))}</h2><p>The template is magenta."
    for row in rows:
        yield f"<p>{escape(row.case)} ({escape(row.stratum)}), local NMI {row.local_nmi:.3f}<br>"
        yield _image(panel_file(out, row.case).read_bytes(), "png", row.case)
