"""The paper's statistics, over a study's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import bootstrap, wilcoxon

from napari_dlbr.core.methods import METHODS, NETWORK_NAMES
from napari_dlbr.study.benchmark.rows import Row

ALL = "all"
RESAMPLES = 2000
ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A value, and its 95% percentile bootstrap interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> "Estimate":
        """Each sample is resampled on its own. A single case gives no interval but its value."""
        value = float(statistic(*samples, axis=0))
        if min(map(len, samples)) < 2:
            return cls(value, value, value)
        drawn = bootstrap(samples, statistic, n_resamples=RESAMPLES, method="percentile", rng=0)
        return cls(value, *map(float, drawn.confidence_interval))


@dataclass(frozen=True)
class Comparison:
    """A two-sided paired Wilcoxon test of local NMI. `p` is corrected by Bonferroni."""

    stratum: str
    first: str
    second: str
    pairs: int
    difference: float
    p: float


class Scores:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.methods = list(dict.fromkeys(row.method for row in rows))
        self.strata = list(dict.fromkeys(row.stratum for row in rows))
        self.groups = [*self.strata * (len(self.strata) > 1), ALL]

    def by_case(self, method: str, score: str, stratum: str = ALL) -> dict[str, float]:
        rows = (r for r in self.rows if r.method == method and stratum in (ALL, r.stratum))
        return {r.case: value for r in rows if (value := getattr(r, score)) is not None}

    def values(self, method: str, score: str, stratum: str = ALL) -> np.ndarray:
        return np.array(list(self.by_case(method, score, stratum).values()))

    def having(self, score: str, stratum: str = ALL) -> list[str]:
        return [method for method in self.methods if self.by_case(method, score, stratum)]

    def grid_of(self, method: str) -> str:
        """Empty for the default method, which has its own."""
        return next((row.grid for row in self.rows if row.method == method and row.grid), "")

    def ranked(self, stratum: str = ALL) -> list[str]:
        """Best local NMI first."""
        methods = self.having("local_nmi", stratum)
        return sorted(methods, key=lambda m: -self.values(m, "local_nmi", stratum).mean())

    def differences(
        self, first: str, second: str, stratum: str = ALL, score: str = "local_nmi"
    ) -> np.ndarray:
        """On the cases that both finished."""
        a, b = (self.by_case(method, score, stratum) for method in (first, second))
        return np.array([a[case] - b[case] for case in a if case in b])

    def comparisons(self) -> list[Comparison]:
        """For each group: DLBR against the best other network, and the weakest network against
        the best of the paper's baselines."""
        pairs = []
        for group in self.groups:
            ranked = self.ranked(group)
            learned = [m for m in ranked if base_name(m) in set(NETWORK_NAMES) - {"default"}]
            ours = [m for m in learned if base_name(m) == "dlbr"]
            others = [m for m in learned if m not in ours]
            classical = [
                m for m in ranked if METHODS[base_name(m)].group == "The paper's baselines"
            ]
            for firsts, seconds in ((ours, others), (learned[-1:], classical)):
                if firsts and seconds and len(self.differences(firsts[0], seconds[0], group)):
                    pairs.append((group, firsts[0], seconds[0]))
        tests = []
        for group, first, second in pairs:
            gaps = self.differences(first, second, group)
            p = min(1.0, float(wilcoxon(gaps).pvalue) * len(pairs)) if gaps.any() else 1.0
            tests.append(Comparison(group, first, second, len(gaps), float(gaps.mean()), p))
        return tests

    def extremes(self) -> tuple[str, str] | None:
        """The best and the worst stratum, by local NMI over all methods."""
        scores = {
            stratum: [r.local_nmi for r in self.rows if r.stratum == stratum and r.local_nmi]
            for stratum in self.strata
        }
        order = sorted((s for s in scores if scores[s]), key=lambda s: -np.mean(scores[s]))
        return (order[0], order[-1]) if len(order) > 1 else None

    def degradation(self) -> dict[str, Estimate]:
        """1 − mean(worst stratum) / mean(best stratum), with each resampled on its own."""
        found = {}
        for method in self.methods if (strata := self.extremes()) else ():
            best, worst = (self.values(method, "local_nmi", stratum) for stratum in strata or ())
            if len(best) and len(worst) and best.min() > 0:
                found[method] = Estimate.of(_share_lost, best, worst)
        return found

    def changes(self, score: str) -> dict[str, tuple[str, Estimate]]:
        """For several runs of one method: each one's change from the first, case by case."""
        found = {}
        for method in self.methods:
            first = next(m for m in self.methods if base_name(m) == base_name(method))
            if first != method and len(gaps := self.differences(method, first, score=score)):
                found[method] = first, mean_with_interval(gaps)
        return found


def base_name(method: str) -> str:
    return method.partition(":")[0]


def mean_with_interval(values: np.ndarray) -> Estimate:
    return Estimate.of(np.mean, values)


def _share_lost(best: np.ndarray, worst: np.ndarray, axis: int) -> np.ndarray:
    return 1 - worst.mean(axis) / best.mean(axis)
