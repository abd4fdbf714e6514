"""What an import's first pass has encoded, kept to spare the second its work.

The start is kept in RAM, and the rest in a nameless file. It is only a cache: what does not fit,
or cannot be written or read back, is read from its source again.
"""

import math
import mmap
import os
import shutil
import tempfile
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from silo.arrays import Array
from silo.format import columns
from silo.format.batch import Batch

_IN_RAM, _ON_DISK = 256 << 20, 32 << 30


class _Filed(NamedTuple):
    offset: int
    shapes: list[tuple[int, ...]]


def _returnable(shape: tuple[int, ...]) -> Array:
    """Bytes that go back to the system once freed. A heap would keep a shard's worth of them."""
    return np.ndarray(shape, np.uint8, mmap.mmap(-1, math.prod(shape), mmap.MAP_PRIVATE))


class Spool:
    """Safe to share between threads. It takes up to a quarter of the temporary folder's room."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._edges: dict[object, list[int]] = {}
        self._kept: dict[tuple[object, int], Batch | _Filed] = {}
        self._held = self._size = self._room = 0
        self._lock = threading.Lock()

    def _reserve(self, size: int) -> int | None:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="silo-")  # noqa: SIM115
                self._room = min(_ON_DISK, shutil.disk_usage(tempfile.gettempdir()).free // 4)
            if self._size + size > self._room:
                return None
            self._size += size
            return self._size - size

    def _write(self, batch: Batch) -> _Filed | None:
        plain = columns.to_bytes([batch.ids, batch.counts.tolist(), batch.rows], "packed")
        arrays: list[Array] = [np.frombuffer(plain, np.uint8), batch.bits]
        arrays += [] if batch.records is None else [batch.records]
        size = sum(array.size for array in arrays)
        with suppress(OSError):
            if (offset := self._reserve(size)) is not None and self._file:
                done = os.pwritev(self._file.fileno(), [array.data for array in arrays], offset)
                return _Filed(offset, [array.shape for array in arrays]) if done == size else None
        return None

    def _read(self, filed: _Filed) -> Batch | None:
        assert self._file is not None
        arrays = list(map(_returnable, filed.shapes))
        with suppress(OSError):
            done = os.preadv(self._file.fileno(), [array.data for array in arrays], filed.offset)
            if done == sum(array.size for array in arrays):
                ids, counts, rows = columns.from_bytes(arrays[0].data, "packed")
                return Batch(ids, np.array(counts), arrays[1], (*arrays, None)[2], rows)
        return None

    def add(self, source: object, first: int, batch: Batch) -> None:
        """Keep the documents from a source's `first`, if all before them are kept."""
        if first != (edges := self._edges.setdefault(source, [0]))[-1]:
            return
        with self._lock:
            self._held += batch.nbytes
        if kept := batch if self._held <= _IN_RAM else self._write(batch):
            self._kept[source, first] = kept
            edges.append(first + len(batch))

    def batches(self, source: object, skip: int, end: int) -> Iterator[Batch]:
        """Documents from `skip`, as far as `end` or as they are kept. RAM lets go of them."""
        edges = self._edges.get(source, [0])
        for at in range(
            bisect_right(edges, skip) - 1, min(bisect_left(edges, end), len(edges) - 1)
        ):
            first, kept = edges[at], self._kept.get((source, edges[at]))
            if (batch := self._read(kept) if isinstance(kept, _Filed) else kept) is None:
                return
            if batch is kept and skip <= first and edges[at + 1] <= end:
                self._kept.pop((source, first), None)
            yield batch.slice(max(skip - first, 0), min(end - first, len(batch)))

    def close(self) -> None:
        self._kept.clear()
        if self._file:
            self._file.close()
