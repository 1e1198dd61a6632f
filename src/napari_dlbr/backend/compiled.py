"""The CPU's fast sampler, which gives what `look_up` and `look_up_cubic` give.

It lays up to four channels side by side, in their own type. One load then fetches a point's
neighbours along x in all of them, and the point's weights are worked out once.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from llvmlite.ir import Value

from napari_dlbr.backend.jit import Code, compiled_loop
from napari_dlbr.backend.splines import BASIS, REACH

_FLOAT = np.dtype(np.float32)
_OWN_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
_BASES = {2: np.array([[1.0, 0], [-1, 1]]), 4: BASIS}
_POLE = math.sqrt(3) - 2  # of the cubic spline's prefilter
_REACH_FOR_8_BITS = 6
_LANES = 16
_ROWS = 8  # filtered along x side by side, since each step waits for the one before
_MOST_CHANNELS = 4


def sample(
    part: np.ndarray, index: np.ndarray, *, cubic: bool = False, rounded: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Sample (c, z, y, x) at (3, ...) indices. Returns (c, ...), and which points are inside.

    Points outside get zero. Samples are float32, or with `rounded` keep uint8 or uint16.
    """
    stored = part.dtype if part.dtype in _OWN_TYPES else _FLOAT
    count = index[0].size
    points = np.ascontiguousarray(index, _FLOAT).reshape(3, count)
    if count < _LANES:
        points = np.pad(points, ((0, 0), (0, _LANES - count)), "edge")
    if cubic:
        part, points, margins = _around(part, points)
    samples = np.empty((len(part), points.shape[1]), stored if rounded else _FLOAT)
    inside = np.empty(points.shape[1], bool)
    for first in range(0, len(part), _MOST_CHANNELS):
        channels = part[first : first + _MOST_CHANNELS]
        table = (
            _spline_table(channels, margins, stored) if cubic else _linear_table(channels, stored)
        )
        if table.strides[0] * len(table) >= 2**32:
            raise MemoryError(f"A block of {part.shape} voxels is too large to sample at once")
        loop = _sample_loop(table.dtype, samples.dtype, len(channels), 4 if cubic else 2)
        layout = *np.subtract(part.shape[1:], 1), *table.strides[:3]
        loop(table, points, samples[first:], inside, points.shape[1], *layout)
    shape = index.shape[1:]
    return samples[:, :count].reshape(-1, *shape), inside[:count].reshape(shape)


def _linear_table(channels: np.ndarray, stored: np.dtype) -> np.ndarray:
    """Return (z, y, x, slots), with one more voxel on each axis, whose weight is always zero."""
    if channels.shape[3] < _LANES:
        channels = np.pad(channels, [(0, 0)] * 3 + [(0, _LANES)])
    table = np.empty((*np.add(channels.shape[1:], 1), _slots(len(channels))), stored)
    table[-1] = table[:, -1] = table[:, :, -1] = 0
    return _interleaved(channels.astype(stored, copy=False), table)


