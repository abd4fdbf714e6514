"""What an import's first pass has encoded, kept to spare the second its work.

The start is kept in RAM, and the rest in a temporary file. What does not fit, or cannot be
written, is read from its source again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from silo.arrays import Bytes
from silo.format import columns
from silo.format.batch import Batch
from silo.format.scratch import Filed, Scratch


class _Away(NamedTuple):
    plain: Filed
    bits: Filed
    records: Bytes | Filed | None

    def batch(self) -> Batch:
        """Its int8 records stay in the file."""
        ids, rows, counts, weights, sums = columns.from_bytes(self.plain.read()[0].data, "packed")
        return Batch(
            ids,
            np.array(counts),
            self.bits.read(mapped=True),
            self.records,
            rows,
            filed_sums=np.array(sums, np.uint32) if sums else None,
            weighed=np.array(weights),
        )


class Spool:
    """Threads may share it, if each adds to sources of its own."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._edges: dict[object, list[int]] = {}
        self._kept: dict[tuple[object, int], Batch | _Away] = {}

    def _write(self, batch: Batch) -> _Away | None:
        if isinstance((batch := batch.filed(self._scratch)).records, np.ndarray):
            return None
        sums = [] if batch.filed_sums is None else batch.filed_sums.tolist()
        values = [batch.ids, batch.rows, batch.counts.tolist(), batch.weights.tolist(), sums]
        packed = columns.to_bytes(values, "packed")
        plain, bits = map(self._scratch.write, [np.frombuffer(packed, np.uint8)[None], batch.bits])
        return _Away(plain, bits, batch.records) if plain and bits else None

    def add(self, source: object, first: int, batch: Batch) -> None:
        """Keep the documents from a source's `first`, if all before them are kept."""
        if first != (edges := self._edges.setdefault(source, [0]))[-1]:
            return
        if kept := batch if self._scratch.spares(batch.nbytes) else self._write(batch):
            self._kept[source, first] = kept
            edges.append(first + len(batch))

    def batches(self, source: object, skip: int, end: int) -> Iterator[Batch]:
        """Documents from `skip`, as far as `end` or as they are kept. RAM lets go of them."""
        edges = self._edges.get(source, [0])
        for at in range(
            bisect_right(edges, skip) - 1, min(bisect_left(edges, end), len(edges) - 1)
        ):
            first, kept = edges[at], self._kept.get((source, edges[at]))
            if (batch := kept.batch() if isinstance(kept, _Away) else kept) is None:
                return
            if batch is kept and skip <= first and edges[at + 1] <= end:
                self._kept.pop((source, first), None)
            yield batch.slice(max(skip - first, 0), min(end - first, len(batch)))

    def close(self) -> None:
        self._kept.clear()
        self._scratch.close()
