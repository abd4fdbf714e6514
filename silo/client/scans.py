"""Every document of one version, as Arrow record batches."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from silo.arrays import Array, Bytes, Ints, bounds
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import MissingObjectError, UnavailableError
from silo.filters.evaluate import matching_rows
from silo.filters.parse import parse
from silo.filters.tree import may_match
from silo.format.view import Part
from silo.meter import Meter
from silo.quantization.codec import record_size, restore, width
from silo.search.options import names_in, selected
from silo.threads import spread

_BATCH_BYTES, _BATCH_ROWS = 16 << 20, 65_536
_ROW_BYTES = 512
"""Roughly what Python takes for a row, however well it was compressed."""


def scan(snapshot: Snapshot, where: Any, select: Any, vectors: bool, meter: Meter) -> Iterator[Any]:
    import pyarrow as pa

    from silo.format.arrow import record_batch

    root, reader = snapshot.manifest, snapshot.reader
    node, schema, view = parse(where, root), selected(select, root), snapshot.view(meter)

    def as_lists(stored: Bytes, counts: Array) -> Any:
        rows: Array = restore(stored, root.dim) if root.rescore else stored
        each = pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])
        return pa.ListArray.from_arrays(bounds(counts).astype(np.int32), each)

    def tokens(part: Part, rows: Ints) -> Any:
        stored = documents.tokens_of(reader, part, rows, root.rescore, meter)
        return as_lists(stored, reader.head(part, meter).counts[rows])

    def size(part: Part) -> int:
        return (
            part.shard.whole.size
            - part.shard.bits.size
            + vectors * part.shard.tokens * root.dim * 4
        )

    def batches_of(part: Part) -> Iterator[Any]:
        found = matching_rows(reader, part, node, meter)
        step = min(_BATCH_ROWS, max(1, _BATCH_BYTES * part.shard.documents // size(part)))
        for rows in (found[at : at + step] for at in range(0, len(found), step)):
            yield record_batch(
                documents.ids_of(reader, part, rows, meter),
                documents.attributes_of(reader, part, rows, names_in(schema), meter),
                schema,
                {"vectors": tokens(part, rows)} if vectors else {},
            )

    def every() -> Iterator[Any]:
        parts = (part for part in view.parts if node is None or may_match(node, part.shard))
        for wave in snapshot.waves(parts, lambda part: size(part) + _ROW_BYTES * part.live):
            if len(wave) == 1:  # It may be too large to hold.
                yield from batches_of(wave[0])
            else:
                yield from chain.from_iterable(spread(lambda part: list(batches_of(part)), wave))

    def at_least_one() -> Iterator[Any]:
        """Without a batch, Arrow has no schema to make a table with."""
        batch = None
        for batch in every():
            yield batch
        if batch is None:
            stored = np.empty((0, (record_size if root.rescore else width)(root.dim)), np.uint8)
            own = {"vectors": as_lists(stored, np.empty(0, np.int64))} if vectors else {}
            yield record_batch([], [], schema, own)

    return at_least_one()


def watched(batches: Iterator[Any], catalog: Catalog) -> Iterator[Any]:
    """A scan that tells damage from being overtaken. It cannot move to a newer version midway."""
    try:
        yield from batches
    except MissingObjectError as error:
        meter = Meter()
        needed = catalog.reading(lambda at: at.objects(at.manifest.segments, meter), meter)
        if any(name in str(error) for name in needed):
            raise
        raise UnavailableError(
            f"A vacuum deleted the version of {catalog.name!r} that this scan was reading. "
            "Scan again, and finish within the vacuum's grace period."
        ) from None
