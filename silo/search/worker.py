"""What the coordinator asks of workers, and the worker that runs in this process."""

import math
from collections.abc import Sequence
from typing import Protocol

from silo.cache.reader import Reader
from silo.format.view import View
from silo.meter import Meter
from silo.search import stages
from silo.search.plan import Plan, Request, Trace
from silo.search.source import LocalSource
from silo.threads import spread

_SMALL_SHARD_BYTES = 100_000


def _is_mostly_python(view: View) -> bool:
    """Queries over many small shards would only take turns at Python's lock."""
    size = sum(part.shard.bits.size for part in view.parts) if len(view.parts) > 8 else math.inf
    return size < _SMALL_SHARD_BYTES * len(view.parts)


class Workers(Protocol):
    """One worker or many. Safe to share between threads."""

    def search(
        self, view: View, requests: Sequence[Request], traces: Sequence[Trace]
    ) -> list[stages.Answer]:
        """`stages.answer` for each request, with its costs added to its trace."""

    def warm(self, view: View, copies: bool, meter: Meter) -> None:
        """Hydrate all that fits, and the int8 copy too if `copies`."""

    def discard(self, prefixes: tuple[str, ...]) -> None:
        """Empty objects from every tier, by the start of their names."""

    def background_bytes(self) -> int:
        """What promotions have read from the store."""

    def close(self) -> None: ...


class Worker:
    def __init__(self, reader: Reader, threads: int) -> None:
        self.reader, self.threads = reader, threads

    def search(
        self, view: View, requests: Sequence[Request], traces: Sequence[Trace]
    ) -> list[stages.Answer]:
        # Whole queries divide better than their stages do.
        side_by_side = len(requests) > 1 and not _is_mostly_python(view)
        lanes = min(self.threads, len(requests)) if side_by_side else 1
        each = self.threads // lanes

        def one(at: int) -> stages.Answer:
            plan = Plan(view, requests[at])
            return stages.answer(plan, LocalSource(self.reader, plan, traces[at], each))

        return spread(one, range(len(requests)), lanes)

    def warm(self, view: View, copies: bool, meter: Meter) -> None:
        self.reader.warm(view.parts, copies, meter)

    def discard(self, prefixes: tuple[str, ...]) -> None:
        self.reader.discard(prefixes)

    def background_bytes(self) -> int:
        return self.reader.promoter.meter.bytes_read

    def close(self) -> None:
        self.reader.close()
