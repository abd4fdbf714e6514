"""Choose where to cut rankings, in the packed form of `silo.search.ranking`."""

import math

import numpy as np

from silo.arrays import Array, Ints, Mask
from silo.kernels.jit import brief, inline
from silo.kernels.simd import greater, load, lowest_bit, splat

POSITION_BITS = 36
_SAMPLE = 1024
_BUCKETS = 4096
_FEWEST_DISTINCT = 16
_LATE = 40


@inline
def _collect(scores: Array, mask: Mask, floor: int, base: int, out: Ints) -> int:
    """Pack the allowed scores above `floor` while there is room, and count them all."""
    bar, found = splat(np.int32(floor), 16), 0
    for first in range(0, len(scores), 16):
        left = len(scores) - first
        rows = np.int64(greater(load(scores, first, bar), bar)) if left >= 16 else (1 << left) - 1
        while rows:
            row, rows = first + lowest_bit(rows), rows & (rows - 1)
            out[min(found, len(out) - 1)] = base + row - (scores[row] << POSITION_BITS)
            found += (scores[row] > floor) & (len(mask) == 0 or mask[row])
    return found


@brief
def leaders(scores: Array, mask: Mask, count: int, base: int) -> Ints:
    """The best `count` of the int32 scores, their ties and some more, packed but not sorted.

    Row r has position `base + r`. An empty mask allows every row.
    """
    stride = max(1, min(len(scores) // _SAMPLE, count // 8))
    sample, size = np.empty(len(scores) // stride + 1, np.int32), 0
    low, high = 1 << 30, -(1 << 30)
    for row in range(0, len(scores), stride):
        if len(mask) == 0 or mask[row]:
            sample[size], size = scores[row], size + 1
            low, high = min(low, scores[row]), max(high, scores[row])
    wanted = count / stride + 3 * math.sqrt(count / stride) * (stride > 1)
    while True:
        floor = -(1 << 30)
        if wanted < size:
            floor, top = low - 1, high
            while top - floor > 1:
                middle, above = np.int32((floor + top) >> 1), np.int32(0)
                for at in range(size):
                    above = np.int32(above + (sample[at] > middle))
                floor, top = (int(middle), top) if above >= wanted else (floor, int(middle))
        out = np.empty(min(len(scores), int(2 * wanted * stride) + 256) + 1, np.int64)
        found = _collect(scores, mask, floor, base, out)
        if found >= len(out):
            out = np.empty(found + 1, np.int64)
            _collect(scores, mask, floor, base, out)
        if found >= count or wanted >= size:
            return out[:found]
        wanted *= 4


@brief
def front(packed: Ints, count: int) -> tuple[Ints, bool]:
    """The best `count` of a ranking, their ties and a few more, and whether they are in order.

    Scores are dealt into buckets, and sorted by insertion unless that proves to be slow.
    """
    low = high = packed[0] >> POSITION_BITS
    for entry in packed:
        low, high = min(low, entry >> POSITION_BITS), max(high, entry >> POSITION_BITS)
    shift = 0
    while (high - low) >> shift > min(len(packed), _BUCKETS):
        shift += 1
    places = np.zeros(((high - low) >> shift) + 1, np.int32)
    for entry in packed:
        places[((entry >> POSITION_BITS) - low) >> shift] += 1
    size = 0
    for bucket in range(len(places)):
        own = places[bucket]
        places[bucket] = size if size < count else -1
        size += own if size < count else 0
    out = np.empty(size, np.int64)
    for entry in packed:
        bucket = ((entry >> POSITION_BITS) - low) >> shift
        if places[bucket] >= 0:
            out[places[bucket]] = entry
            places[bucket] += 1
    moves = 0
    for at in range(1, size):
        entry, place = out[at], at
        while place and out[place - 1] > entry:
            out[place], place, moves = out[place - 1], place - 1, moves + 1
        out[place] = entry
        if moves > 8 * size:
            return out, False
    return out, True


@brief
def depth_needed(cheap: Ints, dear: Array, bar: float, alarm: float, goal: float) -> int:
    """How far down a cheap ranking to give dear scores. `dear` has those of the first few.

    A line with normal errors is fitted to them. If it expects more than `alarm` of the other
    documents to pass `bar`, enough of them are added to bring that down to `goal`.
    """
    seen = len(dear)
    x = y = xx = xy = yy = 0.0
    distinct = 0
    for at in range(seen):
        distinct += at == 0 or dear[at] != dear[at - 1]
        x, y = x - (cheap[at] >> POSITION_BITS), y + dear[at]
    if distinct < _FEWEST_DISTINCT:  # Copies of a few documents fit any line.
        return min(len(cheap), 3 * seen)
    least = seen
    for at in range(max(seen // 2, _LATE), seen):
        if dear[at] > bar:  # Whatever the line says, hits are still turning up.
            least = min(len(cheap), 2 * at + 2)
    x, y = x / seen, y / seen
    for at in range(seen):
        dx, dy = -(cheap[at] >> POSITION_BITS) - x, dear[at] - y
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    slope = max(xy / xx, 0.0) if xx > 0 else 0.0
    spread = math.sqrt(max(yy - slope * xy, 0.0) / seen * distinct / (distinct - 2))
    if spread < 1e-7:
        return least
    misses, needed, end = 0.0, seen, len(cheap)
    while end > seen:
        run = 1 + (end - seen) // 16  # Far down, neighbours have much the same chance.
        score = -(cheap[end - 1 - run // 2] >> POSITION_BITS)
        misses += run * math.erfc((bar - y - slope * (score - x)) / spread / math.sqrt(2)) / 2
        if misses > goal and needed == seen:
            needed = end
        if misses > alarm:
            return max(needed, least)
        end -= run
    return least
