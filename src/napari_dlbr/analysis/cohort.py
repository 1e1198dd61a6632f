"""Which of the given results count, and in which group. Every analysis starts here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_dlbr.analysis.names import in_alphabet, list_some
from napari_dlbr.analysis.sample_sheet import Known, read_sample_sheet
from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.report import Report, Source
from napari_dlbr.io.reports import REPORT_FILE, find_results, load_report
from napari_dlbr.io.summary import Outcome, group_of, load_outcomes
from napari_dlbr.io.table_writing import write_table

COHORT_FILE = "cohort.csv"
NO_GROUP = "no group"
MOST_RESULTS = 65_535

type Results = str | Path | Iterable[str | Path]


@dataclass(frozen=True, eq=False)
class Brain:
    """A result. `name` is its folder's, with the batch's before it where two would be alike."""

    folder: Path
    report: Report
    name: str
    group: str

    @property
    def source(self) -> Source:
        return self.report.provenance.input


@dataclass(frozen=True)
class LeftOut:
    """A result that does not count, or a stack that gave none.

    `undecided` says that nobody has judged it yet, and that it would count once accepted.
    """

    path: Path
    name: str
    group: str
    reason: str
    undecided: bool = False


@dataclass(frozen=True, eq=False)
class Cohort:
    """The brains that count, all on one template, and the rest.

    `in_two_groups` holds pairs of results that are one stack, but lay in different folders.
    """

    brains: list[Brain]
    left_out: list[LeftOut]
    in_two_groups: list[tuple[Brain, Brain]]

    @property
    def groups(self) -> dict[str, list[Brain]]:
        """Each group's brains, with the groups in alphabetical order."""
        names = sorted({brain.group for brain in self.brains}, key=in_alphabet)
        return {name: [b for b in self.brains if b.group == name] for name in names}

    def find_group(self, name: str) -> str:
        """The group of this name, in any case."""
        groups = list(self.groups)
        found = [g for g in groups if g == name] or [
            g for g in groups if g.casefold() == name.strip().casefold()
        ]
        if len(found) != 1:
            raise UsageError(
                f"No brain that counts is in a group '{name}'. Choose one of {list_some(groups)}."
            )
        return found[0]

    def require_certain_groups(self) -> None:
        for kept, copy in self.in_two_groups:
            raise UsageError(
                f"{kept.name} in the group '{kept.group}' and {copy.name} in '{copy.group}' are "
                "the same stack. Say where it belongs in a sample sheet, with `groups`."
            )

    def save(self, folder: Path) -> None:
        """Write the table that says which brains counted, and why the others did not."""
        rows = [(brain.folder, "yes", "", brain.group) for brain in self.brains]
        rows += [(each.path, "no", each.reason, each.group) for each in self.left_out]
        write_table(folder / COHORT_FILE, ("result", "included", "reason", "group"), rows)


def select_cohort(results: Results, sheet: str | Path | None = None) -> Cohort:
    """Choose the brains that count among results, or batches of them.

    Those are the `ok` and the accepted. A stack counts once however many results it has, and
    not at all if any of them is rejected. `sheet` is a sample sheet that gives the groups.
    """
    folders, failures = _find(results)
    brains = load_brains(folders)
    if sheet is not None:
        brains = _regroup(brains, failures, Path(sheet))
    copies = defaultdict(list)
    for brain in brains:
        copies[brain.source.identity].append(brain)

    cohort = Cohort([], [], [])
    for brain in brains:
        same = copies[brain.source.identity]
        kept = max(same, key=_preference)
        rejected = [each for each in same if _decision(each) == "rejected"]
        if _decision(brain) == "rejected" or (brain is kept and not rejected):
            reason = _own_reason(brain.report)
        elif rejected:
            reason = f"the same stack as {rejected[0].name}, {_own_reason(rejected[0].report)}"
        else:
            reason = f"the same stack as {kept.name}"
            if brain.group != kept.group and kept.report.usable and _raw_exists(brain):
                cohort.in_two_groups.append((kept, brain))
        if reason:
            undecided = brain is kept and not rejected
            cohort.left_out.append(
                LeftOut(brain.folder, brain.name, brain.group, reason, undecided)
            )
        else:
            cohort.brains.append(brain)
    for row in failures:
        path = Path(row.input)
        cohort.left_out.append(LeftOut(path, path.name, "", f"not registered: {row.message}"))
    _check(cohort, sheet)
    return cohort


