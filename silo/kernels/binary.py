"""Exact MaxSim of an int8 query with documents of sign bits.

The dot product with a ±1 vector is 2·Σ(q where the bit is set) − Σq. Query tokens sit in int16
lanes. For each byte of a document token, a table holds that partial sum for the byte's 256
values, so a token costs one load and one add a byte, and one maximum. Each query token's positive
values, and its negative ones, must sum to at most 32,767 in size: then no lane overflows.
"""

from typing import Any

import numpy as np

from silo.arrays import Array, Bytes, Ints
from silo.kernels.jit import brief, inline, kernel
from silo.kernels.simd import convert, lane_sum, load, maximum, prefetch, splat, store, where

LOWEST = -32768


@inline
def _fill(tokens: Array, table: Array, lanes: int, zero: Any) -> None:
    for byte in range(len(table) // (256 * lanes)):
        base = byte * 256 * lanes
        store(table, base, zero)
        for bit in range(8):
            # The entry with this bit alone is one dimension of each token; the rest are sums.
            single, dimension = base + (lanes << bit), byte * 8 + 7 - bit
            store(table, single, zero)
            if dimension < tokens.shape[1]:
                for lane in range(len(tokens)):
                    table[single + lane] = tokens[lane, dimension]
            step = load(table, single, zero)
            for at in range(lanes, lanes << bit, lanes):
                store(table, single + at, load(table, base + at, zero) + step)


@brief
def fill_table(tokens: Array, table: Array, lanes: int) -> None:
    """Fill `table`, laid out as [byte][value][lane], for at most `lanes` int8 tokens."""
    if lanes == 32:
        _fill(tokens, table, 32, splat(np.int16(0), 32))
    elif lanes == 16:
        _fill(tokens, table, 16, splat(np.int16(0), 16))
    else:
        _fill(tokens, table, 8, splat(np.int16(0), 8))


@inline
def look_up(table: Array, lanes: int, bits: Bytes, at: int, width: int, zero: Any) -> Any:
    """Σ(q where the bit is set) in each lane, for the token of `width` bytes at `at`."""
    even, odd, byte = zero, zero, 0
    while byte + 8 <= width:
        word, base = load(bits, at + byte, np.int64(0)), byte * 256
        for step in range(0, 8, 2):
            first, second = (word >> (8 * step)) & 255, (word >> (8 * step + 8)) & 255
            even = even + load(table, (base + step * 256 + first) * lanes, zero)
            odd = odd + load(table, (base + step * 256 + 256 + second) * lanes, zero)
        byte += 8
    while byte < width:
        even = even + load(table, (byte * 256 + load(bits, at + byte, np.uint8(0))) * lanes, zero)
        byte += 1
    return even + odd


@inline
def _scan(
    table: Array,
    lanes: int,
    bits: Bytes,
    width: int,
    starts: Ints,
    counts: Array,
    out: Array,
    zero: Any,
) -> None:
    for document in range(len(starts)):
        best, at = zero + LOWEST, starts[document]
        # A shortlist's documents lie apart, where the CPU cannot foresee them.
        ahead = starts[min(document + 1, len(starts) - 1)] - at
        for _ in range(counts[document]):
            prefetch(bits, at + ahead)
            best = maximum(best, look_up(table, lanes, bits, at, width, zero))
            at += width
        out[document] += lane_sum(convert(best, np.int32))


@kernel
def add_maxima(
    table: Array, lanes: int, bits: Bytes, width: int, starts: Ints, counts: Array, out: Array
) -> None:
    """Add to `out` each document's sum, over the lanes, of its best look-up."""
    zero = splat(np.int16(0), 32)
    if lanes == 32 and width == 16:  # The usual shape, unrolled.
        _scan(table, 32, bits, 16, starts, counts, out, zero)
    elif lanes == 32:
        _scan(table, 32, bits, width, starts, counts, out, zero)
    elif lanes == 16:
        _scan(table, 16, bits, width, starts, counts, out, splat(np.int16(0), 16))
    else:
        _scan(table, 8, bits, width, starts, counts, out, splat(np.int16(0), 8))


@inline
def _masked_sum(token: Array, bits: Bytes, at: int, width: int) -> Any:
    zero = splat(np.int16(0), 32)
    even, odd, byte = zero, zero, 0
    while byte + 8 <= width:
        low, high = load(bits, at + byte, np.uint32(0)), load(bits, at + byte + 4, np.uint32(0))
        even = where(low, even + load(token, byte * 8, zero), even)
        odd = where(high, odd + load(token, byte * 8 + 32, zero), odd)
        byte += 8
    total = lane_sum(even + odd)
    small = splat(np.int16(0), 8)
    while byte < width:
        mask = load(bits, at + byte, np.uint8(0))
        total += lane_sum(where(mask, load(token, byte * 8, small), small))
        byte += 1
    return total


@inline
def _scan_one(
    token: Array, bits: Bytes, width: int, starts: Ints, counts: Array, out: Array
) -> None:
    for document in range(len(starts)):
        best = _masked_sum(token, bits, starts[document], width)
        for row in range(1, counts[document]):
            best = max(best, _masked_sum(token, bits, starts[document] + row * width, width))
        out[document] += best


@kernel
def add_maxima_of_one(
    token: Array, bits: Bytes, width: int, starts: Ints, counts: Array, out: Array
) -> None:
    """`add_maxima` for one query token: dimensions fill the lanes, and the bits mask the adds.

    `token` is int16, with each byte's eight dimensions reversed so that lane i meets bit i.
    """
    if width == 16:
        _scan_one(token, bits, 16, starts, counts, out)
    else:
        _scan_one(token, bits, width, starts, counts, out)
