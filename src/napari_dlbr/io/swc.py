"""Traced neurons in SWC files: a node to a line, as id, type, x, y, z, radius and parent."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_dlbr.core.errors import UnreadableFile, UsageError
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.numerals import BadNumeral, micrometres_per, parse_lengths, unit_statement
from napari_dlbr.io.tables import read_lines

OUTSIDE_COMMENT = "# dlbr_outside:"
ASK_FOR_UNITS = "Give the size of one unit with `units`, such as um, nm or '8 nm'."

_IDS_PER_COMMENT = 12
_META = re.compile(r"#\s*meta:\s*(\{.*)", re.IGNORECASE)
_SCALE = re.compile(r"#\s*SCALE((?:\s+[0-9]*\.?[0-9]+){3})")
_OFFSET = re.compile(r"#\s*OFFSET((?:\s+[-+.0-9eE]+){3})")
_PER_AXIS = re.compile(r"\[\s*(\S+)\s+(\S+)\s+([^\s\]]+)\s*\]\s*(\w+)")
_SEPARATOR = re.compile(r"[0-9]+ *([,;])")
_INTEGER = re.compile(r"[-+]?[0-9]+(\.0*)?")
_NO_RADIUS = frozenset({"na", "nan", "none"})


@dataclass(frozen=True, eq=False)
class Neuron:
    """An SWC file. `points` is (n, 3) in z, y, x order; it and `radii` are in µm.

    `lines` holds each comment as text and each node as its cells, in the file's order.
    A radius that the file leaves open is NaN. Unless `unit_known`, µm were taken on trust.
    """

    lines: list[str | tuple[str, ...]]
    points: np.ndarray
    radii: np.ndarray
    unit_known: bool


def is_swc(path: Path) -> bool:
    return path.name.lower().endswith((".swc", ".eswc", ".swc.txt"))


def read_swc(path: Path, unit: float | None = None) -> Neuron:
    """Read a neuron. `unit` is µm per unit, if the user has given one."""
    lines: list[str | tuple[str, ...]] = []
    numbers: list[int] = []
    cells: list[str] = []
    for number, line in enumerate(read_lines(path), 1):
        line = line.strip()
        if line.startswith("#"):
            lines.append(line)
        elif line.strip(",; \t"):
            node = _split_node(line, path, number)
            lines.append(node)
            numbers.append(number)
            cells += (*node[2:5], "-1" if node[5].lower() in _NO_RADIUS else node[5])
    if not numbers:
        raise UnreadableFile(f"{path} holds no nodes. Export the neuron again.")
    unit_xyz = _unit([line for line in lines if isinstance(line, str)], unit, path)
    x, y, z = unit_xyz or (1.0, 1.0, 1.0)
    try:
        values = parse_lengths(cells, (x, y, z, x), " ")
    except BadNumeral as error:
        raise UnreadableFile(f"{path}, line {numbers[error.position // 4]}: {error}") from None
    radii = np.where(values[:, 3] < 0, np.nan, values[:, 3])
    return Neuron(lines, values[:, 2::-1], radii, unit_xyz is not None)


def write_swc(neuron: Neuron, outside: np.ndarray, path: Path) -> None:
    """Write a neuron in µm. Comments list the nodes `outside`: readers expect seven columns."""
    nodes = (line for line in neuron.lines if isinstance(line, tuple))
    marked = [node[0] for node, out in zip(nodes, outside, strict=True) if out]
    first_node = next(i for i, line in enumerate(neuron.lines) if isinstance(line, tuple))
    values = zip(*neuron.points.T, neuron.radii, strict=True)
    with staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for i, line in enumerate(neuron.lines):
            if i == first_node:
                file.writelines(f"{text}\n" for text in _own_comments(neuron.lines[:i], marked))
            if isinstance(line, str):
                file.write(_in_micrometres(line) + "\n")
                continue
            z, y, x, radius = next(values)
            size = f"{radius:.6g}" if radius >= 0 else line[5]
            file.write(f"{line[0]} {line[1]} {x:.4f} {y:.4f} {z:.4f} {size} {' '.join(line[6:])}\n")


def _split_node(line: str, path: Path, number: int) -> tuple[str, ...]:
    """A node's seven cells, then any further ones and its comment."""
    data, sign, comment = line.partition("#")
    if separator := _SEPARATOR.match(data):
        cells = [cell.strip() for cell in data.rstrip(",; \t").split(separator[1])]
    else:
        cells = data.split()
    if len(cells) < 7 or not (_INTEGER.fullmatch(cells[0]) and _INTEGER.fullmatch(cells[6])):
        raise UnreadableFile(
            f"{path}, line {number}: '{line[:120]}' is no node. Give id, type, x, y, z, radius "
            "and parent, with whole numbers for id and parent, or begin the line with #."
        )
    return (*cells, sign + comment) if sign else tuple(cells)