def _around(part: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Crop to the voxels that a spline needs at some points, and count the points from there.

    Also returns the margin to mirror on each side, which is wide only where the part ends early.
    """
    reach = _REACH_FOR_8_BITS if part.dtype == np.uint8 else REACH
    last = np.subtract(part.shape[1:], 1)
    low = np.floor(np.fmin(np.fmax(points.min(axis=1), 0), last)).astype(int) - reach
    high = np.ceil(np.fmax(np.fmin(points.max(axis=1), last), 0)).astype(int) + reach
    start = np.maximum(low, 0)
    margins = np.column_stack([np.maximum(-low, 1), np.maximum(high - last, 2)])
    return part[:, *map(slice, start, high + 1)], points - start.astype(_FLOAT)[:, None], margins


def _spline_table(channels: np.ndarray, margins: np.ndarray, stored: np.dtype) -> np.ndarray:
    """Return spline coefficients as (z, y, x, slots), from one voxel before the first."""
    widths = np.vstack([(0, 0), margins])
    widths[2:, 1] += -(channels.shape[2:] + widths[2:].sum(axis=1)) % (_ROWS, _LANES)
    padded = np.pad(channels.astype(stored, copy=False), widths, "symmetric")
    table = _interleaved(padded, np.empty((*padded.shape[1:], _slots(len(channels))), _FLOAT))
    (depth, height, width, slots), (plane, row, voxel, _) = table.shape, table.strides
    vectors = width * slots // _LANES, _LANES * _FLOAT.itemsize
    _prefilter_loop(slots)(table, depth * height // _ROWS, _ROWS * row, width, voxel, _ROWS, row)
    _prefilter_loop(_LANES)(table, depth, plane, height, row, *vectors)
    _prefilter_loop(_LANES)(table, height, row, depth, plane, *vectors)
    return table[*(slice(before - 1, None) for before in margins[:, 0])]


def _slots(channels: int) -> int:
    """Round up to a power of two, so that whole voxels fill a vector."""
    return 1 << (channels - 1).bit_length()


def _interleaved(channels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Copy (c, z, y, x), whose rows have at least `_LANES` voxels, into a corner of `table`."""
    if channels.strides[3] != channels.itemsize:
        channels = np.ascontiguousarray(channels)
    loop = _interleave_loop(channels.dtype, table.dtype, len(channels))
    loop(channels, table, *channels.shape[1:], *channels.strides[:3], *table.strides[:2])
    return table


@compiled_loop(arrays=2, integers=8)
def _interleave_loop(
    code: Code, arguments: Sequence[Value], stored: np.dtype, wanted: np.dtype, channels: int
) -> None:
    """Copy (c, z, y, x) to (z, y, x, slots). A spare slot repeats a channel."""
    source, table, depth, height, width, channel, plane, row, table_plane, table_row = arguments
    slots = _slots(channels)
    with code.loop(depth) as z, code.loop(height) as y, code.loop(width, _LANES) as x:
        first = code.at(source, (z, plane), (y, row), (x, stored.itemsize))
        runs = [
            code.read(code.at(first, (slot % channels, channel)), stored, _LANES)
            for slot in range(slots)
        ]
        voxels = code.pick(code.join(runs), np.arange(slots * _LANES).reshape(slots, -1).T)
        place = code.at(table, (z, table_plane), (y, table_row), (x, slots * wanted.itemsize))
        code.write(place, code.convert(voxels, wanted))


@compiled_loop(arrays=1, integers=6)
def _prefilter_loop(code: Code, arguments: Sequence[Value], lanes: int) -> None:
    """Run the spline's recursive filter along one axis, forwards and then backwards.

    The arguments are a count and a stride for the blocks, the axis, and the lines in a block.
    """
    table, blocks, block_stride, length, stride, lines, line_stride = arguments
    steps = code.sub(length, length.type(1))
    with code.loop(blocks) as block:
        first = code.at(table, (block, block_stride))
        for start, onwards in (
            (first, stride),
            (code.at(first, (steps, stride)), code.neg(stride)),
        ):
            with code.loop(steps) as step, code.loop(lines) as line:
                behind = code.at(start, (step, onwards), (line, line_stride))
                here = code.at(behind, (1, onwards))
                pair = [code.read(address, _FLOAT, lanes) for address in (behind, here)]
                constant = pair[0].type
                value = code.dot([constant(_POLE), constant(1 - _POLE)], pair)
                # This rounds a dying tail to zero before it turns into slow, denormal numbers.
                code.write(here, code.fsub(code.fadd(value, constant(1e-25)), constant(1e-25)))


@compiled_loop(arrays=4, integers=7)
def _sample_loop(
    code: Code,
    arguments: Sequence[Value],
    stored: np.dtype,
    wanted: np.dtype,
    channels: int,
    taps: int,
) -> None:
    """Add up each point's `taps` × `taps` × `taps` neighbours in a table, with their weights."""
    table, points, samples, inside, count, *layout = arguments
    lasts, strides, slots, basis = layout[:3], layout[3:], _slots(channels), _BASES[taps]
    # A vector holds a run of neighbours along x, in every slot, for each of a few points.
    run = taps * slots
    point_of = np.arange(_LANES) // run

    with code.loop(count, _LANES) as start:
        offsets, weights, tests = [], [], []
        for axis in range(3):
            index = code.read(code.at(points, (count, 4 * axis), (start, 4)), _FLOAT, _LANES)
            # After this no index, not even NaN, leads outside the table.
            kept = code.clamp(index, index.type(0.0), code.repeat(lasts[axis], _FLOAT, _LANES))
            beyond = code.fsub(index, kept)
            tests.append(code.fcmp_ordered("<=", code.fmul(beyond, beyond), index.type(0.25)))
            cell, fraction = code.split(kept)
            offsets.append(code.mul(cell, code.repeat(strides[axis], np.uint32, _LANES)))
            weights.append([code.polynomial(fraction, tap) for tap in basis.T])
        corners, within = code.scalars(reduce(code.add, offsets)), reduce(code.and_, tests)

        sums = []
        for chosen in np.arange(_LANES).reshape(run, -1):
            lanes = chosen[point_of]
            along_z, along_y = ([code.pick(w, lanes) for w in axis] for axis in weights[:2])
            lines = []
            for z in range(taps):
                rows = (code.at(table, (z, strides[0]), (y, strides[1])) for y in range(taps))
                starts = ([code.at(row, (corners[point], 1)) for point in chosen] for row in rows)
                runs = [code.convert(code.gather(x, stored, run), _FLOAT) for x in starts]
                lines.append(code.dot(along_y, runs))
            sums.append(code.dot(along_z, lines))

        by_lane = np.arange(_LANES * run).reshape(_LANES, taps, slots)
        for channel in range(channels):
            by_tap = [code.pick(code.join(sums), by_lane[:, tap, channel]) for tap in range(taps)]
            value = code.dot(weights[2], by_tap)
            value = code.convert(code.select(within, value, value.type(0.0)), wanted)
            size = wanted.itemsize
            code.write(code.at(samples, (count, channel * size), (start, size)), value)
        code.write(code.at(inside, (start, 1)), code.convert(within, bool))
