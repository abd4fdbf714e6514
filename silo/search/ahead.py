"""One worker's part in a search that others share, and how far it runs ahead of the coordinator.

Running ahead is a guess at what the global cuts will ask for. It saves round trips, and never
changes an answer.
"""

import heapq
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, Floats, Ints
from silo.cache.reader import copy_of
from silo.format import columns
from silo.format.view import Part
from silo.inputs.attributes import Row
from silo.inputs.ids import Id
from silo.search import ranking, stages
from silo.search.messages import Stage
from silo.search.plan import Plan
from silo.search.source import LocalSource
from silo.search.stages import Gathered

_SPARE = 3.0
"""Standard deviations above its mean share of the hits that a worker prepares for."""


class Findings(NamedTuple):
    gathered: Gathered | None
    stages: list[tuple[Stage, list[int], list[Any]]]
    """Positions, and a stage's value for each."""


class _WouldReadError(Exception):
    """The next step needs bytes that the global cut may never ask for."""


class Scout:
    """A `stages.Source` that notes all it learns, and stops short of the store."""

    def __init__(self, source: LocalSource) -> None:
        self._source, self._reader, self._plan = source, source.reader, source.plan
        self._found: list[tuple[Stage, list[int], list[Any]]] = []

    def start(self, eager: float) -> Findings:
        """Gather, and then search for these shards' likely share of the hits, while it is cheap."""
        self._gathered = self._source.gather()
        self._warm = not self._source.trace.fetched
        view, request = self._plan.view, self._plan.request
        share = min(1, sum(part.shard.tokens for part in view.parts) / max(1, view.tokens))

        def own(count: int) -> int:
            likely = count * share + _SPARE * (count * share * (1 - share)) ** 0.5
            return min(count, max(1, math.ceil(likely)))

        rescore = request.rescore and own(max(request.rescore, request.k))
        effort = request.effort * eager
        smaller = Plan(view, replace(request, k=own(request.k), rescore=rescore, effort=effort))
        smaller.bits, smaller.scorer = self._plan.bits, self._plan.scorer
        with suppress(_WouldReadError):
            stages.finalists(smaller, self)
        if request.rescore == 0 and len(scanned := self._gathered.scanned[: request.k]):
            positions, scores = ranking.positions_of(scanned), ranking.scores_of(scanned)
            self._found.append(("score", positions.tolist(), scores.tolist()))
        self._name_best()
        return Findings(self._gathered, self._found)

    def follow_up(self, stage: Stage, positions: Ints) -> Findings:
        """One stage, whatever it must read."""
        self._run(stage, positions)
        self._warm = not self._source.trace.fetched
        self._name_best()
        return Findings(None, self._found)

    def _name_best(self) -> None:
        """Final scores bring along the ids and attributes of their best."""
        request = self._plan.request
        final = "score" if request.rescore == 0 else "rescore"
        scored = [
            pair
            for stage, positions, scores in self._found
            if stage == final
            for pair in zip(scores, positions, strict=True)
        ]
        if scored:
            best = np.array([at for _, at in heapq.nlargest(request.k, scored)], np.int64)
            with suppress(_WouldReadError):
                self.ids(best)
                if request.select:
                    self.attributes(best)

    def _run(self, stage: Stage, positions: Ints) -> Any:
        values = getattr(self._source, stage)(positions)
        listed = values if isinstance(values, list) else values.tolist()
        self._found.append((stage, positions.tolist(), listed))
        return values

    def _guess(self, stage: Stage, positions: Ints) -> Any:
        # Finding the parts that are involved costs more than looking at a few.
        parts = self._plan.view.parts
        if len(parts) > 8 or not all(self._at_hand(stage, part) for part in parts):
            for part, _, _ in self._plan.view.split(positions):
                if not self._at_hand(stage, part):
                    raise _WouldReadError
        return self._run(stage, positions)

    def _at_hand(self, stage: Stage, part: Part) -> bool:
        reader = self._reader
        if reader.resident(part, "head") is None:
            return False
        if stage == "score":
            return reader.resident(part, "bits") is not None
        if stage == "rescore":
            return self._warm and reader.tiers.is_local(copy_of(part))
        if stage == "ids" or (self._warm and not reader.store.remote):
            return True
        return all(
            reader.memory.peek((part.shard.file, columns.column_name(name))) is not None
            for name in (*self._plan.request.select, columns.NULLS)
            if name in part.shard.columns
        )

    def gather(self) -> Gathered:
        return self._gathered

    def score(self, positions: Ints) -> Array:
        return np.asarray(self._guess("score", positions))

    def rescore(self, positions: Ints) -> Floats:
        return np.asarray(self._guess("rescore", positions))

    def ids(self, positions: Ints) -> list[Id]:
        return list(self._guess("ids", positions))

    def attributes(self, positions: Ints) -> list[Row]:
        return list(self._guess("attributes", positions))
