"""Decode Parquet's small integers, which come in runs of one value and bit-packed groups of eight.

The data is a user's, so every offset is checked. It must end with `SPARE` more bytes.
"""

import numpy as np

from silo.arrays import Array, Bytes, Ints
from silo.kernels.jit import inline, kernel
from silo.kernels.simd import load, store

SPARE, PADDED = 8, 1 << 16


@inline
def _next_run(data: Bytes, at: int, width: int, left: int) -> tuple[int, int, int, int]:
    """Its length up to `left`, or -1 if it is bad; the bits from value to value; its bytes."""
    header, shift, more, end = 0, 0, True, len(data) - SPARE
    while more:
        if at >= end or shift > 28:
            return -1, 0, 0, 0
        header, more = header | (data[at] & 127) << shift, data[at] > 127
        at, shift = at + 1, shift + 7
    if header & 1:
        count, size, step = min((header >> 1) * 8, left), (header >> 1) * width, width
    else:
        count, size, step = header >> 1, (width + 7) // 8, 0
    # The last run must end the data. Bytes left over mean that it was not read as it was written.
    fits = at + size == end if count == left else 0 < count < left and at + size < end
    return count if fits else -1, step, at, at + size


@inline
def _value(data: Bytes, start: int, bit: int, width: int) -> int:
    return int(load(data, start + (bit >> 3), np.int64(0)) >> (bit & 7) & (1 << width) - 1)


@kernel
def look_up(data: Bytes, width: int, table: Array, entries: int, out: Array) -> bool:
    """Fill `out` from the first entries of a table, by the integers. False if they are bad.

    The table is padded to at least `PADDED` entries, so that narrow integers cannot leave it.
    """
    at, done, room, last, mask = 0, 0, 0, entries - 1, (1 << width) - 1
    while done < len(out):
        count, step, start, at = _next_run(data, at, width, len(out) - done)
        if count < 0:
            return False
        whole = count & -4 if mask < PADDED else 0
        for first in range(0, whole, 4):  # These fit one load, as float16's indices do.
            word = load(data, start + (first * step >> 3), np.int64(0)) >> (first * step & 7)
            for place in range(4):
                index, word = word & mask, word >> step
                room |= last - index
                store(out, done + first + place, table[np.uint64(index)])
        for place in range(whole, count):
            index = _value(data, start, place * step, width)
            room |= last - index
            store(out, done + place, table[np.uint64(min(index, len(table) - 1))])
        done += count
    return room >= 0


@kernel
def below(data: Bytes, width: int, most: int, places: Ints, values: Bytes) -> int:
    """Among `len(places)` integers, note those below `most`. Returns how many, or -1 if bad."""
    at, done, found = 0, 0, 0
    while done < len(places):
        count, step, start, at = _next_run(data, at, width, len(places) - done)
        if count < 0:
            return -1
        passed = not step and _value(data, start, 0, width) == most
        for place in range(count * (not passed)):
            value = _value(data, start, place * step, width)
            if value > most:
                return -1
            places[found], values[found] = done + place, value
            found += value < most
        done += count
    return found
