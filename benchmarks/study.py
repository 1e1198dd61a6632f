"""The paper's study on specimens with known maps. `networks.py` adds the trained networks' rows."""

import csv
from argparse import Namespace
from collections.abc import Iterator

from common import TIERS, print_table, run_parts

import napari_dlbr as dlbr
from napari_dlbr.core.methods import METHODS, NETWORK_NAMES
from napari_dlbr.study.benchmark.ablation import FEATURED
from napari_dlbr.study.benchmark.rows import Row, StoredRow
from napari_dlbr.study.benchmark.statistics import Scores, mean_with_interval

STRATA = (*TIERS, "lifelike")
ON_ALL = ("identity", "default", "dlbr", "fireants", "niftyreg-f3d")
"""The other classical methods would take hours, and get the first specimens of each stratum."""
FIRST_OF_EACH = 2
EQUAL_TIME = "dlbr: equal time"
"""The run of DLBR that had as long as each other network."""
ABLATION = "ablation: "


def run(args: Namespace) -> None:
    """Make 36 specimens, and run the shipped weights and the classical methods on them."""
    template, folder = str(args.data / "larvalign-256"), args.cache / "specimens"
    if not folder.exists():
        dlbr.synthesise(folder / "tiers", dlbr.SynthOptions(template=template, count=27, seed=2000))
        lifelike = dlbr.SynthOptions(template=template, count=9, seed=2100, lifelike=True)
        dlbr.synthesise(folder / "lifelike", lifelike)
    patterns = {tier: f"tiers/{tier}/*.tif" for tier in TIERS} | {"lifelike": "lifelike/*/*.tif"}
    others = [name for name in METHODS if name not in (*NETWORK_NAMES, *ON_ALL)]
    for name, methods, count in (("all", ON_ALL, None), ("first", others, FIRST_OF_EACH)):
        rows = [
            (file.relative_to(folder), stratum)
            for stratum, pattern in patterns.items()
            for file in sorted(folder.glob(pattern), key=lambda f: f.name.split("-")[1])[:count]
        ]
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as table:
            csv.writer(table).writerows([("file", "stratum"), *rows])
        study = dlbr.Study(template=template, preset="coarse", methods=methods, device=args.device)
        dlbr.benchmark(folder / f"{name}.csv", args.cache / f"study-{name}", study)


def stored_rows(args: Namespace) -> list[Row]:
    """The scores in the cache's folder `rows`."""
    files = sorted(args.cache.glob("rows/*.jsonl"))
    lines = (line for file in files for line in file.read_text("utf-8").splitlines())
    return list(map(Row.model_validate_json, lines))


def all_rows(args: Namespace) -> list[Row]:
    files = sorted(args.cache.glob("study*/cases/*.json"))
    rows = [StoredRow.model_validate_json(file.read_bytes()).row for file in files]
    once: dict[tuple[str, str], Row] = {}
    for row in (*rows, *stored_rows(args)):  # What `run` has measured counts before a stored copy.
        once.setdefault((row.method, row.case), row)
    return sorted(once.values(), key=lambda row: STRATA.index(row.stratum))


def method_scores(args: Namespace) -> Scores:
    return Scores([row for row in all_rows(args) if not row.method.startswith(ABLATION)])


def errors(args: Namespace) -> None:
    """Each method on all its specimens, and on those that every method has."""
    scores = method_scores(args)
    shared = set.intersection(*(set(scores.by_case(m, "error_um")) for m in scores.methods))
    few = Scores([row for row in scores.rows if row.case in shared])

    def rows() -> Iterator[list[object]]:
        for method in sorted(scores.methods, key=lambda m: few.values(m, "error_um").mean()):
            error = mean_with_interval(scores.values(method, "error_um"))
            times = sorted(scores.values(method, "seconds"))
            yield [
                method,
                len(scores.values(method, "error_um")),
                *(scores.values(method, "error_um", stratum).mean() for stratum in STRATA),
                f"{error.value:.2f} ({error.low:.2f} to {error.high:.2f})",
                f"{scores.values(method, 'local_nmi').mean():.3f}",
                few.values(method, "error_um").mean(),
                f"{few.values(method, 'local_nmi').mean():.3f}",
                f"{scores.values(method, 'folded_share').max():.2%}",
                f"{times[len(times) // 2]:.1f}" if times else "",
            ]

    common = (f"{name}, on {len(shared)}" for name in ("Error", "Local NMI"))
    header = ["Method", "Specimens", *STRATA, "All", "Local NMI", *common, "Most folded", "Seconds"]
    print_table(header, rows())


def _change(scores: Scores, method: str, other: str) -> list[str]:
    cells = []
    for score, digits in (("error_um", 2), ("local_nmi", 3)):
        gap = mean_with_interval(scores.differences(method, other, score=score))
        cells.append(f"{gap.value:+.{digits}f} ({gap.low:+.{digits}f} to {gap.high:+.{digits}f})")
    return cells


def tests(args: Namespace) -> None:
    """The paper's tests among networks of equal training, and the shipped beside the peers."""
    scores = method_scores(args)
    equal = {*NETWORK_NAMES, EQUAL_TIME, "niftyreg-f3d"} - {"dlbr", "default"}
    found = Scores([row for row in scores.rows if row.method in equal]).comparisons()
    print_table(
        ["Stratum", "First", "Second", "Pairs", "Local NMI", "p"],
        (
            [t.stratum, t.first, t.second, t.pairs, f"{t.difference:+.3f}", f"{t.p:.2g}"]
            for t in found
        ),
    )
    pairs = [(ours, peer) for ours in ("default", "dlbr") for peer in ("fireants", "niftyreg-f3d")]
    print_table(
        ["Difference", "Error, µm", "Local NMI"],
        ([" less ".join(pair), *_change(scores, *pair)] for pair in pairs),
    )
    lost = scores.degradation()
    header = ["Local NMI lost from {} to {}".format(*scores.extremes()), "Share"]
    print_table(header, ([method, f"{share.value:.0%}"] for method, share in lost.items()))


def ablations(args: Namespace) -> None:
    """Each run's error, and its change from the featured one."""
    scores = Scores(all_rows(args))
    print_table(
        ["Run", "Error, µm", "Its change", "Change of local NMI", "Most folded"],
        (
            [
                method.removeprefix(ABLATION),
                scores.values(method, "error_um").mean(),
                *_change(scores, method, ABLATION + FEATURED),
                f"{scores.values(method, 'folded_share').max():.2%}",
            ]
            for method in scores.methods
            if method.startswith(ABLATION)
        ),
    )


if __name__ == "__main__":
    run_parts(__doc__, run, errors, tests, ablations)
