"""`binary`'s MaxSim with tables that fit in a register, for a coarse query on AVX-512 VBMI.

Here 64 document tokens fill the lanes, and one instruction looks up six bits of each. Sums are
bytes, so the sizes of each query token's values must add up to at most `REACH`. A token's 128 bits
make 22 groups: the low six bits of each byte, and then the top two bits of three bytes at a time.
"""

from typing import Any

import numpy as np

from silo.arrays import Array, Bytes, Ints
from silo.kernels.jit import brief, inline, kernel
from silo.kernels.simd import (
    lane_max,
    load,
    load_columns,
    maximum,
    prefetch,
    splat,
    store,
    sum_look_ups,
    where,
)

REACH, WIDTH, GROUPS = 255, 16, 22
_AT_ONCE = 20
"""Query tokens whose tables stay in the first-level cache."""
_HAS_BIT = np.array(
    [sum(1 << entry for entry in range(64) if entry >> bit & 1) for bit in range(6)], np.uint64
)


@brief
def fill_tables(tokens: Array, weights: Array, tables: Bytes) -> int:
    """Fill `tables`, laid out as [token][group][value], with each token over its weight.

    Each token's first table is raised by its negative values, so that no sum is below zero.
    Returns the `base` that undoes that.
    """
    negative = 0
    for row in range(len(tokens)):
        own, inverse = 0, np.float32(1 / weights[row])
        for at in range(tokens.shape[1]):
            own += min(0, tokens[row, at])
        negative += own
        for group in range(GROUPS):
            table = splat(np.uint8(0 if group else -own // weights[row]), 64)
            for bit in range(6):
                byte = group if group < WIDTH else 3 * (group - WIDTH) + bit // 2
                dimension = 8 * byte + (7 - bit if group < WIDTH else 1 - bit % 2)
                if dimension < tokens.shape[1]:
                    value = np.int32(np.rint(np.float32(tokens[row, dimension]) * inverse))
                    table = where(_HAS_BIT[bit], table + value, table)
            store(tables, (row * GROUPS + group) * 64, table)
    return negative


@inline
def _tops(a: Any, b: Any, c: Any) -> Any:
    return (a >> 6) ^ ((b >> 4) & 12) ^ ((c >> 2) & 48)


@inline
def _keys(c: Any) -> Any:
    """The groups of 64 tokens, from their bytes."""
    t0, t1, t2 = _tops(c[0], c[1], c[2]), _tops(c[3], c[4], c[5]), _tops(c[6], c[7], c[8])
    return (*c, t0, t1, t2, _tops(c[9], c[10], c[11]), _tops(c[12], c[13], c[14]), c[15] >> 6)


@kernel
def sum_maxima(
    tables: Bytes, weights: Array, base: int, bits: Bytes, starts: Ints, counts: Array, out: Array
) -> bool:
    """Write `base` plus each document's weighted sum, over the query tokens, of its best look-up.

    Declines, with False, documents that are too short to load or would leave most lanes idle.
    """
    tokens = lanes = 0
    for count in counts:
        if count < 4:
            return False
        tokens, lanes = tokens + count, lanes + (count + 63) // 64 * 64
    if 2 * tokens < lanes:
        return False
    zero, room = splat(np.uint8(0), 64), np.zeros(64 * _AT_ONCE + 64, np.uint8)
    best = room[-np.int64(room.ctypes.data) % 64 :]
    passes = (len(weights) + _AT_ONCE - 1) // _AT_ONCE
    for turn in range(passes):
        first = turn * len(weights) // passes
        rows = (turn + 1) * len(weights) // passes - first
        for document in range(len(starts)):
            start, total = starts[document], 0
            last = start + counts[document] * WIDTH - 64
            ahead = starts[min(document + 1, len(starts) - 1)] - start
            for at in range(start, last + 64, 64 * WIDTH):
                keys = _keys(load_columns(bits, at, last))
                for line in range(rows, WIDTH):
                    prefetch(bits, at + ahead + 64 * line)
                for row in range(rows):
                    prefetch(bits, at + ahead + 64 * row)
                    sums = sum_look_ups(tables, (first + row) * GROUPS * 64, keys)
                    store(best, row * 64, maximum(sums, load(best, row * 64, zero)))
            for row in range(rows):
                total += lane_max(load(best, row * 64, zero)) * weights[first + row]
                store(best, row * 64, zero)
            out[document] = total + (out[document] if turn else base)
    return True
