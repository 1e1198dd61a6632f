"""Carry another template's orientation, landmarks and regions over to a new one."""

from dataclasses import replace

import numpy as np

from napari_dlbr.core.errors import UnusableStack
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.options.applying import ApplyOptions
from napari_dlbr.core.options.settings import Settings
from napari_dlbr.core.report import Report
from napari_dlbr.core.template import Template
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.templates import make_template
from napari_dlbr.workflows.apply import warp_volume
from napari_dlbr.workflows.registrar import Registrar
from napari_dlbr.workflows.templates.outlines import Outline, nearest_axes

_SIMILAR_SIZE = 1.3


class Donor:
    """A template that images of another size, such as first instars, can be registered to."""

    def __init__(self, template: Template, device: str) -> None:
        self.template, self.device = template, device
        self.outline = Outline.of(template.volume)

    def register(
        self, image: Volume, tissue_volume: float, *, reversed_slices: bool = False
    ) -> tuple[Transform, Report] | None:
        """Return the map from the donor to an image, or None if the two are nothing alike."""
        ratio = (self.outline.volume / tissue_volume) ** (1 / 3)
        scale = np.diag([*[ratio if max(ratio, 1 / ratio) > _SIMILAR_SIZE else 1] * 3, 1])
        scaled = replace(image, grid=Grid.of_matrix(image.grid.shape, scale @ image.grid.matrix))
        thumbnail = tuple(self.template.volume.grid.extent / 16)
        settings = Settings.checked(
            {
                "device": self.device,
                "reversed_slices": reversed_slices,
                "output_voxel_size": thumbnail,
            }
        )
        try:
            result = Registrar(self.template, settings).register(scaled)
        except UnusableStack:
            return None
        if result.report.status == "failed":
            return None
        affine = np.linalg.inv(scale) @ result.transform.affine
        return replace(result.transform, affine=affine, specimen_grid=image.grid), result.report

    def furnish(self, image: Volume) -> tuple[Template, list[str]]:
        """Make a template with the donor's landmarks and regions, and say what is in doubt."""
        donor, found = self.template, self.register(image, Outline.of(image).volume)
        if found is None:
            note = (
                f"The new template does not fit {donor.name}, so no landmarks or regions were "
                "carried over. Check that both show the same stain and organ."
            )
            return make_template(image), [note]
        transform, report = found
        landmarks, regions = None, donor.regions
        if donor.landmarks.kind != "automatic":
            points = transform.to_specimen(donor.landmarks.points)
            landmarks = replace(donor.landmarks, points=points, kind="supplied")
        if regions is not None:
            # The labels keep the resolution that they had, unless the image is coarser.
            steps = transform.affine[:3, :3] @ regions.labels.grid.matrix[:3, :3]
            size = np.maximum(
                np.linalg.norm(steps, axis=0)[nearest_axes(steps)], image.grid.spacing
            )
            how = {"to": "specimen", "labels": True, "output_voxel_size": tuple(size)}
            labels = warp_volume(
                transform, regions.labels, ApplyOptions.checked(how | {"device": "cpu"})
            )
            credit = f"{regions.credit} Carried over from {donor.name} by registration, unchecked."
            regions = replace(regions, labels=replace(labels, imaged=None), credit=credit.strip())
        doubt = f"Check the landmarks and regions carried over from {donor.name}. {report.message}"
        return make_template(image, None, landmarks, regions), [doubt] * (report.status != "ok")
