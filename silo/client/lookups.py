"""Reads that need no workers: they run on one version, in this process."""

from collections import Counter
from typing import Any, TypedDict

import numpy as np

from silo.cache import documents
from silo.catalog.snapshot import Snapshot
from silo.errors import NotFoundError
from silo.filters.evaluate import matches
from silo.filters.parse import parse
from silo.format.columns import PADDING
from silo.inputs.attributes import describe
from silo.inputs.ids import Id
from silo.inputs.vectors import query_rows
from silo.meter import Meter
from silo.quantization.query import BitQuery, Int8Query
from silo.search.options import names_in, selected
from silo.search.results import Document, Match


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
    view = snapshot.view_of(distinct, meter)
    rows = documents.look_up(snapshot.reader, view, distinct, names, meter)
    return [Document(ids[at], dict(rows[row])) for at, row in zip(known, again, strict=True)]


def count(snapshot: Snapshot, where: Any, meter: Meter) -> int:
    if (node := parse(where, snapshot.manifest)) is None:
        return snapshot.manifest.documents
    return sum(len(rows) for _, rows in matches(snapshot.reader, snapshot.view(meter), node, meter))


def explain(snapshot: Snapshot, query: Any, id_: Id, meter: Meter) -> list[Match]:
    root, reader = snapshot.manifest, snapshot.reader
    tokens, positions = query_rows(query, root.dim), snapshot.positions([id_], meter)
    if positions[0] < 0:
        raise NotFoundError(f"There is no document {id_!r}.")
    part, rows, _ = next(snapshot.view_of(positions, meter).split(positions))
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
