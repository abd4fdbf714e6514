"""Score one query against the shards that this process can read."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import call
from typing import TypeVar

import numpy as np

from silo.arrays import Array, Bytes, Floats, Ints, Mask
from silo.cache import documents
from silo.cache.reader import Reader, copy_of
from silo.filters.evaluate import is_resident, matching
from silo.filters.tree import may_match
from silo.format.view import Part
from silo.inputs.attributes import Row
from silo.inputs.ids import Id
from silo.search import ranking
from silo.search.plan import Plan, Trace
from silo.search.stages import Gathered, combine
from silo.threads import WAITING, spread

T = TypeVar("T")
R = TypeVar("R")
_Gathering = Callable[[], tuple[Gathered, int]]

_THREAD_BYTES = 1_000_000
"""Scoring this many bytes pays for waking a thread."""
_JOB_BYTES = 400_000
"""Threads with smaller jobs spend more on taking turns at Python's lock than they save."""
_INDEX_SAVING = 50
"""About how many times quicker a shard's index is than a scan."""
_NEAR_BYTES, _FAR_BYTES = 1_500_000, 8 << 20
"""Of the int8 copy at once: what stays in the CPU's cache, and what a remote read may buffer."""
_NOTHING = Gathered({}, ranking.EMPTY), 0


