"""The stages of a search, and the cuts between them: estimate, score bits, rescore, take k.

Every cut is made here, on the whole query's scores, so the answer does not depend on where the
scores came from.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from silo.arrays import Array, Floats, Ints
from silo.inputs.attributes import Row
from silo.inputs.ids import Id
from silo.kernels.cuts import depth_needed
from silo.search import ranking
from silo.search.plan import Plan


class _Cut(NamedTuple):
    margin: float
    """How far below the kth cheap score to look at first, in units of the query's noise."""
    loss: float
    """The share of the top k that the cut may be expected to lose before it is moved."""
    fitted: int
    """The fewest documents to judge that from."""
    first: int
    """The most to look at before judging, as a multiple of the fewest that the stage passes."""


# The index's errors have longer tails than the fitted line allows for, so it gets less slack.
_INDEX, _BITS, _ONE_TOKEN = (
    _Cut(2.0, 0.0035, 48, 6),
    _Cut(0.8, 0.01, 20, 10),
    _Cut(1.4, 0.01, 20, 10),
)


class Gathered(NamedTuple):
    """Rankings that have no document in common."""

    estimated: dict[int, Ints]
    """By the index, down to `plan.most_shortlist`, for each size class of shard.

    A smaller shard has coarser centroids and lower estimates, so classes are not compared.
    """
    scanned: Ints
    """By bits, down to `plan.most_finalists`."""


def combine(plan: Plan, found: Sequence[Gathered]) -> Gathered:
    """What several shards or workers gathered, as sorted rankings."""
    classes: dict[int, list[Ints]] = {}
    for one in found:
        for size, estimated in one.estimated.items():
            classes.setdefault(size, []).append(estimated)
    scanned = [one.scanned for one in found if len(one.scanned)]
    return Gathered(
        {size: ranking.merge(classes[size], plan.most_shortlist) for size in sorted(classes)},
        ranking.merge(scanned, plan.most_finalists) if scanned else ranking.EMPTY,
    )


class Source(Protocol):
    """One query's access to shards. Results follow the order of the positions."""

    def gather(self) -> Gathered: ...
    def score(self, positions: Ints) -> Array: ...
    def rescore(self, positions: Ints) -> Floats: ...
    def ids(self, positions: Ints) -> list[Id]: ...
    def attributes(self, positions: Ints) -> list[Row]: ...


class Answer(NamedTuple):
    ids: list[Id]
    scores: list[float]
    positions: list[int]
    attributes: list[Row]
    shallow: bool = False
    """Whether hits were still turning up as the list of finalists ran out."""


def _joined(arrays: list[Array]) -> Array:
    """Without a copy where only one has items, as is usual."""
    filled = [array for array in arrays if len(array)]
    return np.concatenate(filled) if len(filled) > 1 else (filled or arrays)[0]


def _kth(scores: Array, k: int) -> float:
    if len(scores) < k:
        return -np.inf
    (scores := scores.copy()).partition(-k)
    return float(scores.item(-k))


def _first_depths(plan: Plan, cheap: list[Ints], least: int, cut: _Cut) -> list[int]:
    """All that lie within a margin of the kth best, and at least enough to fit a line to."""
    k, depths = plan.request.k, []
    top = cheap[0][:k] if len(cheap) == 1 else ranking.merge([own[:k] for own in cheap], k)
    kth = ranking.scores_of(top.item(-1))
    floor = kth - cut.margin * plan.request.effort**0.25 * plan.bits.noise
    for own in cheap:
        fewest = max(cut.fitted, least * min(k, ranking.down_to(own, kth)) // k)
        near = min(ranking.down_to(own, floor), cut.first * least)
        depths.append(ranking.with_ties(own, max(near, fewest)))
    return depths


def _deepen(
    plan: Plan,
    cheap: list[Ints],
    least: int,
    cut: _Cut,
    dear: Callable[[Ints], Array],
    rivals: Array,
) -> tuple[Ints, Array]:
    """Give dear scores to as much of each cheap ranking as could reach the top k.

    `rivals` are dear scores that are known already. Each round calls `dear` once.
    """
    k, depths = plan.request.k, _first_depths(plan, cheap, least, cut)
    lost = k * cut.loss / plan.request.effort**2 / len(cheap) ** 0.5
    found: list[Array] = [np.empty(0)] * len(cheap)
    while True:
        new = [own[len(had) : depth] for own, had, depth in zip(cheap, found, depths, strict=True)]
        scores = dear(ranking.positions_of(_joined(new))).astype(np.float64, copy=False)
        for at, own in enumerate(new):
            found[at], scores = _joined([found[at], scores[: len(own)]]), scores[len(own) :]
        bar, before = _kth(_joined([*found, rivals]), k), list(depths)
        for at, own in enumerate(cheap):
            needed = depth_needed(own, found[at], bar, lost, lost / 3)
            if needed > depths[at]:
                depths[at] = ranking.with_ties(own, min(needed, 6 * depths[at]))
        if depths == before:
            scored = _joined([own[:depth] for own, depth in zip(cheap, depths, strict=True)])
            return ranking.positions_of(scored), _joined(found)


def _by_bits(plan: Plan, source: Source) -> tuple[Ints, bool]:
    """The ranking by sign bits, and whether it may leave out documents that match."""
    estimated, ranked = source.gather()
    if cheap := list(estimated.values()):
        rivals = ranking.scores_of(ranked[: plan.request.k]) if len(ranked) else ranked
        positions, scores = _deepen(plan, cheap, plan.shortlist, _INDEX, source.score, rivals)
        ranked = ranking.merge([ranked, ranking.pack(scores, positions)], plan.most_finalists)
    partial = bool(cheap) or len(ranked) >= plan.most_finalists
    return ranking.first_of_ties(ranked, plan.most_finalists, source.ids), partial


def finalists(plan: Plan, source: Source) -> tuple[Ints, Floats, bool]:
    """Positions with their final scores, among which are the top k, and `Answer.shallow`."""
    request = plan.request
    if request.only is not None:
        if request.rescore == 0:
            return request.only, plan.bits.cosines(source.score(request.only)), False
        return request.only, source.rescore(request.only), False
    ranked, partial = _by_bits(plan, source)
    if request.rescore == 0 or not len(ranked):
        return ranking.positions_of(ranked), plan.bits.cosines(ranking.scores_of(ranked)), False
    if request.rescore is not None:
        return ranking.positions_of(ranked), source.rescore(ranking.positions_of(ranked)), False
    cut = _ONE_TOKEN if len(request.tokens) == 1 else _BITS
    positions, scores = _deepen(plan, [ranked], request.k + 10, cut, source.rescore, ranking.EMPTY)
    half = len(ranked) // 2
    ran_out = partial and len(scores) == len(ranked)
    return positions, scores, ran_out and scores[half:].max() > _kth(scores[:half], request.k)


def answer(plan: Plan, source: Source) -> Answer:
    """The top k, best first. Ties go by id."""
    positions, scores, shallow = finalists(plan, source)
    best = scores >= _kth(scores, plan.request.k)
    positions, scores = positions[best], scores[best]
    hits = sorted(zip((-scores).tolist(), source.ids(positions), positions.tolist(), strict=True))
    del hits[plan.request.k :]
    places = [hit[2] for hit in hits]
    wanted = hits and plan.request.select
    rows = source.attributes(np.array(places, np.int64)) if wanted else [{} for _ in hits]
    return Answer(
        [hit[1] for hit in hits], [0 - hit[0] for hit in hits], places, rows, bool(shallow)
    )
