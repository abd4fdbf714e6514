"""The first pass: check every row, and learn what the shards and the codec depend on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np
from msgspec import Struct

from silo.arrays import Array, Ints
from silo.bulk.journal import Journal
from silo.bulk.sources import Source, unchanged
from silo.bulk.tasks import Tools
from silo.errors import InvalidInputError
from silo.files.batch import Embeddings
from silo.format import idmap
from silo.format.batch import Incoming, prepare
from silo.format.model import Manifest
from silo.inputs.attributes import Schema, merge_schemas
from silo.inputs.ids import IdKind
from silo.meter import Meter
from silo.write.additions import Additions

NOTHING = Additions(None, {}, 0, 0, None)
MEMORY = 256 << 20
"""Roughly what reading and encoding one batch takes."""
_GROUP_BYTES, _GROUP_SOURCES = 64 << 20, 64


class Survey(Struct, frozen=True):
    """What one source holds."""

    id_kind: IdKind | None
    schema: Schema
    total: list[float] | None
    counts: bytes
    """Each document's tokens, as int32."""
    keys: bytes
    """Their id-map keys. None are kept for rows without ids, whose numbers are not yet known."""

    @property
    def tokens(self) -> Array:
        return np.frombuffer(self.counts, "<i4")

    @property
    def numbered(self) -> bool:
        return bool(self.counts) and not self.keys

    @property
    def additions(self) -> Additions:
        total = None if self.total is None else np.array(self.total)
        tokens = int(self.tokens.sum(dtype=np.int64))
        return Additions(self.id_kind, self.schema, len(self.tokens), tokens, total)


def encoded(rows: Embeddings, dim: int, threads: int) -> Incoming:
    incoming = prepare(rows.ids, rows.vectors, rows.attributes, dim, threads)
    # Weighing is also where attributes are held to their limit.
    return replace(incoming, batch=replace(incoming.batch, weighed=incoming.batch.weights))


def joined(before: Additions, more: Additions) -> Additions:
    """Both together. Raises if they cannot share a collection."""
    if not more.documents:
        return before
    if before.id_kind not in (None, more.id_kind):
        raise InvalidInputError(
            f"Its id is of type {more.id_kind}, but those before it are of type {before.id_kind}. "
            "A collection has one kind."
        )
    if before.documents and (before.total is None) != (more.total is None):
        raise InvalidInputError("The import mixes packed uint8 sign bits with other vectors.")
    return Additions(
        more.id_kind,
        merge_schemas(before.schema, more.schema),
        before.documents + more.documents,
        before.tokens + more.tokens,
        more.total if before.total is None or more.total is None else before.total + more.total,
    )


def survey_of(source: Source, dim: int, before: Additions, tools: Tools) -> Survey:
    counts, keys, found = [], [], before

    def take(rows: Embeddings) -> tuple[Incoming, Additions]:
        incoming = encoded(rows, dim, max(1, tools.threads - 1))  # The other one reads.
        return incoming, joined(found, Additions.of(incoming))

    with unchanged([source], tools.buckets):
        for rows in tools.ahead(source.read(tools.buckets, dim, 0, 0)):
            incoming, found = rows.checked(take)
            if tools.spool:
                first = found.documents - before.documents - len(rows)
                tools.spool.add(source.identity, first, incoming.batch)
            counts.append(incoming.batch.counts.astype("<i4").tobytes())
            if not rows.numbered:
                keys.append(idmap.keys_of(incoming.batch.ids).tobytes())
    total = None if found.total is None else found.total.tolist()
    return Survey(found.id_kind, found.schema, total, b"".join(counts), b"".join(keys))


def groups(sources: Sequence[Source]) -> Iterator[Sequence[Source]]:
    """Runs of sources that are worth a task and a record. They depend on the sources alone."""
    first = size = 0
    for end, source in enumerate(sources, 1):
        size += source.size
        if size >= _GROUP_BYTES or end - first == _GROUP_SOURCES or end == len(sources):
            yield sources[first:end]
            first, size = end, 0


def survey_group(
    sources: Sequence[Source], root: Manifest, token: str, key: int, tools: Tools
) -> list[Survey]:
    journal = Journal(tools.catalog, root, token, Meter())
    journal.lease()
    surveys = [survey_of(source, root.dim, NOTHING, tools) for source in sources]
    journal.record(key, surveys)
    return surveys


class Contents:
    """All the sources end to end, in which a document has a position."""

    def __init__(
        self, sources: Sequence[Source], surveys: list[Survey], first_id: int, dim: int
    ) -> None:
        self.sources, self.first_id, self._dim = sources, first_id, dim
        self._each = [survey.additions for survey in surveys]
        self.edges: Ints = np.cumsum([0, *(each.documents for each in self._each)])
        self.tokens = np.concatenate([survey.tokens for survey in surveys])
        self.shapes = [(len(survey.tokens), survey.numbered) for survey in surveys]
        self.numbered = any(survey.numbered for survey in surveys)
        self.keys = np.concatenate(list(map(self._keys, surveys, self.edges.tolist())))

    def _keys(self, survey: Survey, first: int) -> Array:
        if not survey.numbered:
            return np.frombuffer(survey.keys, idmap.keys_of([]).dtype)
        first += self.first_id
        return idmap.keys_of(list(range(first, first + len(survey.tokens))))

    def locate(self, position: int) -> tuple[int, int]:
        """A document's source, and its place in that."""
        at = int(self.edges.searchsorted(position, "right")) - 1
        return at, position - int(self.edges[at])

    def additions(self, tools: Tools, root: Manifest | None = None) -> Additions:
        """Their sum. One at odds with `root` or with earlier ones is read again, for the row."""
        found = (
            NOTHING if root is None else replace(NOTHING, id_kind=root.id_kind, schema=root.schema)
        )
        for source, each in zip(self.sources, self._each, strict=True):
            try:
                found = joined(found, each)
            except InvalidInputError:
                survey_of(source, self._dim, found, tools)
                raise
        return found

    def _rows_from(self, position: int, tools: Tools) -> Embeddings:
        at, skip = self.locate(position)
        read = partial(self.sources[at].read, tools.buckets, self._dim)
        with unchanged([self.sources[at]], tools.buckets):
            return next(read(skip, self.first_id + position))

    def _refuse(self, key: bytes, tools: Tools) -> NoReturn:
        earlier, later = (
            self._rows_from(int(at), tools) for at in np.flatnonzero(self.keys == key)[:2]
        )
        raise later.error(
            0,
            f"The id {later.ids[0]!r} is also in {earlier.file}, {earlier.place(0)}. "
            "Remove one of them.",
        )

    def check_unique(self, tools: Tools) -> None:
        # Integers sort many times faster than whole keys, and few others share their start.
        starts = self.keys.view([("start", "u8"), ("rest", "u4")])["start"]
        ordered = np.sort(starts)
        if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
            keys, counts = np.unique(self.keys[np.isin(starts, shared)], return_counts=True)
            if counts.max() > 1:
                self._refuse(keys[counts.argmax()], tools)
