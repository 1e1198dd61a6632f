"""A folder of specimens, by tier, each beside its true map."""

from pathlib import Path

from napari_dlbr.backend.devices import CPU
from napari_dlbr.core.options.reading import TemplateOptions
from napari_dlbr.core.options.study import SynthOptions
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.fitting.target import prepare_target
from napari_dlbr.io.atomic import require_new, staged
from napari_dlbr.io.stacks import stack_name, write_volume
from napari_dlbr.io.transforms import save_transform
from napari_dlbr.study.synthetic.specimens import Specimen, make_specimen
from napari_dlbr.study.synthetic.tiers import TIERS
from napari_dlbr.workflows.inputs import template_for


def truth_file(stack: Path) -> Path:
    return stack.with_name(f"{stack_name(stack)}.truth.safetensors")


def save_specimen(specimen: Specimen, path: Path) -> None:
    # The map comes first, so that a stack is never there without it.
    with staged(truth_file(path)) as partial:
        save_transform(specimen.truth, partial)
    write_volume(specimen.volume, path)


def synthesise(
    out: str | Path, options: SynthOptions, *, progress: Progress = silent
) -> list[Path]:
    """Write `count` specimens, with consecutive seeds, taking the tiers in turn."""
    tiers = [options.tier] if options.tier else list(TIERS)
    plan = {}
    for number in range(options.count):
        tier, seed = tiers[number % len(tiers)], options.seed + number
        name = "-".join(filter(None, (tier, options.damage, options.part, f"{seed:04d}")))
        path = Path(out) / tier / f"{name}.ome.tif"
        require_new(path)
        require_new(truth_file(path))
        plan[path] = tier, seed
    target = prepare_target(template_for(options, progress), CPU)
    for done, (path, (tier, seed)) in enumerate(plan.items()):
        progress("synth", done / len(plan))
        specimen = make_specimen(
            target,
            tier,
            seed,
            **options.model_dump(exclude={"count", "tier", "seed", *TemplateOptions.model_fields}),
        )
        save_specimen(specimen, path)
    progress("synth", 1.0)
    return list(plan)
