"""Decode Parquet's small integers, which come in runs of one value and bit-packed groups of eight.

The data is a user's, so every offset is checked. It must end with `SPARE` more bytes.
"""

import numpy as np

from silo.arrays import Array, Bytes, Ints
from silo.kernels.jit import inline, kernel
from silo.kernels.simd import load, store

SPARE = 8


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
        count = min((header >> 1) * 8, left)
        size, step = (count * width + 7) // 8, width
    else:
        count, size, step = min(header >> 1, left), (width + 7) // 8, 0
    return count if at + size <= end else -1, step, at, at + size


@inline
def _value(data: Bytes, start: int, bit: int, width: int) -> int:
    return int(load(data, start + (bit >> 3), np.int64(0)) >> (bit & 7) & (1 << width) - 1)


@kernel
def look_up(data: Bytes, width: int, table: Array, out: Array) -> bool:
    """Fill `out` from a table that is not empty, by the integers. False if they are bad."""
    at, done, top, last = 0, 0, 0, len(table) - 1
    while done < len(out):
        count, step, start, at = _next_run(data, at, width, len(out) - done)
        if count < 0:
            return False
        whole = count & -4 if width <= 16 else 0
        for first in range(0, whole, 4):  # These fit one load, as float16's indices do.
            word = load(data, start + (first * step >> 3), np.int64(0)) >> (first * step & 7)
            for place in range(4):
                index = word >> place * step & (1 << width) - 1
                top = max(top, index)
                store(out, done + first + place, table[np.uint64(min(index, last))])
        for place in range(whole, count):
            index = _value(data, start, place * step, width)
            top = max(top, index)
            store(out, done + place, table[np.uint64(min(index, last))])
        done += count
    return top <= last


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
