"""Tests of a group against its control, with the brain as the unit.

Ratios, their intervals and the plain p-values are those of Welch's t-test on logarithms. They are
corrected by permutation (Westfall and Young's maximum statistic): the brains are dealt into the
two groups in every possible way, and a result's adjusted p-value is the share of those dealings
in which *any* test, of a region's intensity, its volume or a voxel, comes out as strongly.

A test of ranks with Bonferroni's correction could never succeed with six brains against six:
its smallest p-value, 2 in 924, would be multiplied by some 300 regions. The maximum statistic
reaches 2 in 924 however many tests there are, and needs no normal distribution.

The statistic is Welch's t, with its standard error raised to the typical one where it is less.
Among thousands of tests on a few brains, some have almost no spread by chance, and their huge t
would set the bar for all the others. The permutations stay exact with any statistic.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
from scipy import stats

ALPHA = 0.05
LEAST_BRAINS = 2

_DEALINGS = 1000
_DEALINGS_PER_CONTRAST = 200
_SCORES_AT_ONCE = 100_000
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Ratios:
    """For each column: the ratio of geometric means, its 95% interval, and the plain p-value."""

    ratio: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray


@dataclass(frozen=True, eq=False)
class Family:
    """Tests of one kind: each one's score and log ratio, and the top score of each dealing."""

    scores: np.ndarray
    changes: np.ndarray
    maxima: np.ndarray

    def standardised(self, scores: np.ndarray) -> np.ndarray:
        """Scores on the scale of their own maxima, or the many voxels would drown the regions."""
        middle, high = np.quantile(self.maxima, (0.5, 0.9))
        return np.asarray((scores - middle) / max(high - middle, 1))


