"""Rankings: scored positions packed into int64, so that one sort orders them best first.

The top 28 bits hold the negated score, and the low 36 the position, which breaks ties.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from silo.arrays import Array, Ints, Mask
from silo.kernels import cuts
from silo.kernels.cuts import POSITION_BITS

_POSITIONS = (1 << POSITION_BITS) - 1
_FEW = 256
_EVERY = np.empty(0, np.bool_)
EMPTY: Ints = np.empty(0, np.int64)


def pack(scores: Array, positions: Ints) -> Ints:
    return positions - (scores.astype(np.int64) << POSITION_BITS)


def scores_of(ranking: Any) -> Any:
    return -(ranking >> POSITION_BITS)


def positions_of(ranking: Ints) -> Ints:
    return ranking & _POSITIONS


def with_ties(ranking: Ints, count: int) -> int:
    """`count`, raised to take in all that tie with the last, and capped at the length."""
    if count >= len(ranking):
        return len(ranking)
    return down_to(ranking, scores_of(ranking.item(count - 1)))


def down_to(ranking: Ints, score: float) -> int:
    """How many have at least this score."""
    # Unlike `searchsorted`, this does not hand Python's lock to another query's thread.
    return bisect_right(ranking.data, _POSITIONS - (math.ceil(score) << POSITION_BITS))


def merge(rankings: Sequence[Ints], count: int) -> Ints:
    """The best `count` of all, and their ties, in order."""
    merged = rankings[0] if len(rankings) == 1 else np.concatenate([EMPTY, *rankings])
    merged, in_order = cuts.front(merged, count) if len(merged) > _FEW else (merged.copy(), False)
    if not in_order:
        merged.sort()
    return merged[: with_ties(merged, count)]


def first_of_ties(ranked: Ints, count: int, ids_at: Callable[[Ints], list[Any]]) -> Ints:
    """Cut a long run of ties at the end of a merged ranking down to its first ids."""
    if len(ranked) <= count + max(16, count // 4):
        return ranked
    sure = down_to(ranked, scores_of(ranked.item(-1)) + 1)
    ids = ids_at(positions_of(ranked[sure:]))
    first = sorted(range(len(ids)), key=ids.__getitem__)[: count - sure]
    return np.concatenate([ranked[:sure], ranked[sure:][sorted(first)]])


def leading(scores: Array, mask: Mask | None, count: int, base: int) -> Ints:
    """Enough of some int32 scores, not in order, for `merge` to find their best `count`."""
    return cuts.leaders(scores, _EVERY if mask is None else mask, count, base)