def _unit(comments: list[str], given: float | None, path: Path) -> tuple[float, ...] | None:
    """Micrometres per unit along x, y and z, where the user or the file says."""
    known: tuple[float, ...] | None = (given,) * 3 if given else None
    for comment in comments:
        if (offset := _OFFSET.match(comment)) and re.search("[1-9]", offset[1]):
            raise UnreadableFile(
                f"{path} says '{comment[:120]}', which only some programs add to the nodes. "
                "Add it to them if it applies, and delete that line."
            )
        stated = _stated_unit(comment)
        if stated is None:
            continue
        sizes = _sizes(stated)
        if sizes is None and not given:
            raise UsageError(f"{path} says '{comment[:120]}', which is no length. {ASK_FOR_UNITS}")
        if sizes and known and not np.allclose(sizes, known, atol=0):
            other, remedy = (
                ("`units`", "Leave that out") if given else ("an earlier line", "Delete one")
            )
            raise UsageError(f"{path} says '{comment[:120]}', which contradicts {other}. {remedy}.")
        known = known or sizes
    return known


def _stated_unit(comment: str) -> str | None:
    """What a comment says about the unit, if anything."""
    if (meta := _meta(comment)) is not None:
        stated = str(meta.get("units"))
        # This is what navis writes for a neuron that was never given a unit.
        return None if stated in ("", "None", "dimensionless", "1 dimensionless") else stated
    if scale := _SCALE.match(comment):
        # Programs differ on whether the scale has been applied already, so it settles nothing.
        return None if set(map(float, scale[1].split())) == {1} else "scaled"
    return said[1] if (said := unit_statement(comment)) else None


def _sizes(stated: str) -> tuple[float, ...] | None:
    """Micrometres per unit along x, y and z, from `8 nanometer` or `[4 4 40] nanometer`."""
    units = [stated] * 3
    if per_axis := _PER_AXIS.fullmatch(stated):
        units = [f"{size.rstrip(',.')} {per_axis[4]}" for size in per_axis.groups()[:3]]
    sizes = tuple(size for unit in units if (size := micrometres_per(unit)))
    return sizes if len(sizes) == 3 else None


def _meta(comment: str) -> dict[str, Any] | None:
    """What navis keeps in its `# Meta:` line."""
    match = _META.match(comment)
    try:
        return json.loads(match[1]) if match else None
    except (ValueError, RecursionError):
        return None


def _in_micrometres(comment: str) -> str:
    """A comment with whatever it says about the unit brought up to date."""
    if (meta := _meta(comment)) is not None:
        return "# Meta: " + json.dumps(meta | {"units": "1 micrometer"})
    stated = _stated_unit(comment)
    if stated is None or micrometres_per(stated) == 1:
        return comment
    if said := unit_statement(comment):
        return comment[: said.start(1)] + "um" + comment[said.end(1) :]
    return "# SCALE 1.0 1.0 1.0"


def _own_comments(header: list[str | tuple[str, ...]], marked: list[str]) -> Iterator[str]:
    if all(_meta(line) is None for line in header if isinstance(line, str)):
        yield _in_micrometres("# Meta: {}")
    for start in range(0, len(marked), _IDS_PER_COMMENT):
        yield " ".join([OUTSIDE_COMMENT, *marked[start : start + _IDS_PER_COMMENT]])
