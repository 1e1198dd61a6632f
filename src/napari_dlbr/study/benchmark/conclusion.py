"""What a study found, in a few sentences."""

from collections.abc import Iterator

import numpy as np

from napari_dlbr.core.methods import display_name
from napari_dlbr.study.benchmark.statistics import Scores, mean_with_interval

# The score to judge by, best first: its name, its format, and whether more is better.
_JUDGES = {
    "error_um": ("the lowest true error", "{:.2f} µm", False),
    "dice": ("the highest overlap of labels (Dice)", "{:.3f}", True),
    "local_nmi": ("the highest local NMI", "{:.3f}", True),
}
_FEWEST_FOR_AN_INTERVAL = 6


def conclusion(scores: Scores) -> Iterator[str]:
    """Say which method did best, how sure that is, and what should make a reader doubt it."""
    score = next((name for name in _JUDGES if scores.having(name)), None)
    if score is None:
        yield "Every case failed. The table below says why."
        return
    title, shown, more_is_better = _JUDGES[score]
    means = {method: scores.values(method, score).mean() for method in scores.having(score)}
    best, *rest = sorted(means, key=means.__getitem__, reverse=more_is_better)

    def described(method: str) -> str:
        seconds = np.median(scores.values(method, "seconds"))
        return f"{shown.format(means[method])}, in a median of {seconds:.1f} s"

    count = len(scores.values(best, score))
    stacks = f"{count} stack" + "s" * (count > 1)
    yield f"On {stacks}, {display_name(best)} had {title}: {described(best)}."
    for second in rest[:1]:
        gaps = scores.differences(best, second, score=score)
        if len(gaps) < _FEWEST_FOR_AN_INTERVAL:
            certainty = "These are too few stacks to say whether that difference would hold."
        else:
            gap = mean_with_interval(gaps)
            clear = "excludes" if gap.low * gap.high > 0 else "includes"
            certainty = f"The 95% interval of the difference, stack by stack, {clear} zero."
        yield f"Next came {display_name(second)}, with {described(second)}. {certainty}"
    if score == "local_nmi":
        yield (
            "These stacks have no true maps and no labels. Local NMI compares intensities, and a "
            "method can raise it by distorting anatomy, so this does not rank them by accuracy."
        )
    if lost := dict.fromkeys(row.case for row in scores.rows if row.prealigned is False):
        yield (
            f"The shared pre-alignment failed on {', '.join(lost)}. Every method but the default "
            "starts from it, so their scores there say little about them, and lower their means."
        )
