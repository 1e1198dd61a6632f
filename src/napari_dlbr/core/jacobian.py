"""The algebra of 3 × 3 Jacobians, on NumPy's arrays and torch's tensors alike."""

from typing import Any


def cross(b: Any, c: Any) -> list[Any]:
    """Return the cross product of two (3, ...) fields of vectors, component by component."""
    return [b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2] for i in range(3)]


def determinant(a: Any, b: Any, c: Any) -> Any:
    """Return the determinant of the matrices whose rows are three (3, ...) fields of vectors."""
    return sum(a[i] * minor for i, minor in enumerate(cross(b, c)))