class LocalSource:
    """A `stages.Source` on a reader."""

    def __init__(self, reader: Reader, plan: Plan, trace: Trace, threads: int) -> None:
        self.reader, self.plan, self.trace, self.threads = reader, plan, trace, threads
        self._computing: list[float] = []
        self._cores: AbstractContextManager[object] = nullcontext()

    def _compute(self, kernel: Callable[..., Array], *arguments: object) -> Array:
        with self._cores:
            self.trace.remaining()
            started = time.perf_counter()
            scores = kernel(*arguments)
        self._computing.append(time.perf_counter() - started)
        return scores

    def _spread(self, job: Callable[[T], R], items: Sequence[T], size: float) -> list[R]:
        """Run jobs that go through `size` bytes in all, and wait for no network."""
        worth = size > max(2 * _THREAD_BYTES, _JOB_BYTES * len(items))
        return spread(job, items, self.threads if worth else 1)

    def _waiting(self, job: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Many jobs may wait for the store at once, but no more than `threads` compute."""
        self._cores = threading.Semaphore(self.threads)
        with self.reader.promoter.held_off():
            return spread(job, items, WAITING)

    def _kernel(self, bits: Bytes, starts: Ints, counts: Array) -> Array:
        query = self.plan.scorer
        tokens = counts.item(0) + counts.item(len(counts) // 2) + counts.item(-1)
        pieces = min(len(bits), tokens * len(counts) * query.width // 3) // _THREAD_BYTES
        # A long scan is cut finer than the threads need, to even them out and mind the deadline.
        pieces = min(pieces, self.threads * (1 + pieces * len(query.blocks) // 32))
        if pieces < 2:
            return self._compute(query.score, bits, starts, counts)
        step = -(-len(starts) // pieces)

        def score(at: int) -> Array:
            return self._compute(query.score, bits, starts[at : at + step], counts[at : at + step])

        return np.concatenate(spread(score, range(0, len(starts), step), self.threads))

    def _run(
        self,
        warm: Sequence[Callable[[], T]],
        cold: Sequence[Callable[[], T]],
        sizes: Sequence[float],
    ) -> list[T]:
        """Warm jobs go first, before cold ones can evict what they need. Each kind has a size."""
        started = time.perf_counter()
        results = self._spread(call, warm, sizes[0])
        self.trace.score_seconds += (middle := time.perf_counter()) - started
        if cold:
            self._computing.clear()
            far = self.reader.tiers.is_far
            results += self._waiting(call, cold) if far else self._spread(call, cold, sizes[1])
            spent = time.perf_counter() - middle
            computing = min(sum(self._computing) / self.threads, spent)
            self.trace.score_seconds += computing
            self.trace.hydrate_seconds += spent - computing
        return results

    def _estimate(self, part: Part, mask: Mask | None, matches: int) -> Ints:
        plan, index = self.plan, self.reader.index(part, self.trace)
        probes = plan.probes(part, matches)
        scores = self._compute(index.estimate, plan.scorer, part.shard.documents, *probes)
        return ranking.leading(scores, mask, plan.most_shortlist, part.base)

    def _scan(self, part: Part, mask: Mask | None, matches: int) -> Ints:
        wanted = self.plan.most_finalists
        if mask is None or matches > 0.9 * len(mask):
            scores = self.reader.score_bits(part, None, self._kernel, self.trace)
            found = ranking.leading(scores, mask, wanted, part.base)
        else:
            rows = mask.nonzero()[0]
            scores = self.reader.score_bits(part, rows, self._kernel, self.trace)
            found = ranking.pack(scores, rows + part.base)
        if len(found) > (many := 2 * wanted + 1000):
            found = ranking.merge([found], wanted)
        if len(found) > many:  # So many ties are not worth passing on.
            found = ranking.first_of_ties(found, wanted, self.ids)
        return found

    def _gather_part(self, part: Part) -> tuple[Gathered, int]:
        """What a part offers, and how many of its documents were scored for that."""
        mask = matching(self.reader, part, self.plan.request.where, self.trace)
        matches = part.shard.documents if mask is None else int(np.count_nonzero(mask))
        if not matches:
            return _NOTHING
        if self.plan.uses_index(part, matches):
            size = (part.shard.tokens - 1).bit_length()
            return Gathered({size: self._estimate(part, mask, matches)}, ranking.EMPTY), 0
        return Gathered({}, self._scan(part, mask, matches)), matches

    def _fetch_head(self, part: Part) -> tuple[Gathered, int]:
        self.reader.head(part, self.trace)
        return _NOTHING

    def _fetch_bits(self, part: Part) -> tuple[Gathered, int]:
        self.reader.promote_bits(part, self.trace)
        return _NOTHING

    def _is_warm(self, part: Part, indexed: bool) -> bool:
        reader, where = self.reader, self.plan.request.where
        if indexed and reader.resident(part, "index") is None:
            return False
        if where is None:
            return indexed or reader.resident(part, "bits") is not None
        # A filter that few documents pass turns the index down for a scan.
        return reader.resident(part, "bits") is not None and is_resident(reader, part, where)

    def gather(self) -> Gathered:
        plan, where = self.plan, self.plan.request.where
        warm: list[_Gathering] = []
        cold: list[_Gathering] = []
        unread, sizes = [], [0.0, 0.0]
        for part in plan.view.parts:
            if where is not None and not may_match(where, part.shard):
                continue
            indexed = plan.uses_index(part, part.live)
            headless = self.reader.resident(part, "head") is None
            if headless:
                cold.append(partial(self._fetch_head, part))
                unread += [part] if indexed and where is None else []
            here = not headless and self._is_warm(part, indexed)
            (warm if here else cold).append(partial(self._gather_part, part))
            sizes[not here] += part.shard.bits.size / (_INDEX_SAVING if indexed else 1)
        if unread:  # Bits that the shortlist would hydrate anyway can come beside the index.
            rows = (
                plan.shortlist
                * sum(part.shard.tokens for part in unread)
                // max(1, plan.view.tokens)
            )
            cold += [
                partial(self._fetch_bits, part) for part in self.reader.will_hydrate(unread, rows)
            ]
        if len(warm) + len(cold) > 1:
            _ = plan.scorer  # Before threads race to make it.
        found = self._run(warm, cold, sizes)
        self.trace.documents_scored += sum(scored for _, scored in found)
        return combine(plan, [gathered for gathered, _ in found])

    def score(self, positions: Ints) -> Array:
        scores = np.empty(len(positions), np.int32)

        def job(part: Part, rows: Ints, places: Ints) -> None:
            scores[places] = self.reader.score_bits(part, rows, self._kernel, self.trace)

        warm: list[Callable[[], None]] = []
        cold: list[Callable[[], None]] = []
        sizes = [0.0, 0.0]
        for part, rows, places in self.plan.view.split(positions):
            here = self.reader.resident(part, "bits") is not None
            (warm if here else cold).append(partial(job, part, rows, places))
            sizes[not here] += part.shard.bits.size * len(rows) / part.shard.documents
        self._run(warm, cold, sizes)
        self.trace.documents_scored += len(positions)
        return scores

    def rescore(self, positions: Ints) -> Floats:
        started, scores = time.perf_counter(), np.empty(len(positions))
        kernel = partial(self._compute, self.plan.int8.score)
        jobs, size, far = [], 0.0, False
        for part, rows, places in self.plan.view.split(positions):
            section = copy_of(part)
            near = self.reader.tiers.is_local(section)
            each = section.span.size / part.shard.documents
            pieces = int(each * len(rows) / (_NEAR_BYTES if near else _FAR_BYTES)) + 1
            step = -(-len(rows) // pieces)
            cuts = [slice(at, at + step) for at in range(0, len(rows), step)]
            jobs += [(part, rows[cut], places[cut]) for cut in cuts]
            size, far = size + each * len(rows), far or not near

        def job(share: tuple[Part, Ints, Ints]) -> None:
            scores[share[2]] = self.reader.score_copy(share[0], share[1], kernel, self.trace)

        if far:
            self._waiting(job, jobs)
        else:
            self._spread(job, jobs, size)
        self.trace.documents_rescored += len(positions)
        self.trace.rescore_seconds += time.perf_counter() - started
        return scores

    def ids(self, positions: Ints) -> list[Id]:
        return documents.look_up(self.reader, self.plan.view, positions, None, self.trace)

    def attributes(self, positions: Ints) -> list[Row]:
        names = list(self.plan.request.select)
        return documents.look_up(self.reader, self.plan.view, positions, names, self.trace)
