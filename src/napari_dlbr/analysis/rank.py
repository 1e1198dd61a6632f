"""Rank brains by how much their expression is like one pattern."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_dlbr.analysis.anatomy import Anatomy
from napari_dlbr.analysis.channels import own_channel
from napari_dlbr.analysis.cohort import Brain, Cohort, Results, require_one_template, select_cohort
from napari_dlbr.analysis.maps import Mapper
from napari_dlbr.analysis.measure import cells, require_table
from napari_dlbr.analysis.sources import Scan, Scans
from napari_dlbr.analysis.survey import Survey
from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.options.analysis import RankOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.transform import Transform
from napari_dlbr.io.reports import REPORT_FILE
from napari_dlbr.io.stacks.companions import read_companion
from napari_dlbr.io.table_writing import write_table


class Likeness(NamedTuple):
    """`correlation` is over the tissue that both show, which is `imaged_share` of the pattern's."""

    rank: int
    result: str
    group: str
    channel: str
    correlation: float | None
    imaged_share: float | None


@dataclass(frozen=True, eq=False)
class Ranking:
    rows: list[Likeness]
    cohort: Cohort


def rank(
    pattern: str | Path,
    results: Results,
    out: str | Path | None = None,
    options: RankOptions | None = None,
    *,
    progress: Progress = silent,
) -> Ranking:
    """Order brains by the correlation of their smoothed signal with a pattern's, the best first.

    `pattern` is a result, or an image in template space such as a mean or a drawn mask. Gain and
    background make no difference. With `out`, a new CSV gets the rows.
    """
    options, pattern = options or RankOptions(), Path(pattern)
    if out is not None:
        require_table(Path(out))
    cohort = select_cohort(results, options.groups)
    channels = {brain: own_channel(brain, options.channel) for brain in cohort.brains}
    anatomy = Anatomy.of_result(cohort.brains[0].folder)
    mapper = Mapper(anatomy)

    def smoothed(survey: Survey) -> np.ndarray:
        return mapper.smoothed(mapper.signal(survey, 0))

    if (pattern / REPORT_FILE).exists():
        (own,) = select_cohort(pattern).brains
        require_one_template([cohort.brains[0], own])
        index = own_channel(own, options.channel)
        (wanted,) = Scans([own], silent).gather(
            lambda s: smoothed(Survey(s, [index], anatomy)), list
        )
    else:
        wanted = smoothed(_image_survey(pattern, cohort.brains[0], options.channel, anatomy))
    known = np.isfinite(wanted)
    if not known.any() or not np.ptp(wanted[known]) > 1e-5 * np.abs(wanted[known]).max():
        raise UsageError(
            f"{pattern} shows no pattern on the template's tissue. "
            "Name a result, or an image that is in the template's space."
        )

    def score(scan: Scan) -> tuple[Brain, float, float]:
        values = smoothed(Survey(scan, [channels[scan.brain]], anatomy))
        both = known & np.isfinite(values)
        varies = both.any() and np.ptp(values[both]) > 0 and np.ptp(wanted[both]) > 0
        correlation = np.corrcoef(values[both], wanted[both])[0, 1] if varies else np.nan
        return scan.brain, correlation, both.sum() / known.sum()

    scores = Scans(cohort.brains, progress).gather(score, list)
    scores.sort(key=lambda each: -np.nan_to_num(each[1], nan=-2))
    rows = [
        Likeness(place, b.name, b.group, b.report.channels[channels[b]], *cells(numbers))
        for place, (b, *numbers) in enumerate(scores, 1)
    ]
    if out is not None:
        write_table(out, Likeness._fields, rows)
    return Ranking(rows, cohort)


def _image_survey(path: Path, like: Brain, channel: str | None, anatomy: Anatomy) -> Survey:
    """An image in template space. Of several channels, it is the one that brains are taken by."""
    volume = read_companion(path, anatomy.grid)
    name = channel or like.report.channels[own_channel(like, None)]
    index = 0 if len(volume.data) == 1 else volume.channel_index(name)
    identity = Transform(np.eye(4), anatomy.grid, volume.grid)
    return Survey(Scan(like, volume, identity, raw=True), [index], anatomy)
