"""What an import asks of whatever runs its tasks, and the runner in this process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeVar

from silo.bulk.buckets import Buckets
from silo.bulk.spool import Spool
from silo.cache.budgets import Budgets
from silo.catalog.catalog import Catalog
from silo.threads import spread

T = TypeVar("T")

_LARGE_TASK = 384 << 20


class Tools(NamedTuple):
    """What a task is lent where it runs."""

    catalog: Catalog
    buckets: Buckets
    threads: int
    spool: Spool | None = None
    """Where both passes run in one process."""

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, each read while the one before is in use, if a thread can be spared."""
        if self.threads < 2:
            yield from items
            return
        with ThreadPoolExecutor(1, "silo") as pool:
            coming = pool.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = pool.submit(next, items, None)
                yield item


Task = Callable[[Tools], T]
"""It can be pickled, and may run more than once."""


class Runner(Protocol):
    def lanes(self, memory: int) -> int:
        """How many tasks can run at once if each takes this many bytes."""

    def run(self, tasks: Sequence[Task[T]], memory: int, done: Callable[[int], None]) -> list[T]:
        """The results in order, or the first failure. `done` is told each task's place."""

    def close(self) -> None: ...


class Threads:
    def __init__(self, tools: Tools) -> None:
        self._spool = Spool()
        self._tools = tools._replace(spool=self._spool)

    def lanes(self, memory: int) -> int:
        # A large shard keeps two cores busy, and each task holds one of its own.
        wanted = self._tools.threads // (2 if memory > _LARGE_TASK else 1)
        return max(1, min(wanted, Budgets().ram() // memory))

    def run(self, tasks: Sequence[Task[T]], memory: int, done: Callable[[int], None]) -> list[T]:
        lanes, telling = max(1, min(self.lanes(memory), len(tasks))), threading.Lock()
        tools = self._tools._replace(threads=-(-self._tools.threads // lanes))

        def one(at: int) -> T:
            result = tasks[at](tools)
            with telling:
                done(at)
            return result

        return spread(one, range(len(tasks)), lanes)

    def close(self) -> None:
        self._spool.close()
