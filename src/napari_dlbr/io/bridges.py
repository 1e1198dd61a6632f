"""The bridge from Larvalign to the space of Virtual Fly Brain's (VFB's) larval template."""

from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import UsageError
from napari_dlbr.core.grid import Grid, apply_affine
from napari_dlbr.core.transform import Field, Transform
from napari_dlbr.io.reports import load_report
from napari_dlbr.io.results import TEMPLATE_FILE
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.templates import larvalign
from napari_dlbr.io.transforms import load_transform

_NODE_SPACING = 3.0
"""Half that of the bridge's own nodes, and finer than a result's."""


def is_on_larvalign(result: Path) -> bool:
    """Whether a result was registered to Larvalign, at whatever resolution."""
    scored = read_stack(result / TEMPLATE_FILE)
    return larvalign.is_larvalign(scored, load_transform(result).template_grid)


def bridge_of_result(result: str | Path) -> Transform:
    """The map whose template is VFB, and whose specimen is the template of this result."""
    template = load_report(result).provenance.template
    if not is_on_larvalign(Path(result)):
        raise UsageError(
            f"{result} was registered to {template}, and only Larvalign has a bridge to Virtual "
            "Fly Brain. Register the stack with `template=larvalign`, or choose `to=template`."
        )
    return larvalign.vfb_bridge()


def transform_to_vfb(result: str | Path) -> Transform:
    """A result's map with VFB in the template's place, so that an image is interpolated once."""
    bridge, own = bridge_of_result(result), load_transform(result)
    vfb = bridge.template_grid
    nodes = Grid(np.ceil(vfb.extent / _NODE_SPACING) + 1, [_NODE_SPACING] * 3, vfb.origin)
    affine, points = own.affine @ bridge.affine, nodes.points()
    in_specimen = own.to_specimen(bridge.to_specimen(points))
    vectors = np.moveaxis(apply_affine(np.linalg.inv(affine), in_specimen) - points, -1, 0)
    return Transform(affine, vfb, own.specimen_grid, Field(vectors.astype(np.float32, "C"), nodes))
