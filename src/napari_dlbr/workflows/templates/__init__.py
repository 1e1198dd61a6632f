"""Build a template from raw stacks: an unbiased mean, by repeated registration."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import DlbrError, UsageError
from napari_dlbr.core.options.templates import BuildOptions
from napari_dlbr.core.progress import Progress, part_of, silent
from napari_dlbr.core.template import Template
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.atomic import claimed
from napari_dlbr.io.stacks import find_unreadable
from napari_dlbr.io.templates import load_template, make_template, save_template
from napari_dlbr.io.templates.builds import (
    Build,
    Contribution,
    finish_build,
    finished_build,
    work_folder,
)
from napari_dlbr.workflows.batch.planning import Part, list_parts
from napari_dlbr.workflows.inputs import hash_stack
from napari_dlbr.workflows.templates.carrying import Donor
from napari_dlbr.workflows.templates.members import Member
from napari_dlbr.workflows.templates.rounds import Round
from napari_dlbr.workflows.templates.seeds import Candidate, make_seed, ranked

_MOST_SEEDS = 3


def build_template(
    inputs: Iterable[str | Path],
    out: str | Path,
    options: BuildOptions | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Build:
    """Average stacks, or folders of them, into a template folder, and say which were used.

    The template has the stacks' mean shape and size. A run that was stopped resumes when it is
    called again. `scheduler` is a Dask scheduler's address.
    """
    options, out, inputs = options or BuildOptions(), Path(out).absolute(), list(inputs)
    given = _given_template(options, progress)
    members, left_out = _members(inputs, options)
    signature = _signature(members, options, given)
    if (done := finished_build(out, signature)) is not None:
        return done
    candidates = []
    for number, member in enumerate(members):
        progress("read", number / len(members))
        try:
            candidates.append(Candidate.of(member, options))
        except DlbrError as error:
            left_out.append(_contribution(member.part, message=str(error)))
    if len(candidates) < 2:
        found = f"{', '.join(map(str, inputs))} holds {len(candidates)} that can be used."
        causes = (row.message for row in left_out[:3])
        raise UsageError(" ".join([f"A template needs two stacks or more, and {found}", *causes]))
    donor = None if given is None else Donor(given, options.device)

    with claimed(out):
        if (done := finished_build(out, signature)) is not None:
            return done
        work = work_folder(out, signature)
        last, image = _run_rounds(ranked(candidates), work, options, donor, scheduler, progress)
        progress("landmarks", 0.0)
        # Like a scanned image, the template starts at zero.
        image = replace(image, grid=replace(image.grid, origin=(0, 0, 0)))
        template, notes = (make_template(image), []) if donor is None else donor.furnish(image)
        rows = sorted([*_contributions(last), *left_out], key=lambda row: row.input)
        build = Build(signature=signature, stacks=rows, notes=notes)
        finish_build(out, work, template, build)
    return build


def _given_template(options: BuildOptions, progress: Progress) -> Template | None:
    if options.template is None:
        if options.landmarks or options.template_voxel_size:
            raise UsageError(
                "`landmarks` and `template_voxel_size` describe the template that is carried "
                "over. Name it with `template`, or leave them out."
            )
        return None
    size, landmarks = options.template_voxel_size, options.landmarks
    return load_template(options.template, voxel_size=size, landmarks=landmarks, progress=progress)


def _members(
    inputs: Sequence[str | Path], options: BuildOptions
) -> tuple[list[Member], list[Contribution]]:
    """List each distinct stack, in an order that its name does not affect, and the other files."""
    members: dict[str, Member] = {}
    left_out = [Contribution(input=str(p), message=why) for p, why in find_unreadable(inputs)]
    hashed = cache(hash_stack)
    for part in list_parts(inputs, options.settings()):
        try:
            key = f"{hashed(part.path)[:16]}-{part.series or 1}-{part.time_point or 1}"
        except DlbrError as error:
            left_out.append(_contribution(part, message=str(error)))
            continue
        if (first := members.setdefault(key, Member(part, key)).part) is not part:
            left_out.append(_contribution(part, message=f"It is a copy of {first.path}."))
    return [members[key] for key in sorted(members)], left_out


def _signature(members: Sequence[Member], options: BuildOptions, given: Template | None) -> str:
    """Hash all that decides the template, so that only the same request is resumed."""
    described = options.model_dump_json(
        exclude={"device", "template", "landmarks"}, exclude_defaults=True
    )
    digest = hashlib.sha256(" ".join([described, *(member.key for member in members)]).encode())
    if given is not None:
        digest.update(given.checksum.encode() + np.asarray(given.landmarks.points).tobytes())
    return digest.hexdigest()


def _run_rounds(
    candidates: Sequence[Candidate],
    work: Path,
    options: BuildOptions,
    donor: Donor | None,
    scheduler: str | None,
    progress: Progress,
) -> tuple[Round, Volume]:
    """Return the last round and its mean. Whatever `work` already holds is not done again."""
    members = [candidate.member for candidate in candidates]

    def report(number: int, start: float, end: float) -> Progress:
        return part_of(progress, f"round {number} of {options.rounds}", start, end)

    for attempt, candidate in enumerate(candidates[:_MOST_SEEDS]):
        current = Round(work / f"seed-{attempt}", members, options, scheduler, rough=True)
        if not current.template_folder.exists():
            others = [member for member in members if member is not candidate.member]
            save_template(make_seed(candidate, others, options, donor), current.template_folder)
        current.fit(None, report(1, 0, 0.7))
        if len(current.usable()) > max(len(members) / 2, 1):
            break
    else:
        error = DlbrError(current.failure())
        shutil.rmtree(work)
        raise error

    for number in range(1, options.rounds):
        folder, rough = work / f"round-{number + 1}", number + 1 < options.rounds
        following = Round(folder, members, options, scheduler, rough=rough)
        if not following.template_folder.exists():
            mean = current.average(report(number, 0.7, 1), final=False)
            save_template(make_template(mean), following.template_folder)
        current.drop_samples()
        following.fit(current, report(number + 1, 0, 0.7))
        current = following
    return current, current.average(report(options.rounds, 0.7, 1), final=True)


def _contributions(last: Round) -> Iterable[Contribution]:
    problems = last.problems()
    for member in last.members:
        match, problem = member.match(), problems.get(member, "")
        fitted = {"channel": match.channel_name, "agreement": round(match.agreement, 3)}
        yield _contribution(
            member.part, used=not problem, message=problem, **({} if match.problem else fitted)
        )


def _contribution(part: Part, **facts: object) -> Contribution:
    where = {"input": str(part.path), "series": part.series, "time_point": part.time_point}
    return Contribution.model_validate(where | facts)
