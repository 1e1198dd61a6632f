"""Commands that register stacks, and review and repair the results."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import napari_dlbr as api
from napari_dlbr.cli.bar import Bar
from napari_dlbr.cli.flags import (
    RESULT_HELP,
    AddCommand,
    add_flags,
    add_settings,
    options_from,
    with_flags,
)
from napari_dlbr.core.options.base import DeviceOptions

if TYPE_CHECKING:
    from napari_dlbr.workflows.batch.jobs import Finished


def demo(args: Namespace) -> None:
    """Register a made-up specimen to the embedded stand-in, and compare with the truth."""
    with Bar() as bar:
        done = api.demo(args.out, progress=bar)
    print("A specimen of the stand-in template, which is a drawing and not anatomy.")
    print(f"Mean error against the known map: {done.error:.2f} µm")
    print(f"With the affine alone: {done.affine_error:.2f} µm")
    print(f"Status: {done.outcome.status}. See {done.folder / 'overlay.png'}")


def register(args: Namespace) -> int:
    """Bring stacks into template space. Run again, it resumes."""
    settings = options_from(args, api.Settings)
    with Bar() as bar:

        def announce(done: "Finished", ended: int, total: int) -> None:
            row = done.outcome
            bar.prefix = f"{min(ended + 1, total)}/{total} "
            if not row.result:
                bar.say(f"dlbr: {row.message}", error=True)
                return
            line = f"[{ended}/{total}] {row.result}: {row.status}, reference channel {row.channel}"
            line += f", local NMI {row.local_nmi:.3f}" + f", {row.decision}" * bool(row.decision)
            line += " (done before)" * done.skipped
            bar.say(line + f"\n    {row.message}" * bool(row.message))

        rows = api.register_batch(
            args.inputs,
            args.out,
            settings,
            scheduler=args.scheduler,
            progress=bar,
            on_done=announce,
        )
    if any(row.result for row in rows):
        print(f"See {args.out / 'summary.html'}")
    return int(any(row.status == "failed" for row in rows))


def review(args: Namespace) -> None:
    """Accept or reject a brain. The decision lasts until you change it."""
    api.review_result(args.result, "accepted" if args.accept else "rejected", args.reason)


def repair(args: Namespace) -> int:
    """Refit a result with landmark pairs. The earlier result is kept inside it."""
    device = options_from(args, DeviceOptions).device
    with Bar() as bar:
        report = api.repair(
            args.result,
            args.pairs,
            stack=args.stack,
            template=args.template,
            coordinates=args.coordinates,
            device=device,
            progress=bar,
        ).report
    message = with_flags(report.message)
    worst = max(report.provenance.edits[-1].misses_um)
    print(f"{report.status}, local NMI {report.metrics.local_nmi:.3f}. {message}".strip())
    print(f"The map passes within {worst:.1f} µm of every pair.")
    if report.review is not None and not report.usable:
        print("It stays out of averages until you accept it with `dlbr review --accept`.")
    return int(report.status == "failed")


def undo(args: Namespace) -> None:
    """Undo a result's last repair. The repaired result is kept inside it."""
    with Bar() as bar:
        report = api.undo_repair(args.result, progress=bar).report
    print(f"{report.status}, as before the repair.")


def add_commands(command: AddCommand) -> None:
    command(demo, out_dir="Where the specimen and its result go.")

    sub = command(register, inputs="A stack, or a folder.", out_dir="Where results go.")
    add_settings(sub, api.Settings)
    sub.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")

    sub = command(review, result=RESULT_HELP)
    decision = sub.add_mutually_exclusive_group(required=True)
    decision.add_argument("--accept", action="store_true", help="Use it, whatever its status.")
    decision.add_argument("--reject", action="store_true", help="Leave it out of averages.")
    sub.add_argument("--reason", default="", help="Kept in the result and the summary.")

    sub = command(repair, result=RESULT_HELP, pairs="A CSV of pairs: ours, or BigWarp's.")
    sub.add_argument("--stack", type=Path, metavar="FILE", help="The raw stack, if it has moved.")
    sub.add_argument("--template", metavar="T", help="The template, if it has moved.")
    frames = ("auto", "file", "fiji", "voxels")
    text = "What the pairs are measured in. auto takes the file's µm, unless only Fiji's fit."
    sub.add_argument("--coordinates", choices=frames, default="auto", help=text)
    add_flags(sub, DeviceOptions)

    command(undo, result=RESULT_HELP)
