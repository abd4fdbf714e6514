"""Rewrite segments: to merge small shards, shed deleted documents, or change the codec."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from silo.arrays import Array, Ints
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.filters.evaluate import matching_rows
from silo.format import idmap
from silo.format.batch import Batch
from silo.format.model import Manifest, Segment
from silo.format.view import Part
from silo.inputs.attributes import Schema, covers
from silo.meter import Meter
from silo.quantization.codec import settles
from silo.threads import spread
from silo.write.additions import fitted
from silo.write.mean import mean_of
from silo.write.segments import (
    SEGMENT_DOCUMENTS,
    SEGMENT_SHARDS,
    Member,
    ShardWriter,
    with_deleted,
    write_segments,
)
from silo.write.upload import StartOverError, Upload

_FEWEST_MERGED = 5
_TINY_TOKENS = 1024
_DEAD_SEGMENT, _DEAD_SHARD = 1 / 3, 1 / 5


class Job(NamedTuple):
    segments: Sequence[Segment]
    target: Manifest
    """The root, with the codec to write in."""
    dead: float = _DEAD_SHARD
    """A full shard is rewritten if more than this share of it is deleted."""


def _is_loose(segment: Segment) -> bool:
    return len(segment.shards) == 1 and not segment.shards[0].full


def _alike(sized: list[tuple[int, Segment]]) -> list[Segment]:
    """The smallest few, if merging them would at least triple each one.

    So a document is rewritten a logarithmic number of times, and few segments wait.
    """
    sized, total, count = sorted(sized, key=lambda pair: pair[0]), 0, 0
    for at, (size, _) in enumerate(sized, 1):
        total += size
        if at >= _FEWEST_MERGED and total >= 3 * size:
            count = at
    return [segment for _, segment in sized[:count]]


def recoding(root: Manifest) -> Job | None:
    """The rewrite that the data's mean now calls for, while the int8 copy allows one."""
    if not root.copies or not root.segments:
        return None
    codec = root.codec.refit(mean_of(root), root.documents, root.tokens)
    copies = root.rescore or not settles(root.documents, root.tokens)
    if codec != root.codec:
        return Job(root.segments, replace(root, codec=codec, copies=copies), -1)
    return None if copies else Job((), replace(root, copies=False))


def due(root: Manifest) -> Job | None:
    """The next rewrite that writers owe the collection."""
    if job := recoding(root):
        return job
    if worn := [s for s in root.segments if s.dead > _DEAD_SEGMENT * s.documents]:
        return Job(worn, root)
    loose = [(max(s.live_tokens, _TINY_TOKENS), s) for s in root.segments if _is_loose(s)]
    roomy = [
        (s.documents, s)
        for s in root.segments
        if not _is_loose(s)
        and _FEWEST_MERGED * s.documents <= SEGMENT_DOCUMENTS
        and _FEWEST_MERGED * s.shard_count <= SEGMENT_SHARDS
    ]
    segments = _alike(loose) or _alike(roomy)
    return Job(segments, root) if segments else None


def thorough(root: Manifest) -> Job | None:
    """Merge every loose shard, and leave no deleted document."""
    segments = [s for s in root.segments if s.dead or _is_loose(s)]
    worth = len(segments) > 1 or any(segment.dead for segment in segments)
    return Job(segments, root, 0) if worth else None


class _Source(NamedTuple):
    """The documents that a rewrite took from one shard."""

    segment: Segment
    ordinals: Ints
    keys: Array
    kept: bool
    """Whether the shard itself moved to the output."""


class _Output(NamedTuple):
    sources: list[_Source]
    segments: tuple[Segment, ...]
    schema: Schema


def _rewrite(upload: Upload, start: Snapshot, job: Job, threads: int) -> _Output:
    root, reader, meter = start.manifest, start.reader, upload.meter
    segments = {segment.name: segment for segment in job.segments}
    sources: list[_Source] = []
    shards, kept, rewritten = ShardWriter(upload, threads), list[Part](), list[Part]()
    for part in start.parts(job.segments, meter):
        stays = part.shard.full and len(part.deleted) <= job.dead * part.shard.documents
        (kept if stays else rewritten).append(part)

    def read(part: Part) -> Batch:
        rows = matching_rows(reader, part, None, meter)
        batch = documents.batch_of(reader, part, rows, root.codec, root.copies, meter)
        keys = idmap.keys_of(batch.ids)
        sources.append(_Source(segments[part.segment], rows + part.first, keys, False))
        return fitted(batch, job.target)

    def keep(part: Part) -> Member:
        rows = matching_rows(reader, part, None, meter)
        keys = idmap.keys_of(documents.ids_of(reader, part, rows, meter))
        sources.append(_Source(segments[part.segment], rows + part.first, keys, True))
        return Member(part.shard, keys, rows)

    for wave in start.waves(rewritten, lambda part: part.document_bytes * part.live):
        for batch in spread(read, wave):
            shards.add(batch)
    members = spread(keep, kept, start.threads) + shards.finish()
    return _Output(sources, write_segments(upload, members), root.schema)


def _caught_up(upload: Upload, snapshot: Snapshot, output: _Output) -> list[Segment]:
    """The output, less the documents that have since been deleted, or moved by another rewrite."""
    current = {segment.name: segment for segment in snapshot.manifest.segments}
    meter, gone = upload.meter, []
    deleted: dict[str, Array] = {}
    for source in output.sources:
        name = source.segment.name
        if name not in current:
            if source.kept:  # A vacuum may have taken the shard by now.
                raise StartOverError("another writer rewrote the same shards")
            gone.append(source.keys)
        elif current[name].dead != source.segment.dead:
            if name not in deleted:
                deleted[name] = np.array(snapshot.deleted(current[name], meter).to_array())
            gone.append(source.keys[np.isin(source.ordinals, deleted[name])])
    if not sum(map(len, gone)):
        return list(output.segments)
    found = snapshot.locate(output.segments, np.concatenate(gone), {}, meter)
    return [
        with_deleted(upload.catalog, snapshot, segment, found[segment.name], meter)
        for segment in output.segments
    ]


def run(catalog: Catalog, start: Snapshot, job: Job, threads: int, meter: Meter) -> Snapshot:
    """Do a job in one commit. Raises `StartOverError` if another rewrite got there first."""
    names, codec = {segment.name for segment in job.segments}, start.manifest.codec
    recodes = job.target.codec != codec

    def change(snapshot: Snapshot) -> Manifest:
        root = upload.admit(snapshot.manifest)
        if root.codec != codec or not root.segments or (recodes and not root.copies):
            raise StartOverError("another writer changed the codec")
        if not all(covers(root.schema, output.schema) for output in outputs):
            # Filters read deleted rows too, so no shard may hold a type that the root has left.
            raise StartOverError("another writer changed an attribute's type")
        late = [segment for segment in root.segments if segment.name not in names]
        if names and len(late) == len(root.segments):
            raise StartOverError("another writer rewrote the same shards")
        if recodes and late:  # Starting over would never end beside a steady writer.
            outputs.append(_rewrite(upload, snapshot, job._replace(segments=late), threads))
            names.update(segment.name for segment in late)
            late = []
        written = [new for output in outputs for new in _caught_up(upload, snapshot, output)]
        root = replace(root, codec=job.target.codec, segments=(*late, *written))
        return root if job.target.copies else replace(root, copies=False, mean=b"", turnover=0)

    with Upload(catalog, job.target, meter) as upload:
        outputs = [_rewrite(upload, start, job, threads)]
        return catalog.commit(change, meter)
