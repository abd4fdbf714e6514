"""Upserts, updates and deletes. Each is one commit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from silo.arrays import Array, Ints
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import NotFoundError
from silo.filters.evaluate import matches
from silo.filters.parse import parse
from silo.format import idmap
from silo.format.batch import Batch, Incoming
from silo.format.model import Manifest
from silo.format.view import Part
from silo.inputs.attributes import Row, Schema, clashes, merge_schemas
from silo.inputs.ids import Id, check_kind, kind_of
from silo.meter import Meter
from silo.quantization.codec import PLAIN
from silo.threads import spread
from silo.write.additions import Additions, fitted
from silo.write.segments import Member, ShardWriter, with_deleted, write_segments
from silo.write.upload import StartOverError, Upload, persist


def _without(
    catalog: Catalog, snapshot: Snapshot, ordinals: dict[str, Ints], meter: Meter
) -> Manifest:
    """The root with these ordinals of each segment deleted."""
    segments = [
        with_deleted(catalog, snapshot, segment, ordinals[segment.name], meter)
        if segment.name in ordinals
        else segment
        for segment in snapshot.manifest.segments
    ]
    root = replace(snapshot.manifest, segments=tuple(segments))
    gone = snapshot.manifest.documents - root.documents
    return replace(root, turnover=root.turnover + gone) if root.copies else root


def without_keys(
    catalog: Catalog, snapshot: Snapshot, keys: Array, known: dict[str, Ints], meter: Meter
) -> Manifest:
    """The root with these ids deleted. After a lost race, `known` spares all but new segments."""
    located = snapshot.locate(snapshot.manifest.segments, keys, known, meter)
    return _without(catalog, snapshot, located, meter)


def check_encoding(root: Manifest, written: Manifest) -> None:
    if root.codec != written.codec or (root.copies and not written.copies):
        raise StartOverError("another writer changed the codec")


def commit_members(
    upload: Upload, members: list[Member], additions: Additions, refusal: Exception | None = None
) -> Snapshot:
    """Commit shards written under `upload.root`'s codec, replacing documents with their ids.

    A `refusal` is raised in place of replacing any.
    """
    catalog, meter, written = upload.catalog, upload.meter, upload.root
    segments, keys = write_segments(upload, members), np.concatenate([m.keys for m in members])
    known: dict[str, Ints] = {}

    def change(snapshot: Snapshot) -> Manifest:
        current = snapshot.manifest
        check_kind(additions.id_kind, current.id_kind)
        root = upload.admit(without_keys(catalog, snapshot, keys, known, meter))
        if refusal and root.documents < current.documents:
            raise refusal
        if not current.documents and current.copies:
            root = replace(root, codec=written.codec, copies=written.copies)
        root = additions.applied(additions.retyped(snapshot, root, meter))
        check_encoding(root, written)
        return replace(root, segments=root.segments + segments)

    return catalog.commit(change, meter)


def upsert(
    catalog: Catalog, prepare: Callable[[int], Incoming], threads: int, meter: Meter
) -> Snapshot:
    """`prepare` is given the dimension. It runs once, since it may use up iterators."""
    prepared: dict[int, Incoming] = {}

    def work(snapshot: Snapshot) -> Snapshot:
        root = snapshot.manifest
        if not prepared:
            prepared[root.dim] = prepare(root.dim)
        if (incoming := prepared.get(root.dim)) is None:
            raise NotFoundError(f"The collection {catalog.name!r} was dropped during the write.")
        if not len(incoming.batch):
            return snapshot
        additions = Additions.of(incoming)
        if clashes(root.schema, additions.schema):  # The documents in the way may be replaced.
            left = without_keys(catalog, snapshot, idmap.keys_of(incoming.batch.ids), {}, meter)
            root = additions.retyped(snapshot, left, meter)
        root = additions.applied(additions.first_codec(root))
        with Upload(catalog, root, meter) as upload:
            shards = ShardWriter(upload, threads)
            shards.add(fitted(incoming.batch, root))
            return commit_members(upload, shards.finish(), additions)

    return persist(catalog, work, meter)


def update(
    catalog: Catalog, ids: list[Id], rows: list[Row], schema: Schema, threads: int, meter: Meter
) -> Snapshot:
    """Write the documents again with their attributes merged, unless they changed meanwhile."""
    keys = idmap.keys_of(ids)

    def rewrite(upload: Upload, start: Snapshot, positions: Ints) -> Snapshot:
        root, shards = start.manifest, ShardWriter(upload, threads)
        sources: dict[str, int] = {}

        def merged(share: tuple[Part, Ints, Ints]) -> Batch:
            part, own, places = share
            old = documents.batch_of(start.reader, part, own, root.codec, root.copies, meter)
            new = [row | rows[place] for row, place in zip(old.rows, places, strict=True)]
            return Batch(old.ids, old.counts, old.bits, old.records, new, old.codec)

        shares = start.view_of(positions, meter).split(positions)
        for wave in start.waves(shares, lambda share: share[0].document_bytes * len(share[1])):
            for (part, _, _), batch in zip(wave, spread(merged, wave), strict=True):
                shards.add(batch)
                sources[part.segment] = sources.get(part.segment, 0) + len(batch)
        segments = write_segments(upload, shards.finish())
        known: dict[str, Ints] = {}

        def change(snapshot: Snapshot) -> Manifest:
            before = snapshot.manifest
            after = upload.admit(without_keys(catalog, snapshot, keys, known, meter))
            pairs = zip(before.segments, after.segments, strict=True)
            if sources != {old.name: new.dead - old.dead for old, new in pairs if new != old}:
                raise StartOverError("another writer changed the same documents")
            check_encoding(after, root)
            return replace(
                after,
                schema=merge_schemas(after.schema, schema),
                turnover=before.turnover,
                segments=after.segments + segments,
            )

        return catalog.commit(change, meter)

    def work(start: Snapshot) -> Snapshot:
        merge_schemas(start.manifest.schema, schema)
        if ((positions := start.positions(ids, meter)) < 0).any():
            missing = ids[int(positions.argmin())]
            raise NotFoundError(f"There is no document {missing!r} to update. Nothing was changed.")
        with Upload(catalog, start.manifest, meter) as upload:
            return rewrite(upload, start, positions)

    return persist(catalog, work, meter)


def _matching(snapshot: Snapshot, where: Any, meter: Meter) -> dict[str, Ints]:
    node = parse(where, snapshot.manifest)
    assert node is not None
    found: dict[str, list[Ints]] = {}
    for part, rows in matches(snapshot.reader, snapshot.view(meter), node, meter):
        found.setdefault(part.segment, []).append(rows + part.first)
    return {name: np.concatenate(rows) for name, rows in found.items()}


def delete(
    catalog: Catalog, ids: list[Id] | None, where: Any, meter: Meter
) -> tuple[Snapshot, int]:
    """Delete by ids or else by a filter. Returns the new version, and how many documents went."""
    keys, count = idmap.keys_of(ids or []), 0
    known: dict[str, Ints] = {}

    def change(snapshot: Snapshot) -> Manifest | None:
        nonlocal count
        if ids == []:
            return None
        if ids is None:
            root = _without(catalog, snapshot, _matching(snapshot, where, meter), meter)
        else:
            check_kind(kind_of(ids), snapshot.manifest.id_kind)
            root = without_keys(catalog, snapshot, keys, known, meter)
        count = snapshot.manifest.documents - root.documents
        if count and not root.documents:  # Nothing is left of what the documents taught it.
            return replace(root, schema={}, codec=PLAIN, copies=True, mean=b"", turnover=0)
        return root if count else None

    return catalog.commit(change, meter), count
