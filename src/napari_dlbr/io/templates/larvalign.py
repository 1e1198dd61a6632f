"""The Larvalign template (Muenzing et al. 2017). It states no licence, so it is fetched."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from napari_dlbr.core.errors import DlbrError
from napari_dlbr.core.grid import Grid
from napari_dlbr.core.progress import Progress, silent
from napari_dlbr.core.regions import Regions
from napari_dlbr.core.template import Landmarks
from napari_dlbr.core.transform import Transform
from napari_dlbr.core.volume import Volume
from napari_dlbr.io.labels import read_credit, table_path
from napari_dlbr.io.landmarks import read_landmarks
from napari_dlbr.io.region_tables import read_region_table
from napari_dlbr.io.stacks import read_stack
from napari_dlbr.io.templates.cache import cache_folder
from napari_dlbr.io.transforms import load_transform

IMAGE, MASK = "AtlasImgMedian.mhd", "AtlasImgMedian_Mask.mhd"
QUARTER_SIZE = "AtlasImgMedian25.mhd"
SOURCE = (
    "https://raw.githubusercontent.com/larvalign/larvalign/"
    "044bb6b8d464b56cd22d83efeb58560890720cc1/source/larvalign/resources/Templates/Neuropil/"
)
BLOB_IDS = {
    IMAGE: "a73a0579fdc94967451e08f2e9006f822fcacd00",
    "AtlasImgMedian.zraw": "6ca49ae41f7ab0ea8db1faad41a42b8e407d6c5b",
    MASK: "31425bfc5dc381dcce8335921db29c0aa70e7a2b",
    "AtlasImgMedian_Mask.zraw": "974f6bccf621e20ca3e19ca5a36377db35f3944e",
}
BRIDGE_FILE = "vfb-bridge.safetensors"

_DATA = Path(__file__).parents[2] / "data"
_EXTENT = (198.0, 661.67, 453.44)
_CENTRE_OF_MASS = (80.1, 247.0, 229.9)
# The points of every landmark table that was ever shipped, since users keep copies of them.
_SHIPPED_POINTS = {"5e628fdd16b48d64", "591d5cb6fe65140d"}


def fetch_larvalign(progress: Progress = silent) -> Path:
    """The folder that holds the template, which is downloaded the first time."""
    import pooch

    folder = cache_folder() / "larvalign"

    def download(url: str, output: str, registry: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, output, registry)
        # pooch has no notion of git's blob ids. Raising here keeps the file out of the cache.
        if _blob_id(Path(output)) != BLOB_IDS[url.rsplit("/", 1)[1]]:
            raise OSError(f"{url} is not the published file")

    missing = [name for name in BLOB_IDS if not (folder / name).is_file()]
    pooch.get_logger().setLevel("WARNING")
    for done, name in enumerate(missing):
        progress("download", done / len(missing))
        try:
            pooch.retrieve(SOURCE + name, None, name, folder, downloader=download)
        except OSError as error:
            raise DlbrError(
                f"The Larvalign template could not be fetched ({str(error)[:120]}). On a "
                f"machine with internet, download {', '.join(missing)} from {SOURCE} and put "
                f"them in {folder}. Or name another template with `template`."
            ) from error
    for name, blob_id in BLOB_IDS.items():
        if _blob_id(folder / name) != blob_id:
            raise DlbrError(
                f"{folder / name} is not the published file. Delete it, and it is fetched again."
            )
    return folder


def is_larvalign(volume: Volume, full: Grid | None = None) -> bool:
    """Whether an image is this template at some resolution: same box, same centre of mass.

    `full` is the image's own grid, where `volume` is a thinned copy.
    """
    grid, data = volume.grid, volume.data[0]
    if not np.allclose((full or grid).extent, _EXTENT, rtol=0.002):
        return False
    rows = data.sum(axis=2, dtype=float)
    profiles = [rows.sum(axis=1), rows.sum(axis=0), data.sum(axis=(0, 1), dtype=float)]
    index = [p @ np.arange(len(p)) / max(p.sum(), 1) for p in profiles]
    return bool(np.allclose(grid.to_world(index), _CENTRE_OF_MASS, atol=1.5))


def larvalign_landmarks() -> Landmarks:
    landmarks = read_landmarks(_DATA / "landmarks.csv")
    regions = division_names(landmarks.points)
    return replace(landmarks, regions=regions, kind="approximate, model-labelled")


def were_shipped(landmarks: Landmarks) -> bool:
    """Whether these are the points of today's shipped table, or of an earlier one."""
    tenths = np.round(landmarks.points * 10).astype(int).tolist()
    return hashlib.sha256(str(tenths).encode()).hexdigest()[:16] in _SHIPPED_POINTS


def division_names(points: np.ndarray) -> tuple[str, ...]:
    """The division that each point lies in, or is nearest to if it lies outside the template."""
    divisions = larvalign_divisions()
    return tuple(divisions[n].name for n in divisions.at(points.clip(0, _EXTENT)).tolist())


def larvalign_regions() -> Regions:
    """Virtual Fly Brain's neuropil regions, with the optic lobes and the cortex."""
    return _shipped_regions("regions")


def larvalign_divisions() -> Regions:
    """The brain lobes, the optic lobes, the SEZ, the thorax and the abdomen."""
    return _shipped_regions("divisions")


def vfb_bridge() -> Transform:
    """The map whose template is Virtual Fly Brain's, and whose specimen is Larvalign."""
    return load_transform(_DATA / "larvalign" / BRIDGE_FILE)


@cache
def _shipped_regions(name: str) -> Regions:
    path = _DATA / "larvalign" / f"{name}.nrrd"
    return Regions(read_stack(path), read_region_table(table_path(path)), read_credit(path))


def _blob_id(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
