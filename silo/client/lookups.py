"""Reads that need no workers: they run on one version, in this process."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from silo.arrays import Ints, bounds
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import MissingObjectError, NotFoundError, UnavailableError
from silo.filters.evaluate import matching_rows
from silo.filters.parse import parse
from silo.filters.tree import may_match
from silo.format.columns import PADDING
from silo.format.view import Part
from silo.inputs.attributes import describe
from silo.inputs.ids import Id
from silo.inputs.vectors import query_rows
from silo.meter import Meter
from silo.quantization.codec import restore
from silo.quantization.query import BitQuery, Int8Query
from silo.search.coordinator import names_in, selected
from silo.search.results import Document, Match
from silo.threads import spread

_BATCH_BYTES, _BATCH_ROWS = 16 << 20, 65_536


class Info(TypedDict):
    name: str
    dim: int
    model: str | None
    documents: int
    vectors: int
    """Stored, so those of deleted documents count until they are compacted away."""
    deleted: int
    shards: int
    shard_vectors: int
    rescore: bool
    codec: str
    codec_settled: bool
    id_type: str | None
    attributes: dict[str, str]
    bytes: dict[str, int]
    version: int
    format: int


def get(snapshot: Snapshot, ids: list[Id], select: Any, meter: Meter) -> list[Document]:
    names, positions = names_in(selected(select, snapshot.manifest)), snapshot.positions(ids, meter)
    known = np.flatnonzero(positions >= 0)
    distinct, again = np.unique(positions[known], return_inverse=True)
    rows = documents.look_up(snapshot.reader, snapshot.view(meter), distinct, names, meter)
    return [Document(ids[at], dict(rows[row])) for at, row in zip(known, again, strict=True)]


def count(snapshot: Snapshot, where: Any, meter: Meter) -> int:
    if (node := parse(where, snapshot.manifest)) is None:
        return snapshot.manifest.documents
    parts = [part for part in snapshot.view(meter).parts if may_match(node, part.shard)]
    return sum(spread(lambda part: len(matching_rows(snapshot.reader, part, node, meter)), parts))


def scan(snapshot: Snapshot, where: Any, select: Any, vectors: bool, meter: Meter) -> Iterator[Any]:
    import pyarrow as pa

    from silo.format.arrow import record_batch

    root, reader = snapshot.manifest, snapshot.reader
    node, schema, view = parse(where, root), selected(select, root), snapshot.view(meter)

    def tokens(part: Part, rows: Ints) -> Any:
        stored: Any = documents.tokens_of(reader, part, rows, root.rescore, meter)
        stored = restore(stored, root.dim) if root.rescore else stored
        each = pa.FixedSizeListArray.from_arrays(stored.reshape(-1), stored.shape[1])
        edges = bounds(reader.head(part, meter).counts[rows]).astype(np.int32)
        return pa.ListArray.from_arrays(edges, each)

    def batches() -> Iterator[Any]:
        for part in view.parts:
            shard, matches = part.shard, matching_rows(reader, part, node, meter)
            size = shard.whole.size - shard.bits.size + vectors * shard.tokens * root.dim * 4
            step = min(_BATCH_ROWS, max(1, _BATCH_BYTES * shard.documents // size))
            for at in range(0, len(matches), step):
                rows = matches[at : at + step]
                yield record_batch(
                    documents.ids_of(reader, part, rows, meter),
                    documents.attributes_of(reader, part, rows, names_in(schema), meter),
                    schema,
                    {"vectors": tokens(part, rows)} if vectors else {},
                )

    return batches()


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


def explain(snapshot: Snapshot, query: Any, id_: Id, meter: Meter) -> list[Match]:
    root, reader = snapshot.manifest, snapshot.reader
    tokens, positions = query_rows(query, root.dim), snapshot.positions([id_], meter)
    if positions[0] < 0:
        raise NotFoundError(f"There is no document {id_!r}.")
    part, rows, _ = next(snapshot.view(meter).split(positions))
    scorer = (Int8Query if root.rescore else BitQuery)(tokens, root.codec)
    cosines = scorer.similarities(documents.tokens_of(reader, part, rows, root.rescore, meter))
    padding = documents.attributes_of(reader, part, rows, [PADDING], meter)[0].get(PADDING, [])
    given = np.delete(np.arange(cosines.shape[1] + len(padding)), padding)
    return list(map(Match, given[cosines.argmax(axis=1)].tolist(), cosines.max(axis=1).tolist()))


def info(snapshot: Snapshot, name: str, meter: Meter) -> Info:
    root = snapshot.manifest
    sizes = Counter(bits=0, index=0, int8=0, attributes=0, ids=0)
    for shard in (s for segment in root.segments for s in snapshot.shards(segment, meter)):
        sizes["bits"] += shard.bits.size
        sizes["index"] += shard.index.size if shard.index else 0
        sizes["int8"] += shard.whole_copy.size if shard.whole_copy and root.copies else 0
        sizes["attributes"] += shard.head.offset - shard.bits.offset - shard.bits.size
    total = sum(span.size for span in snapshot.objects(root.segments, meter).values())
    sizes["ids"] = total - sizes.total()
    return Info(
        name=name,
        dim=root.dim,
        model=root.model,
        documents=root.documents,
        vectors=sum(segment.tokens for segment in root.segments),
        deleted=sum(segment.dead for segment in root.segments),
        shards=len(snapshot.view(meter).parts),
        shard_vectors=root.shard_vectors,
        rescore=root.rescore,
        codec=root.codec.name,
        codec_settled=not root.copies,
        id_type=root.id_kind,
        attributes={name: describe(kind) for name, kind in root.schema.items()},
        bytes={**sizes, "total": total},
        version=root.version,
        format=root.format,
    )
