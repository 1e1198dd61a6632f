"""Keep a field invertible."""

from torch.nn.functional import pad

from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants

_LEAST_DETERMINANT = 0.05
_LOCAL_ROUNDS = 30


def unfold(field: Image) -> Image:
    """Smooth a field where it nearly folds, and nowhere else, until it no longer does."""
    rounds = 0
    while (tight := cell_determinants(field)[0] < _LEAST_DETERMINANT).any():
        rounds += 1
        width = 1 + rounds // 5 / 2
        share = (20 * blur(pad(tight.float(), (0, 1) * 3), width)).clamp_(max=1)
        values = field.values.lerp(blur(field.values, width), share)
        # Shrinking towards no displacement at all is what guarantees an end.
        field = Image(values if rounds < _LOCAL_ROUNDS else 0.9 * values, field.grid)
    return field
