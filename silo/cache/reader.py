"""Read the parts of shards through the tiers, and decide what is worth keeping where."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import call
from typing import Any, TypeVar

from silo.arrays import Array, Bytes, Ints, bounds
from silo.cache.disk import Disk
from silo.cache.memory import Allowance, Memory
from silo.cache.promoter import Promoter
from silo.cache.tiers import Section, Tiers, is_small_for, whole_is_cheaper
from silo.forks import renew_now_and_in_children
from silo.format.index import Index
from silo.format.model import damaged
from silo.format.shard import Head
from silo.format.view import Part
from silo.meter import Meter
from silo.quantization.codec import width
from silo.store import Store
from silo.threads import WAITING, spread

T = TypeVar("T")
Scorer = Callable[[Bytes, Ints, Array], Array]
"""Scores documents from their bytes, their offsets in those, and their token counts."""

_BITS_FIRST, _COPY_NEXT = 0, 1
_LARGE_BYTES = 1 << 20
"""Smaller shards on a local disk are decoded soonest by one thread."""
_STREAMS = 2
"""Sections of one kind on their way to disk at once. Each buffers its chunks ahead."""


def bits_of(part: Part) -> Section:
    return Section(part.folder, part.shard.file, part.shard.bits)


def copy_of(part: Part) -> Section:
    assert part.shard.copy is not None
    return Section(part.folder, part.shard.copy_file, part.shard.copy)


class Reader:
    """Safe to share between threads. Objects never change, so nothing cached goes stale."""

    def __init__(self, store: Store, memory: int, disk: Disk | None) -> None:
        self.store, self._budget, self._disk = store, memory, disk
        renew_now_and_in_children(self)

    def renew(self) -> None:
        self.tiers = Tiers(self.store, self._disk)
        self.memory = Memory(self._budget)
        self.promoter = Promoter()
        self._streaming = threading.Semaphore(_STREAMS)
        self._in_flight = Allowance(min(max(self._budget // 4, 32 << 20), 256 << 20))

    def decoded(
        self, section: Section, what: str, decode: Callable[[Bytes], tuple[T, int]], meter: Meter
    ) -> T:
        """A section as `decode` makes it, kept in RAM at the size that `decode` gives."""

        def load() -> tuple[T, int]:
            try:
                with self._in_flight.take(section.span.size, meter):
                    return decode(self.tiers.whole(section, meter))
            except (KeyError, OSError, ValueError) as error:
                raise damaged(f"{section.folder}/{section.name}", str(error)) from error

        value: T = self.memory.get((section.name, what), load, meter)
        return value

    def resident(self, part: Part, what: str) -> Any:
        """A part's "head", "index" or "bits" if that is in RAM, else None."""
        name = part.shard.index_file if what == "index" else part.shard.file
        return self.memory.peek((name, what))

    def head(self, part: Part, meter: Meter) -> Head:
        def decode(data: Bytes) -> tuple[Head, int]:
            head = Head.decode(part.shard, data, part.dim)
            return head, head.nbytes

        found: Head | None = self.resident(part, "head")
        shard = part.shard
        return found or self.decoded(
            Section(part.folder, shard.file, shard.head), "head", decode, meter
        )

    def index(self, part: Part, meter: Meter) -> Index:
        assert part.shard.index is not None
        section = Section(part.folder, part.shard.index_file, part.shard.index)
        return self.decoded(
            section, "index", lambda data: (Index.view(data, width(part.dim)), len(data)), meter
        )

    def _hold_bits(self, part: Part, meter: Meter) -> AbstractContextManager[Bytes]:
        section, size = bits_of(part), part.shard.bits.size
        return self.memory.hold(
            (section.name, "bits"), lambda: (self.tiers.whole(section, meter), size), meter, size
        )

    def score_bits(self, part: Part, rows: Ints | None, score: Scorer, meter: Meter) -> Array:
        """Score ascending rows, or all, from RAM, from ranges or by hydrating the shard."""

        def from_whole(bits: Bytes) -> Array:
            head, pick = self.head(part, meter), slice(None) if rows is None else rows
            return score(bits, head.starts[pick], head.counts[pick])

        if (bits := self.resident(part, "bits")) is not None:
            return from_whole(bits)
        if rows is not None:
            head, section = self.head(part, meter), bits_of(part)
            offsets, sizes, sums = head.bits_pieces(rows)
            if not self._worth_hydrating(section, offsets, sizes):
                data = self.tiers.pieces(section, offsets, sizes, sums, meter)
                self.promoter.ask(section.name, _BITS_FIRST, partial(self.promote_bits, part))
                return score(data, bounds(sizes)[:-1], head.counts[rows])
        with self._hold_bits(part, meter) as bits:
            return from_whole(bits)

    def will_hydrate(self, parts: Sequence[Part], rows: int) -> list[Part]:
        """Remote parts whose bits fit in RAM, and are too few to read by range for so many rows."""
        size = sum(part.shard.bits.size for part in parts)
        if not (self.store.remote and is_small_for(size, rows)):
            return []
        # Heads and indexes would evict bits that left them no room, before those were used.
        beside = [span for part in parts for span in (part.shard.head, part.shard.index) if span]
        if not self.memory.has_room(size + sum(span.size for span in beside)):
            return []
        return [part for part in parts if not self.tiers.is_local(bits_of(part))]

    def _worth_hydrating(self, section: Section, offsets: Ints, sizes: Ints) -> bool:
        if self.tiers.is_local(section) and not self.memory.has_room(section.span.size):
            return bool(2 * sizes.sum() > section.span.size)
        return whole_is_cheaper(section, offsets, sizes)

    def score_copy(self, part: Part, rows: Ints, score: Scorer, meter: Meter) -> Array:
        """Score ascending rows from the int8 copy, which is read by range and never kept in RAM."""
        head, section = self.head(part, meter), copy_of(part)
        offsets, sizes, sums = head.copy_pieces(rows)
        near = self.tiers.is_local(section)
        if self.tiers.disk and not near:
            if whole_is_cheaper(section, offsets, sizes):
                self.tiers.to_disk(section, meter)
            else:
                self.promoter.ask(section.name, _COPY_NEXT, partial(self.tiers.to_disk, section))
        ends = sizes.cumsum()
        with nullcontext() if near else self._in_flight.take(ends.item(-1), meter):
            data = self.tiers.pieces(section, offsets, sizes, sums, meter)
            return score(data, ends - sizes, head.counts[rows])

    def promote_bits(self, part: Part, meter: Meter) -> None:
        """Bring a part's bits as near as they fit, without evicting anything that is in use."""
        if self.resident(part, "bits") is not None:
            return
        if self.memory.has_room(part.shard.bits.size):
            with self._hold_bits(part, meter):
                pass
        else:
            with self._streaming:
                self.tiers.to_disk(bits_of(part), meter)

    def warm(self, parts: tuple[Part, ...], copies: bool, meter: Meter) -> None:
        """Hydrate what fits, the most useful first."""

        def small(part: Part) -> Iterator[Callable[[], object]]:
            yield partial(self.head, part, meter)
            if part.shard.index:
                yield partial(self.index, part, meter)

        def to_disk(some: tuple[Part, ...]) -> None:
            spread(lambda part: self.tiers.to_disk(copy_of(part), meter), some, _STREAMS)

        jobs = [job for part in parts for job in small(part)]
        jobs += [partial(self.promote_bits, part, meter) for part in parts]
        rest, disk = parts if copies else (), self.tiers.disk
        # Where the disk holds everything, the copies need not wait their turn.
        if disk and sum(p.shard.whole.size + copy_of(p).span.size for p in rest) < disk.budget / 2:
            jobs, rest = [partial(to_disk, rest), *jobs], ()
        large = sum(part.shard.bits.size for part in parts) > _LARGE_BYTES * len(parts)
        spread(call, jobs, WAITING if self.tiers.is_far or large else 1)
        to_disk(rest)

    def discard(self, prefixes: tuple[str, ...]) -> None:
        """Empty objects from every tier, by the start of their names."""
        self.promoter.cancel(prefixes)
        self.memory.discard(prefixes)
        if self.tiers.disk:
            self.tiers.disk.discard(prefixes)

    def close(self) -> None:
        """Stop promoting, and free the RAM. The disk tier stays for the next process."""
        self.promoter.cancel(("",))
        self.memory.discard(("",))
