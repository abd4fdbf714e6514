"""The blocks of a Ray Dataset, as sources of an import."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import xxhash

from silo.bulk.buckets import Buckets
from silo.errors import InvalidInputError
from silo.files.batch import BATCH_BYTES, BATCH_ROWS, Embeddings
from silo.files.columns import Columns
from silo.files.parquet import roles
from silo.inputs.ids import check_ids

_NAME = "The Dataset"


def _table(block: Any) -> Any:
    from ray.data.block import BlockAccessor

    return BlockAccessor.for_block(block).to_arrow()


def _measure(block: Any) -> tuple[int, int, str]:
    """A block's rows, its bytes and a hash of them."""
    table, sink = _table(block), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    data = sink.getvalue()
    return len(table), len(data), xxhash.xxh3_128_hexdigest(memoryview(data))


def _vectors(rows: Any, name: str) -> Any:
    """Ray has tensor types of its own, which only it can turn into arrays."""
    from ray.data.block import BlockAccessor

    if isinstance(rows[name].type, pa.BaseExtensionType):
        return BlockAccessor.for_block(rows).to_numpy(name)
    return rows[name]


@dataclass(frozen=True)
class Block:
    reference: Any
    first: int
    """The number of its first row in the Dataset."""
    size: int
    digest: str
    columns: Columns

    @property
    def identity(self) -> tuple[str, ...]:
        return self.digest, repr(self.columns)

    def read(self, buckets: Buckets, dim: int, skip: int, first_id: int) -> Iterator[Embeddings]:
        import ray

        table = _table(ray.get(self.reference))
        id_, vector, others = roles(table.schema, _NAME, self.columns)
        if id_ is None:
            raise InvalidInputError(f"{_NAME} needs an id column, since its rows have no order.")
        step = max(1, min(BATCH_ROWS, BATCH_BYTES * len(table) // self.size))
        for at in range(skip, len(table), step):
            rows = table.slice(at, step)
            batch = Embeddings(
                self.columns.ids(rows[id_].to_pylist()),
                _vectors(rows, vector),
                rows.select(others) if others else None,
                _NAME,
                range(self.first + at, self.first + at + len(rows)),
                dim=dim,
            )
            yield replace(batch, ids=batch.checked(lambda some: check_ids(some.ids)))

    def check(self, buckets: Buckets) -> None:
        """Ray's objects do not change."""


def blocks(dataset: Any, columns: Columns) -> list[Block]:
    """Compute the Dataset, once. Ray keeps its blocks, and spills to disk what does not fit."""
    import ray

    bundles = dataset.materialize().iter_internal_ref_bundles()
    references = [reference for bundle in bundles for reference in bundle.block_refs]
    measure: Any = ray.remote(_measure)
    found, first = [], 0
    measured = ray.get([measure.remote(reference) for reference in references])
    for reference, (rows, size, digest) in zip(references, measured, strict=True):
        if rows:
            found.append(Block(reference, first, size, digest, columns))
        first += rows
    # Blocks come in the order in which they finish, and a rerun must find the same shards.
    return sorted(found, key=lambda block: block.digest)