def ratios(logs: np.ndarray, in_group: np.ndarray) -> Ratios:
    """Welch's test of each column of (brain, column) logarithms, in which NaN is missing."""
    found = np.full((4, logs.shape[1]), np.nan)
    testable = _testable(logs, in_group)
    if testable.any():
        group, control = logs[in_group][:, testable], logs[~in_group][:, testable]
        change = np.nanmean(group, axis=0) - np.nanmean(control, axis=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # about columns that do not vary
            test = stats.ttest_ind(group, control, equal_var=False, nan_policy="omit")
            interval = test.confidence_interval(1 - ALPHA)
        ends = (np.where(np.isfinite(end), end, change) for end in interval)
        same = np.abs(change) < 1e-9
        found[:, testable] = [*np.exp([change, *ends]), np.where(same, 1, test.pvalue)]
    return Ratios(*found)


class Permutations:
    """The ways to deal the brains into a group and its control. The first is the true one.

    `contrasts` is the number of groups that are each compared with the control.
    """

    def __init__(self, in_group: np.ndarray, contrasts: int = 1) -> None:
        self.in_group, self._contrasts = in_group, contrasts
        total, size = len(in_group), int(in_group.sum())
        wanted = max(_DEALINGS, _DEALINGS_PER_CONTRAST * contrasts)
        # Swapping two groups of one size changes no score, so half the dealings stand for all.
        symmetric = 2 * size == total
        self.exact = comb(total, size) // (1 + symmetric) <= wanted
        if self.exact:
            order = np.argsort(~in_group, kind="stable").tolist()
            ways = [w for w in combinations(order, size) if w[0] == order[0] or not symmetric]
            self._dealings = np.zeros((len(ways), total), np.float32)
            np.put_along_axis(self._dealings, np.array(ways), 1, axis=1)
        else:
            self._dealings = np.tile(in_group.astype(np.float32), (wanted, 1))
            np.random.default_rng(0).permuted(self._dealings[1:], axis=1, out=self._dealings[1:])
        self.count = len(self._dealings) * (1 + (self.exact and symmetric))

    @property
    def smallest_p(self) -> float:
        """The least adjusted p-value that any data could give."""
        return min(self._contrasts / len(self._dealings), 1)

    def family(self, logs: np.ndarray, parts: Iterable[np.ndarray] | None = None) -> Family:
        """Score the columns of (brain, column) logarithms.

        Where they are too many for memory, they come in `parts`, and `logs` is a sample of them.
        """
        typical = self._typical(logs[:, _testable(logs, self.in_group) & _varies(logs)])
        scores, changes, maxima = [], [], np.zeros(len(self._dealings), np.float32)
        width = _SCORES_AT_ONCE // len(self._dealings) + 1
        for part in parts or [logs]:
            score, change = np.full((2, part.shape[1]), np.nan, np.float32)
            testable, whole = _testable(part, self.in_group), np.isfinite(part).all(axis=0)
            tested = part[:, testable]
            means = [np.nanmean(tested[rows], axis=0) for rows in (self.in_group, ~self.in_group)]
            change[testable], score[testable] = means[0] - means[1], 0
            testable &= _varies(part)
            for columns in map(np.flatnonzero, (testable & whole, testable & ~whole)):
                for start in range(0, len(columns), width):
                    some = columns[start : start + width]
                    dealt = _scores(part[:, some], self._dealings, typical)
                    score[some] = dealt[0]
                    np.maximum(maxima, dealt.max(axis=1), out=maxima)
            scores.append(score)
            changes.append(change)
        return Family(np.concatenate(scores), np.concatenate(changes), maxima)

    def adjusted(self, families: Sequence[Family], smallest_change: float) -> list[np.ndarray]:
        """Each test's p-value, corrected for all the tests of all the families and contrasts.

        A test whose ratio is within `smallest_change` percent of 1 gets a p-value of 1.
        """
        null = np.sort(np.max([each.standardised(each.maxima) for each in families], axis=0))
        found = []
        for family in families:
            beaten = np.searchsorted(null, family.standardised(family.scores * (1 - 1e-4)))
            p = np.minimum(self._contrasts * (len(null) - beaten) / len(null), 1)
            p[np.abs(family.changes) < np.log1p(smallest_change / 100)] = 1
            found.append(np.where(np.isnan(family.scores), np.nan, p))
        return found

    def _typical(self, logs: np.ndarray) -> np.ndarray:
        """For each dealing, the median squared standard error of the columns.

        Each column weighs by its brightness: the logarithms of dark ones are mostly noise.
        """
        least = np.full((len(self._dealings), 1), _LEAST_VARIANCE, np.float32)
        if not logs.size:
            return least
        variances, weights = _welch(logs, self._dealings)[1], np.exp(np.nanmean(logs, axis=0))
        medians = np.quantile(variances, 0.5, axis=1, weights=weights, method="inverted_cdf")
        return np.asarray(np.maximum(least, medians[:, None]))


def brains_needed(contrasts: int) -> int:
    """The smallest equal groups with which a test can succeed."""
    size = LEAST_BRAINS
    while 2 * contrasts / comb(2 * size, size) >= ALPHA:
        size += 1
    return size


def _testable(logs: np.ndarray, in_group: np.ndarray) -> np.ndarray:
    seen = np.isfinite(logs)
    fewest = np.minimum(seen[in_group].sum(axis=0), seen[~in_group].sum(axis=0))
    return np.asarray(fewest >= LEAST_BRAINS)


def _varies(logs: np.ndarray) -> np.ndarray:
    return np.asarray(np.fmax.reduce(logs) - np.fmin.reduce(logs) > 1e-6)


def _scores(logs: np.ndarray, dealings: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The square of t for each (dealing, column), as that of a normal score (Wallace's).

    The normal score puts columns that fewer brains show on the same scale as the rest.
    """
    squares, variances = _welch(logs, dealings)
    freedom = np.isfinite(logs).sum(axis=0, dtype=np.float32) - 2
    squares /= np.maximum(variances, typical, out=variances) * freedom
    return np.asarray(np.log1p(squares, out=squares) * (freedom - 0.5))


def _welch(logs: np.ndarray, dealings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each (dealing, column): the squares of the difference and of its standard error.

    SciPy's own permutation test would take minutes over the voxels. This is three matrix products.
    """
    seen = np.isfinite(logs)
    values = np.where(seen, logs - np.nanmean(logs, axis=0), 0).astype(np.float32)
    if seen.all():
        first, total = (np.asarray(n, np.float32) for n in (dealings[0].sum(), len(logs)))
    else:
        first, total = dealings @ seen.astype(np.float32), seen.sum(axis=0, dtype=np.float32)
    enough = np.minimum(first, total - first) >= LEAST_BRAINS
    first, second = np.maximum(first, LEAST_BRAINS), np.maximum(total - first, LEAST_BRAINS)
    # Each column sums to zero, so the second group's sum is minus the first's.
    sums, squares = np.square(dealings @ values), np.square(values)
    a, b = 1 / (first * (first - 1)), 1 / (second * (second - 1))
    variances = (dealings @ squares) * (a - b) + b * squares.sum(axis=0)
    variances -= sums * (a / first + b / second)
    sums *= enough * (1 / first + 1 / second) ** 2
    return sums, variances
