"""The table of registration methods, and the paper's grids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from shutil import which
from typing import TYPE_CHECKING, Any, Literal

PAPER_GRID = (64, 768, 512)
PAPER_SEED = 1
GRIDS = {"coarse": (64, 256, 128), "medium": (64, 512, 256), "fine": PAPER_GRID}

Prealignment = Literal["paper", "pose"]


@dataclass(frozen=True)
class Method:
    """One way to deform a pre-aligned stack. Its code is named, and imported only when it runs."""

    name: str
    description: str
    implementation: str = ""
    """A network's class, or the function that runs a toolkit."""
    group: Literal["Default", "Networks", "The paper's baselines", "Tuned peers"] = "Networks"
    deform: str = "stages.deform.pairwise:deform"
    options: tuple[str, ...] = ("grid", "preset", "prealign", "affine_only")
    """Those that apply to it, of the options that differ between methods."""
    package: str = ""
    module: str = ""
    program: str = ""
    remedy: str = ""
    """How to get the Python package, which is imported as `module`, or the program."""
    weights_ship: bool = False
    training_gb: tuple[float, float] = (0, 0)
    """The memory of a 32-bit training step at no voxels, and for each further megavoxel."""

    @property
    def is_network(self) -> bool:
        return "weights" in self.options

    def missing(self) -> str | None:
        """Say what must be installed for this method and how, or return None if nothing must."""
        if self.program and not which(self.program):
            return f"{self.name} needs the program {self.program}. {self.remedy}"
        if self.module and not find_spec(self.module):
            return f"{self.name} needs {self.package}. {self.remedy}"
        return None


def load(name: str) -> Any:
    """Import a class or function that the table names."""
    return resolve_name(f"napari_dlbr.{name}")


def _network(name: str, description: str, model: str, *gigabytes: float) -> Method:
    options = (*Method.options, "weights", "any_template")
    base, slope = gigabytes
    return Method(
        name, description, f"networks.{model}", options=options, training_gb=(base, slope)
    )


def _toolkit(runner: str, **needs: Any) -> partial[Method]:
    implementation = f"stages.deform.baselines.{runner}:run"
    return partial(Method, implementation=implementation, group="The paper's baselines", **needs)


_CONDA = "Put it on PATH, as with: conda install -c conda-forge {}"
_sitk = _toolkit("simpleitk", package="SimpleITK")
_elastix = _toolkit(
    "elastix",
    package="itk-elastix",
    module="itk",
    remedy='In the project\'s folder, run: pip install ".[rivals]"',
)
_ants = _toolkit("ants", program="antsRegistration", remedy=_CONDA.format("ants"))
_niftyreg = _toolkit("niftyreg", program="reg_f3d", remedy=_CONDA.format("niftyreg"))
_fireants = _toolkit(
    "fireants_greedy",
    package="fireants",
    module="fireants",
    remedy="Read its licence, and run: pip install --no-deps fireants",
)
_TABLE = (
    replace(
        _network("default", "The most accurate, in seconds.", "pyramid:PyramidNetwork", 0.6, 1),
        group="Default",
        deform="stages.deform.default:deform",
        options=("weights", "any_template", "use_network", "refine", "affine_only"),
        weights_ship=True,
    ),
    replace(
        _network("dlbr", "The paper's U-Net, in one pass.", "dlbr:DlbrNetwork", 0.6, 0.8),
        weights_ship=True,
    ),
    _network("voxelmorph", "A U-Net with four levels.", "voxelmorph:VoxelMorph", 0.6, 1.2),
    _network("mambamorph", "A state-space encoder.", "mambamorph:MambaMorph", 1, 2.7),
    _network("vit-v-net", "A U-Net around a transformer.", "vit_v_net:VitVNet", 1.2, 1.4),
    _network("transmorph", "A Swin transformer.", "transmorph:TransMorph", 1.6, 2),
    _network("fourier-net", "A band-limited field.", "fourier_net:FourierNet", 0.6, 0.6),
    _network("lapirn", "A pyramid of three networks.", "lapirn:LapIrn", 0.6, 2.2),
    _network("rdp", "A recursive pyramid.", "rdp:Rdp", 1, 4),
    _network(
        "lh-morph-stand-in", "Our own light design.", "lh_morph_stand_in:LhMorphStandIn", 0.6, 0.7
    ),
    _toolkit("identity")("identity", "The pre-alignment alone."),
    _sitk("sitk-rigid", "A turn and a shift, by SimpleITK."),
    _sitk("sitk-affine", "A second affine fit, by SimpleITK."),
    _sitk("sitk-bspline", "A coarse B-spline, by SimpleITK."),
    _sitk("demons", "Diffeomorphic Demons, by SimpleITK."),
    _elastix("elastix-rigid", "A turn and a shift, by elastix."),
    _elastix("elastix-affine", "A second affine fit, by elastix."),
    _elastix("elastix-bspline", "elastix's default B-spline."),
    _elastix("elastix-cascade", "elastix's affine, and then its B-spline."),
    _niftyreg("niftyreg-f3d", "NiftyReg's free-form deformation."),
    _ants("ants-syn", "ANTs SyN with mutual information."),
    _ants("ants-syn-tuned", "ANTs SyN with local correlation.", group="Tuned peers"),
    _elastix("elastix-larvalign", "A 48 µm B-spline, by correlation.", group="Tuned peers"),
    _fireants("fireants", "FireANTs' greedy method.", group="Tuned peers"),
)
METHODS = {method.name: method for method in _TABLE}
METHOD_OPTIONS = tuple(dict.fromkeys(name for method in _TABLE for name in method.options))
NETWORK_NAMES = tuple(name for name, method in METHODS.items() if method.is_network)

if TYPE_CHECKING:
    MethodName = str
    NetworkName = str
else:
    MethodName, NetworkName = Literal[*METHODS], Literal[*NETWORK_NAMES]


def display_name(method: str) -> str:
    return method.replace("lh-morph-stand-in", "LH-Morph (stand-in)")


def format_shape(sizes: Sequence[float]) -> str:
    return " × ".join(f"{size:g}" for size in sizes)
