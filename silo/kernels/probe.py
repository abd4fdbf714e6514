"""Estimate every document's MaxSim from a two-level centroid index."""

from functools import partial
from typing import Any

import numpy as np

from silo.arrays import Array, Bytes
from silo.kernels.binary import LOWEST, look_up
from silo.kernels.jit import inline, kernel
from silo.kernels.simd import (
    convert,
    greater,
    lane_sum,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    where,
)


@inline
def _score(
    table: Array, lanes: int, zero: Any, bits: Bytes, width: int, span: Any, out: Array, row: int
) -> None:
    first, end = span
    if width == 16:
        for at in range(first, end):
            store(out, (row + at - first) * lanes, look_up(table, lanes, bits, at * 16, 16, zero))
    else:
        for at in range(first, end):
            sums = look_up(table, lanes, bits, at * width, width, zero)
            store(out, (row + at - first) * lanes, sums)


@inline
def _floor(scores: Array, lanes: int, zero: Any, rows: int, wanted: int, shares: Array) -> Any:
    """For each lane, a value with its share of `wanted` rows just above it, by bisection."""
    low, high = zero + 32767, zero + LOWEST
    for row in range(rows):
        low = minimum(low, load(scores, row * lanes, zero))
        high = maximum(high, load(scores, row * lanes, zero))
    low = low - 1
    # A long list is sampled: the floor only sets how much work is done.
    stride = max(1, wanted // 16, rows // 30_000 + 1)
    most = convert(zero + 30_000, np.float32)
    fewer = convert(minimum(load(shares, 0, most) * (wanted // stride), most), np.int16) - 1
    for _ in range(8):
        middle, above = (low >> 1) + (high >> 1), zero
        for row in range(0, rows, stride):
            above = where(greater(load(scores, row * lanes, zero), middle), above + 1, above)
        enough = greater(above, fewer)
        low, high = where(enough, middle, low), where(enough, high, middle)
    return low


@inline
def _credit(gains: Bytes, lanes: int, last: int, gain: Any, lists: Bytes, span: Any) -> None:
    """Raise the gains of each document in one list."""
    start, end = span
    step, bit, d = max(1, lists[start] & 31), 8 * start + 8, 0
    mask = (1 << step) - 1
    # Where loads may not pass stores, as in many virtual machines, each load stalls. Four gaps of
    # up to 14 bits come with one.
    while step <= 14 and bit + 4 * step <= 8 * end:
        gaps = load(lists, bit >> 3, start) >> (bit & 7)
        a = d + (gaps & mask)
        b = a + (gaps >> step & mask)
        c = b + (gaps >> 2 * step & mask)
        d = c + (gaps >> 3 * step & mask)
        if d > last:
            return
        store(gains, a * lanes, maximum(gain, load(gains, a * lanes, gain)))
        store(gains, b * lanes, maximum(gain, load(gains, b * lanes, gain)))
        store(gains, c * lanes, maximum(gain, load(gains, c * lanes, gain)))
        store(gains, d * lanes, maximum(gain, load(gains, d * lanes, gain)))
        bit += 4 * step
    while bit + step <= 8 * end:
        d = min(d + (load(lists, bit >> 3, start) >> (bit & 7) & mask), last)
        store(gains, d * lanes, maximum(gain, load(gains, d * lanes, gain)))
        bit += step


@partial(inline, allocates=True)
def _estimate(
    table: Array, lanes: int, zero: Any, used: Any, index: Any, sizes: Any, out: Array
) -> None:
    cells, cell_edges, centroids, list_edges, lists = index
    width, cells_probed, centroids_probed, shares, shift = sizes
    none, count = convert(zero, np.uint8), len(cell_edges) - 1
    coarse = np.empty(count * lanes, np.int16)
    _score(table, lanes, zero, cells, width, (0, count), coarse, 0)
    floor = _floor(coarse, lanes, zero, count, cells_probed, shares)
    opened, rows = np.empty(count, np.bool_), 0
    for cell in range(count):
        opened[cell] = greater(load(coarse, cell * lanes, zero), floor) & used != 0
        if opened[cell]:
            rows += cell_edges[cell + 1] - cell_edges[cell]
            for at in range(cell_edges[cell] * width, cell_edges[cell + 1] * width, 64):
                prefetch(centroids, at)
            prefetch(list_edges, cell_edges[cell])
            prefetch(list_edges, cell_edges[cell + 1])
    fine, numbers, row = np.empty(rows * lanes, np.int16), np.empty(rows, np.int32), 0
    for cell in range(count):
        if opened[cell]:
            span = cell_edges[cell], cell_edges[cell + 1]
            _score(table, lanes, zero, centroids, width, span, fine, row)
            for number in range(*span):
                numbers[row] = number
                row += 1
    floor = where(used, _floor(fine, lanes, zero, rows, centroids_probed, shares), zero)
    taken, chosen = 0, np.empty(rows + 1, np.int32)
    for row in range(rows):
        chosen[taken] = row
        taken += greater(load(fine, row * lanes, zero), floor) != 0
    room, last = np.zeros(len(out) * lanes + 64, np.uint8), len(out) - 1
    gains = room[-np.int64(room.ctypes.data) % 64 :]
    for turn in range(taken):
        row, soon = chosen[turn], list_edges[numbers[chosen[min(turn + 4, taken - 1)]]]
        prefetch(lists, soon)
        prefetch(lists, soon + 64)
        over = (maximum(load(fine, row * lanes, zero), floor) >> shift) - (floor >> shift)
        gain = convert(minimum(over, zero + 255), np.uint8)
        span = np.int64(list_edges[numbers[row]]), np.int64(list_edges[numbers[row] + 1])
        _credit(gains, lanes, last, gain, lists, span)
    base = lane_sum(convert(floor, np.int32))
    for document in range(len(out)):
        gained = lane_sum(convert(load(gains, document * lanes, none), np.int32))
        out[document] += base + (gained << shift)


@kernel
def add_estimates(table: Array, tokens: int, index: Any, sizes: Any, out: Array) -> None:
    """Add to `out` an estimate of what `binary.add_maxima` would add.

    `table` has 16 lanes, or 32 for more tokens. `index` has the fields of `format.index.Index`.
    `sizes` has a token's width, the cells and the centroids to probe, each lane's float32
    multiple of those, and a shift.

    Each of the first `tokens` lanes opens its best cells, and then takes its best centroids in
    any open cell. A document counts, in each lane, the best such centroid that lists it, or else
    the floor that they passed. Gains over the floor are kept in a byte, less the shift's low bits.
    The lists end with eight spare bytes; document numbers past the end of `out` are harmless.
    """
    used = (1 << tokens) - 1
    if tokens <= 16:
        _estimate(table, 16, splat(np.int16(0), 16), np.uint16(used), index, sizes, out)
    else:
        _estimate(table, 32, splat(np.int16(0), 32), np.uint32(used), index, sizes, out)
