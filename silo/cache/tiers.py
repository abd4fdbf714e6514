"""Checked reads of stored bytes: from local disk where they are there, else from the store."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Bytes, Ints
from silo.cache.disk import Disk
from silo.errors import MissingObjectError, NotFoundError
from silo.format.model import RunningChecksum, Span, damaged
from silo.format.parquet import checksums
from silo.meter import Meter
from silo.store import Store

_CHUNK, _CHUNKS_AHEAD = 4 << 20, 24
_REQUEST_BYTES = 192 << 10
"""What a request is worth in bytes, when many run side by side and their CPU time is the cost."""


class Section(NamedTuple):
    """A span of an object: the unit that is cached."""

    folder: str
    name: str
    span: Span
    attribute: bool = False
    """Reading attributes does not make a shard count as cold."""

    @property
    def cached_as(self) -> str:
        return f"{self.name}.{self.span.offset}-"


def whole_is_cheaper(section: Section, offsets: Ints, sizes: Ints) -> bool:
    """Whether these pieces cost half as much as the whole, which later reads need not repeat."""
    gaps = np.minimum(offsets[1:] - offsets[:-1] - sizes[:-1], _REQUEST_BYTES)
    return bool(2 * (_REQUEST_BYTES + gaps.sum() + sizes.sum()) >= section.span.size)


def is_small_for(size: int, pieces: int) -> bool:
    """What `whole_is_cheaper` is likely to say of so many pieces, before their places are known."""
    return 2 * _REQUEST_BYTES * pieces >= size


class Tiers:
    def __init__(self, store: Store, disk: Disk | None) -> None:
        self.store, self.disk = store, disk
        self.is_far = store.remote or disk is not None
        """Whether reads of the store wait for a network. A folder with a disk tier is a mount."""
        self._copying: set[str] = set()
        self._copied = threading.Condition()

    def is_local(self, section: Section) -> bool:
        return self.disk.has(section.cached_as) if self.disk else not self.store.remote

    def _start(
        self, section: Section, offsets: Ints, sizes: Ints, meter: Meter
    ) -> Callable[[], Bytes]:
        """Begin a `fetch`, and return the call that ends it."""
        out, key = np.empty(sizes.sum(), np.uint8), f"{section.folder}/{section.name}"

        def missing() -> MissingObjectError:
            return MissingObjectError(
                f"{key} is missing, though the manifest names it. Restore it from a backup."
            )

        def finish() -> Bytes:
            try:
                meter.wait(reads)
            except NotFoundError as error:
                raise missing() from error
            if not section.attribute:
                meter.fetched.add(section.name)
            return out

        try:
            reads = self.store.read(key, offsets + section.span.offset, sizes, out, meter)
        except NotFoundError as error:
            raise missing() from error
        return finish

    def fetch(self, section: Section, offsets: Ints, sizes: Ints, meter: Meter) -> Bytes:
        """Ranges of a section from the store, back to back and not checked."""
        return self._start(section, offsets, sizes, meter)()

    def pieces(
        self, section: Section, offsets: Ints, sizes: Ints, sums: Array, meter: Meter
    ) -> Bytes:
        """Ascending ranges of a section, back to back, each checked against its own checksum."""
        if self.disk:
            out = np.empty(sizes.sum(), np.uint8)
            if self.disk.read(section.cached_as, offsets, sizes, out):
                if checksums(out, sizes) == sums.tolist():
                    return out
                self.disk.discard((section.cached_as,))
        out = self.fetch(section, offsets, sizes, meter)
        if checksums(out, sizes) != sums.tolist():
            raise damaged(f"{section.folder}/{section.name}")
        return out

    def whole(self, section: Section, meter: Meter, keep: bool = True) -> Bytes:
        """A section, checked, and left on disk too if `keep`."""
        span = section.span
        offsets, sizes, sums = np.array([[0], [span.size], [span.sum]])
        data = self.pieces(section, offsets, sizes, sums, meter)
        if keep and self.disk and not self.disk.has(section.cached_as):
            self.disk.add(section.cached_as, span.size, [data], evict=True)
        return data

    def stream(self, section: Section, meter: Meter) -> Iterator[Bytes]:
        """A section from the store in bounded memory. It is checked after the last chunk."""
        running, size = RunningChecksum(), section.span.size
        begun = (
            self._start(section, np.array([at]), np.array([min(_CHUNK, size - at)]), meter)
            for at in range(0, size, _CHUNK)
        )
        ahead = deque(islice(begun, _CHUNKS_AHEAD if self.store.remote else 1))
        while ahead:
            chunk = ahead.popleft()()
            ahead.extend(islice(begun, 1))
            running.add(chunk)
            yield chunk
        if running.value != section.span.sum:
            raise damaged(f"{section.folder}/{section.name}")

    def to_disk(self, section: Section, meter: Meter) -> None:
        """Copy a section to disk, once, if it fits beside what is in use."""
        if self.disk is None:
            return
        name = section.cached_as
        with self._copied:
            while name in self._copying:
                self._copied.wait(meter.remaining())
            self._copying.add(name)
        try:
            if not self.disk.has(name):
                self.disk.add(name, section.span.size, self.stream(section, meter), evict=False)
        finally:
            with self._copied:
                self._copying.remove(name)
                self._copied.notify_all()
