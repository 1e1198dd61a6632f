"""Whether trained weights are worth using, by the scores that a registration itself would give."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.options.study import Recipe
from napari_dlbr.core.progress import Progress
from napari_dlbr.fitting.fit import Fit
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.weights import shipped_weights
from napari_dlbr.stages.assess.metrics import score_fit
from napari_dlbr.study.benchmark.scoring import true_error
from napari_dlbr.study.data.cache import Prealigned
from napari_dlbr.study.data.cases import Case
from napari_dlbr.workflows.registrar import Registrar

COMPARISON_FILE = "comparison.json"

_YOURS, _START, _DEFAULT = "Your weights", "Their start", "The default method"
_MOST_CASES = 4
_MARGIN = 0.02
"""A gain below this share is no gain."""


def save_comparison(
    weights: Path,
    recipe: Recipe,
    default: Registrar,
    held_out: dict[Case, Prealigned],
    progress: Progress,
) -> None:
    """Register held-out stacks with the weights, their start and the default, and give a verdict.

    The start of a new network is what its method gives without it: the pre-alignment, and for the
    default method the refinement too.
    """

    def registrar(**options: object) -> Registrar:
        settings = Settings.from_stack_options(default.settings, method=recipe.network, **options)
        return Registrar(default.template, settings)

    first = shipped_weights(recipe.network) if recipe.start_from == "shipped" else recipe.start_from
    untrained = registrar(use_network=False) if recipe.network == "default" else None
    methods = {
        _YOURS: registrar(weights=weights),
        _START: registrar(weights=first, any_template=True) if first else untrained,
        _DEFAULT: default,
    }
    cases, target = list(held_out.items())[:_MOST_CASES], default.target
    nmis, errors = defaultdict(list), defaultdict(list)
    for done, (case, entry) in enumerate(cases):
        progress("compare", done / len(cases))
        stack, truth = case.read(default.template, default.settings)[0], entry.truth()
        channel = stack.select(entry.channel)
        start = Fit(entry.transform(), entry.channel, target.reduce(channel))
        for name, method in methods.items():
            transform = (method.deform(stack, start) if method else start).transform
            nmis[name].append(score_fit(target, channel, transform, 0)[0].local_nmi)
            errors[name].append(true_error(transform, truth, target) if truth else np.nan)
    nmi, error = ({name: float(np.mean(x[name])) for name in methods} for x in (nmis, errors))
    known = bool(np.isfinite(error[_YOURS]))
    scores = [
        {"name": name, "local_nmi": nmi[name], "error_um": error[name] if known else None}
        for name in methods
    ]
    verdict = _verdict(error if known else nmi, len(cases), by_error=known)
    with staged(weights.with_name(COMPARISON_FILE), replace=True) as partial:
        partial.write_text(json.dumps({"scores": scores, "verdict": verdict}, indent=2), "ascii")


def load_verdict(run: Path) -> str:
    return json.loads((run / COMPARISON_FILE).read_bytes())["verdict"]


def _verdict(scores: dict[str, float], count: int, *, by_error: bool) -> str:
    def beats(other: str) -> bool:
        gain = scores[other] - scores[_YOURS] if by_error else scores[_YOURS] - scores[other]
        return gain > _MARGIN * scores[other]

    if beats(_START) and beats(_DEFAULT):
        advice = "They beat their start and the default method, and are worth using."
    elif beats(_START):
        advice = "They beat their start, but not the default method, so keep to the default."
    else:
        advice = "They do not beat their start, so they are not worth using."
    shown = "{:.2f} µm" if by_error else "{:.3f}"
    yours, start, default = (shown.format(scores[name]) for name in (_YOURS, _START, _DEFAULT))
    return (
        f"On {count} held-out stack{'s' * (count > 1)}, your weights have a "
        f"{'true error' if by_error else 'local NMI'} of {yours}, against {start} for their start "
        f"and {default} for the default method. {advice}"
        + " Local NMI can also rise by distorting anatomy, so look at overlays."
        * (not by_error)
    )