def _find(results: Results) -> tuple[list[Path], list[Outcome]]:
    """The result folders, each once, and the batches' stacks that gave no result."""
    given = [results] if isinstance(results, str | Path) else list(results)
    paths = list(dict.fromkeys(Path(result).resolve() for result in given))
    folders, failures = [], []
    for path in paths:
        if (path / REPORT_FILE).exists():
            folders.append(path)
        elif inside := find_results(path):
            folders += inside
            failures += [row for row in load_outcomes(path) if not row.result]
        elif not (path.is_file() and len(paths) > 1):  # `DIR/*` also names the summary
            raise UsageError(
                f"{path} is neither a result nor a batch: no {REPORT_FILE} lies in it or in its "
                "subfolders. Name the folder that the stacks were registered into."
            )
    if not folders:
        raise UsageError("No result was named. Name the folder that stacks were registered into.")
    if len(folders) > MOST_RESULTS:
        raise UsageError(f"A cohort takes at most {MOST_RESULTS} results. Split it up.")
    return list(dict.fromkeys(folders)), failures


def load_brains(folders: Sequence[Path]) -> list[Brain]:
    """Read the reports of distinct result folders, whether or not they count."""
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    reports = {folder: load_report(folder) for folder in folders}
    return [
        Brain(
            folder,
            report,
            "/".join(folder.parts[-depth:]),
            group_of(report.provenance.input) or NO_GROUP,
        )
        for folder, report in reports.items()
    ]


def _regroup(brains: list[Brain], failures: list[Outcome], sheet: Path) -> list[Brain]:
    """The brains with the sheet's groups, and with "" where it has none."""
    known = [
        Known(b.source.identity, b.source.path or b.source.name, b.source.series, b.folder)
        for b in brains
    ]
    known += [Known(row.key, row.input, row.series, None) for row in failures]
    groups = read_sample_sheet(sheet, known)
    return [replace(brain, group=groups.get(brain.source.identity, "")) for brain in brains]


def _decision(brain: Brain) -> str:
    return "" if brain.report.review is None else brain.report.review.decision


def _raw_exists(brain: Brain) -> bool:
    return brain.source.path is not None and Path(brain.source.path).exists()


def _preference(brain: Brain) -> tuple[object, ...]:
    """Among one stack's results, the one that a person has worked on, and then the newest."""
    provenance = brain.report.provenance
    worked_on = len(provenance.edits), _decision(brain) == "accepted"
    return brain.report.usable, worked_on, _raw_exists(brain), provenance.time


def _own_reason(report: Report) -> str:
    if report.usable:
        return ""
    if report.review is not None and report.review.decision == "rejected":
        return f"rejected: {report.review.reason or 'no reason was given'}"
    if report.review is not None:
        return f"accepted, but its map has changed since: {report.message}"
    if report.status == "failed":
        return f"failed: {report.message}"
    return f"flagged for review, and not yet accepted: {report.message}"


def _check(cohort: Cohort, sheet: str | Path | None) -> None:
    if not cohort.brains:
        reasons = list_some([f"{each.name} ({each.reason})" for each in cohort.left_out])
        raise DlbrError(f"No brain counts: {reasons}. Review them, and accept or repair some.")
    require_one_template(cohort.brains)
    if missing := [brain.source.path or brain.name for brain in cohort.brains if not brain.group]:
        raise UsageError(
            f"{sheet} leaves out {list_some(missing)}. "
            "Add a line for each, or reject the brains that are not to count."
        )


def require_one_template(brains: Sequence[Brain]) -> None:
    first = brains[0]
    for brain in brains:
        ours, theirs = brain.report.provenance, first.report.provenance
        if ours.template_sha256 != theirs.template_sha256:
            raise UsageError(
                f"{brain.name} and {first.name} were registered to different templates "
                f"({ours.template} and {theirs.template}). Register them all to the same one."
            )
