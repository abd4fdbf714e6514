"""What a search asks for, and the sizes that follow from it. They never depend on a cache."""

from dataclasses import dataclass
from functools import cached_property

from silo.arrays import Floats, Ints
from silo.filters.tree import Filter
from silo.format.view import Part, View
from silo.meter import Meter
from silo.quantization.query import BitQuery, BitScorer, Int8Query, Sketch

_SCAN_TOKENS = 131_072
"""Scanning this many tokens takes about as long as an index and its shortlist."""


@dataclass(frozen=True)
class Request:
    tokens: Floats
    """The query's unit vectors."""
    k: int
    where: Filter | None = None
    exact: bool = False
    rescore: int | None = 0
    """How many candidates the int8 copy rescores. None lets the scores decide."""
    effort: float = 1.0
    select: tuple[str, ...] = ()
    only: Ints | None = None
    """Positions to score, in place of a search."""
    reach: int = 1
    """Multiplies the lengths of the lists, once an answer has shown them to be too short."""


class Trace(Meter):
    """A meter for one search, with the rest of what its stats report."""

    def __init__(self, timeout: float | None = None) -> None:
        super().__init__(timeout)
        self.start_again()

    def start_again(self) -> None:
        """Forget work on a version that was given up. What it took from the store still counts."""
        self.documents_scored = 0
        self.documents_rescored = 0
        self.hydrate_seconds = 0.0
        self.score_seconds = 0.0
        self.rescore_seconds = 0.0


class Plan:
    def __init__(self, view: View, request: Request) -> None:
        self.view, self.request = view, request
        k, effort = request.k, request.effort
        self.finalists = k if request.rescore == 0 else max(k, request.rescore or 0)
        """The fewest documents that pass the bits stage."""
        self.most_finalists = self.finalists
        if request.rescore is None:
            self.most_finalists = int(max(1, effort) * (2000 + 10 * k)) * request.reach
        self.shortlist = self.finalists + int(effort * (54 + self.finalists))
        if request.reach > 1:
            self.shortlist = max(self.shortlist, self.most_finalists // 4)
        """The fewest documents that pass the index stage."""
        self.most_shortlist = self.shortlist + int(effort * (2000 + 20 * k))

    @cached_property
    def bits(self) -> BitQuery:
        return BitQuery(self.request.tokens, self.view.codec)

    @cached_property
    def scorer(self) -> BitScorer:
        """What probes and scores bits. A sketch will do where rescoring judges its errors."""
        rough = self.request.rescore is None and not self.request.exact
        return Sketch(self.bits) if rough and Sketch.suits(self.bits) else self.bits

    @cached_property
    def int8(self) -> Int8Query:
        return Int8Query(self.request.tokens, self.view.codec)

    def uses_index(self, part: Part, matches: int) -> bool:
        """Each shard may scan its share, by size, of what the whole query would score anyway."""
        if part.shard.index is None or self.request.exact:
            return False
        share = part.shard.tokens * part.live / part.shard.documents / max(1, self.view.tokens)
        tokens = part.shard.tokens * matches / part.shard.documents
        # Under a selective filter an index costs more, and its shortlist is longer.
        most = _SCAN_TOKENS * (2 if 4 * matches < part.live else 1)
        return tokens > most * share and matches > 4 * self.shortlist * share

    def probes(self, part: Part, matches: int) -> tuple[int, int]:
        """How many cells, and how many centroids, each query token takes in this shard."""
        tokens = part.shard.tokens
        # The whole query's work grows with the root of the collection's size, and is shared out.
        centroids = (
            96 * (max(1, self.view.tokens) / 1.2e6) ** 0.5 * tokens / max(1, self.view.tokens)
        )
        # Where few documents match, or many are wanted, the last of them lie further out.
        depth = (part.shard.documents / matches) ** 0.1 * (max(10, self.finalists) / 10) ** 0.3
        # A short query has fewer tokens to make up for a miss, and each costs less.
        brevity = min(3, max(1, 16 / len(self.request.tokens)) ** 0.5)
        centroids *= depth * brevity * self.request.effort
        cells = centroids * 400 / tokens**0.5
        # Short documents are cheap to score, so a longer shortlist beats a closer estimate.
        centroids *= min(max(tokens / part.shard.documents / 256, 0.35), 1) ** 0.75
        return max(12, round(cells)), max(32, round(centroids))
