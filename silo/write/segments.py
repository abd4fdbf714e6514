"""Cut documents into shards, group shards into segments, and mark deletions in them."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from pyroaring import BitMap

from silo.arrays import Array, Ints, bounds
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot, bitmap
from silo.format import idmap
from silo.format.batch import Batch
from silo.format.model import Manifest, Segment, Shard, Span
from silo.format.shard import write_shard
from silo.meter import Meter
from silo.quantization.codec import record_size
from silo.threads import spread
from silo.write.upload import Upload

SEGMENT_DOCUMENTS, SEGMENT_SHARDS = 1 << 22, 1024
_COPY_BYTES, _SHARD_WEIGHT = 1 << 30, 1 << 28
"""These keep every column of a shard within one Parquet page."""
_QUEUE_BYTES = 256 << 20
_INLINE_SHARDS = 4
_INLINE_DELETED_BYTES = 1024


def default_shard_vectors(dim: int) -> int:
    return min(1 << 22, (1 << 29) // dim)


def capacity(root: Manifest) -> int:
    """The most tokens in a shard, unless one document has more."""
    return min(root.shard_vectors, _COPY_BYTES // record_size(root.dim))


class Member(NamedTuple):
    """A shard on its way into a segment."""

    shard: Shard
    keys: Array
    """The id-map keys of its live rows."""
    rows: Ints


class ShardWriter:
    """Takes batches of one codec, and writes shards as they fill, in bounded memory."""

    def __init__(self, upload: Upload, threads: int) -> None:
        self._upload, self._threads = upload, threads
        self._capacity = capacity(upload.root)
        self._open: list[Batch] = []
        self._tokens = self._weight = self._queued = 0
        self._queue: list[tuple[str, list[Batch], bool]] = []
        self._members: list[Member] = []

    def add(self, batch: Batch) -> None:
        weights, first = bounds(batch.weights), 0
        while first < len(batch):
            end = min(
                int(edges.searchsorted(edges[first] + room, "right")) - 1
                for edges, room in (
                    (batch.edges, self._capacity - self._tokens),
                    (weights, _SHARD_WEIGHT - self._weight),
                )
            )
            end = max(end, first if self._open else first + 1)
            if end > first:
                self._open.append(batch.slice(first, end))
                self._tokens += int(batch.edges[end] - batch.edges[first])
                self._weight += int(weights[end] - weights[first])
            if (first := end) < len(batch):
                self._close(full=True)

    def _close(self, full: bool) -> None:
        self._queue.append((self._upload.name(), self._open, full))
        self._queued += self._weight + self._tokens * record_size(self._upload.root.dim)
        self._open, self._tokens, self._weight = [], 0, 0
        if self._queued > _QUEUE_BYTES:
            self._flush()

    def _flush(self) -> None:
        def write(job: tuple[str, list[Batch], bool]) -> Member:
            name, batches, full = job
            keys, upload = idmap.keys_of([i for one in batches for i in one.ids]), self._upload
            shard = write_shard(name, batches, upload.root.dim, full, upload.put, self._threads)
            return Member(shard, keys, np.arange(len(keys)))

        self._members += spread(write, self._queue, 8)
        self._queue, self._queued = [], 0

    def finish(self) -> list[Member]:
        if self._open:
            self._close(2 * self._tokens > self._capacity or 2 * self._weight > _SHARD_WEIGHT)
        self._flush()
        return self._members


def _write_segment(upload: Upload, members: list[Member]) -> Segment:
    name, shards = upload.name(), tuple(member.shard for member in members)
    firsts = bounds(np.array([shard.documents for shard in shards]))
    ordinals = np.concatenate([m.rows + first for m, first in zip(members, firsts, strict=False)])
    table = idmap.build(np.concatenate([member.keys for member in members]), ordinals)
    upload.put(f"{name}.ids", table.reshape(-1))
    documents, tokens = int(firsts[-1]), sum(shard.tokens for shard in shards)
    id_map = Span.of(table.reshape(-1))
    segment = Segment(name, documents, tokens, len(shards), id_map, len(table), shards)
    if len(shards) > _INLINE_SHARDS:
        listing = msgspec.json.encode(shards)
        upload.put(f"{name}.shards", listing)
        segment = replace(segment, shards=(), listing=Span.of(listing))
    if dead := BitMap(range(documents)) - bitmap(ordinals):
        segment = replace(segment, dead=len(dead), deleted=_serialized(dead))
    return segment


def write_segments(upload: Upload, members: list[Member]) -> tuple[Segment, ...]:
    """A shard that is not full stands alone, so that merging it rewrites nothing else."""
    groups: list[list[Member]] = []
    documents = 0
    for member in (member for member in members if member.shard.full):
        documents += member.shard.documents
        if not groups or documents > SEGMENT_DOCUMENTS or len(groups[-1]) == SEGMENT_SHARDS:
            groups.append([])
            documents = member.shard.documents
        groups[-1].append(member)
    groups += [[member] for member in members if not member.shard.full]
    return tuple(spread(lambda group: _write_segment(upload, group), groups, 4))


def _serialized(ordinals: BitMap) -> bytes:
    ordinals.run_optimize()
    return ordinals.serialize()


def with_deleted(
    catalog: Catalog, snapshot: Snapshot, segment: Segment, ordinals: Ints, meter: Meter
) -> Segment:
    """A segment with more of its documents deleted. Negative ordinals are passed over."""
    if not len(ordinals := ordinals[ordinals >= 0]):
        return segment
    before = snapshot.deleted(segment, meter)
    if not (new := bitmap(ordinals) - before):
        return segment
    recent = _serialized(new | BitMap.deserialize(segment.deleted) if segment.deleted else new)
    segment = replace(segment, dead=len(before) + len(new), deleted=recent)
    if len(recent) <= _INLINE_DELETED_BYTES or not segment.live:
        return segment
    stored = catalog.put_beside(snapshot.manifest, "deleted", _serialized(before | new), meter)
    return replace(segment, deleted=b"", deleted_earlier=stored)
