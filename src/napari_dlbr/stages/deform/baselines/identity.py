"""The baseline that leaves the pre-alignment as it is."""

from napari_dlbr.stages.deform.baselines.task import Answer, Task


def run(task: Task) -> Answer:
    return Answer()
