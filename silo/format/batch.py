"""Encoded documents in memory: what a shard is written from, and read back into."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from silo import limits
from silo.arrays import Array, Bytes, Floats, Ints, Mask, bounds
from silo.errors import InvalidInputError
from silo.format.columns import PADDING
from silo.format.parquet import checksums
from silo.format.scratch import Filed, Scratch, loaded
from silo.inputs.attributes import Row, Schema, check_attributes, weight
from silo.inputs.ids import Id, check_ids
from silo.inputs.vectors import document_rows
from silo.kernels.int8 import NOT_FINITE, REAL
from silo.quantization.codec import PLAIN, Codec
from silo.quantization.encode import encode


def token_sums(rows: Bytes, counts: Ints) -> Array:
    """The checksum of each document's token rows."""
    return np.array(checksums(rows.reshape(-1), counts * rows.shape[1]), np.uint32)


@dataclass(frozen=True)
class Batch:
    ids: list[Id]
    counts: Ints
    """Each document's tokens, which are its rows in `bits` and `records`."""
    bits: Bytes
    records: Bytes | Filed | None
    rows: list[Row]
    codec: Codec = PLAIN
    filed_sums: Array | None = None
    """The checksums of records that are in a file, taken before they went there."""
    weighed: Ints | None = None
    """`weights`, where they are known already."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def edges(self) -> Ints:
        return bounds(self.counts)

    @cached_property
    def weights(self) -> Ints:
        """Roughly the size of each document's id and attributes."""
        if self.weighed is not None:
            return self.weighed
        pairs = zip(self.ids, self.rows, strict=True)
        sizes = np.array(
            [weight(id_) + (weight(row) if row else 0) for id_, row in pairs], np.int64
        )
        if len(sizes) and sizes.max() > limits.ATTRIBUTE_SIZE:
            raise InvalidInputError(
                f"The attributes of document {self.ids[int(sizes.argmax())]!r} pass the limit of "
                f"{limits.ATTRIBUTE_SIZE >> 20} MiB."
            )
        return sizes

    @property
    def nbytes(self) -> int:
        """Roughly, as Python holds it."""
        copy = self.records.size if isinstance(self.records, np.ndarray) else 0
        return self.bits.size + copy + 3 * int(self.weights.sum()) + 256 * len(self)

    def slice(self, first: int, end: int) -> "Batch":
        if end - first == len(self):
            return self
        own, tokens = slice(first, end), slice(self.edges[first], self.edges[end])
        records = None if self.records is None else self.records[tokens]
        known = (None if each is None else each[own] for each in (self.filed_sums, self.weighed))
        ids, counts, rows = self.ids[own], self.counts[own], self.rows[own]
        return Batch(ids, counts, self.bits[tokens], records, rows, self.codec, *known)

    def record_sums(self) -> Array:
        assert self.records is not None
        known = self.filed_sums
        return token_sums(loaded(self.records), self.counts) if known is None else known

    def filed(self, scratch: Scratch) -> "Batch":
        """With its int8 records out of RAM, if the file takes them."""
        if isinstance(self.records, np.ndarray) and (records := scratch.write(self.records)):
            return replace(self, records=records, filed_sums=self.record_sums())
        return self

    def recoded(self, codec: Codec, dim: int) -> "Batch":
        if codec == self.codec:
            return self
        if self.records is None:
            raise InvalidInputError(
                "Packed sign bits need plain signs, and this collection's codec is centred. "
                "Give float vectors."
            )
        return replace(self, bits=codec.signs(loaded(self.records), dim), codec=codec)

    @staticmethod
    def join(batches: list["Batch"]) -> "Batch":
        """Batches of one codec, end to end and without records. It frees each as it goes."""
        if len(batches) == 1:
            return replace(batches.pop(), records=None, filed_sums=None)
        ids = [id_ for batch in batches for id_ in batch.ids]
        rows = [row for batch in batches for row in batch.rows]
        counts, codec = np.concatenate([batch.counts for batch in batches]), batches[0].codec
        bits = np.empty((end := counts.sum(), batches[0].bits.shape[1]), np.uint8)
        while batches:
            own = batches.pop().bits
            bits[end - len(own) : end], end = own, end - len(own)
        return Batch(ids, counts, bits, None, rows, codec)


@dataclass(frozen=True)
class Incoming:
    """New documents, with what they add to the manifest."""

    batch: Batch
    schema: Schema
    total: Floats | None
    """The sum of their unit vectors. None for packed sign bits."""


def _refuse(bad: Mask, ids: list[Id], cause: str) -> None:
    if bad.any():
        raise InvalidInputError(f"Document {ids[int(bad.argmax())]!r} {cause}.")


def prepare(ids: Any, vectors: Any, attributes: Any, dim: int, threads: int) -> Incoming:
    """Check and encode the arguments of an upsert, with plain signs."""
    ids = check_ids(ids, unique=True)
    blocks, counts = document_rows(vectors, ids, dim)
    _refuse(counts == 0, ids, "is empty: it has no vectors")
    _refuse(counts > limits.DOCUMENT_TOKENS, ids, f"has over {limits.DOCUMENT_TOKENS:,} tokens")
    rows, schema = check_attributes(attributes, ids)
    packed = {block.dtype == np.uint8 for block in blocks}
    if len(packed) > 1:
        raise InvalidInputError("vectors mixes packed uint8 sign bits with other vectors.")
    if True in packed:
        bits = np.ascontiguousarray(np.concatenate(blocks))
        bits[:, -1] &= 0xFF << (-dim % 8) & 0xFF
        return Incoming(Batch(ids, counts, bits, None, rows), schema, None)

    bits, records, kinds, total = encode(blocks, dim, threads)
    if not (real := kinds == REAL).all():
        edges = bounds(counts)
        _refuse(np.maximum.reduceat(kinds, edges[:-1]) == NOT_FINITE, ids, "holds NaN or infinity")
        counts = np.add.reduceat(real, edges[:-1], dtype=np.int64)
        _refuse(counts == 0, ids, "is empty: all its vectors are zero, which means padding")
        ends = np.flatnonzero(real)[np.cumsum(counts) - 1] + 1
        for at in np.flatnonzero(ends - edges[:-1] > counts):
            rows[at] = rows[at] | {PADDING: np.flatnonzero(~real[edges[at] : ends[at]]).tolist()}
        bits, records = bits[real], records[real]
    return Incoming(Batch(ids, counts, bits, records, rows), schema, total)
