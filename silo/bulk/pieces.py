"""The second pass: cut the documents into pieces of one shard's size, and write each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from silo.arrays import bounds
from silo.bulk import survey
from silo.bulk.journal import Journal, digest
from silo.bulk.sources import Source, unchanged
from silo.bulk.tasks import Tools
from silo.errors import ConflictError
from silo.format.batch import Batch
from silo.format.model import Manifest, Shard, checksum
from silo.format.scratch import Scratch
from silo.inputs.ids import Id
from silo.meter import Meter
from silo.quantization.codec import record_size, width
from silo.write.additions import fitted
from silo.write.segments import Member, ShardWriter, capacity

_BITS_HELD = 2
"""Copies of a shard's sign bits, or as much again for building its index."""


class Piece(NamedTuple):
    """One shard's worth of tokens. Only very large attributes make it several shards."""

    first: int
    end: int
    skip: int
    """The place of its first document in its first source."""
    sources: Sequence[Source]
    shapes: list[tuple[int, bool]]
    """How many documents each of those holds, and whether it lacks ids."""
    keys_sum: int
    key: int
    """Of its record."""


def cut(contents: survey.Contents, root: Manifest, inputs: int) -> list[Piece]:
    edges, pieces, first = bounds(contents.tokens), [], 0
    while first < len(contents.tokens):
        end = max(first + 1, int(edges.searchsorted(edges[first] + capacity(root), "right")) - 1)
        (start, skip), (last, _) = contents.locate(first), contents.locate(end - 1)
        keys_sum = checksum(contents.keys[first:end].tobytes())
        key = digest(inputs, first, end, root.codec.direction, root.copies)
        sources, shapes = contents.sources[start : last + 1], contents.shapes[start : last + 1]
        pieces.append(Piece(first, end, skip, sources, shapes, keys_sum, key))
        first = end
    return pieces


def memory(root: Manifest, tokens: int) -> int:
    """Roughly the bytes that a task takes, attributes aside, if it can have no temporary file."""
    each = _BITS_HELD * width(root.dim) + (record_size(root.dim) if root.copies else 0)
    return survey.MEMORY + each * min(tokens, capacity(root))


def runs(pieces: list[Piece], lanes: int) -> list[list[Piece]]:
    """Neighbours in one file share a task, since some files can only be read from their start."""
    found: list[list[Piece]] = []
    longest = -(-len(pieces) // lanes)
    for piece in pieces:
        last = found[-1][-1] if found and len(found[-1]) < longest else None
        if last and last.end == piece.first and last.sources[0] is piece.sources[0]:
            found[-1].append(piece)
        else:
            found.append([piece])
    return found


def finished(journal: Journal, piece: Piece) -> list[Shard] | None:
    """The shards that an earlier run wrote for a piece, if all their objects are still there."""
    shards = journal.recall(piece.key, list[Shard])
    whole = all(
        span is None or journal.stored.get(name) == span.size
        for shard in shards or ()
        for name, span in (
            (shard.file, shard.whole),
            (shard.index_file, shard.index),
            (shard.copy_file, shard.whole_copy),
        )
    )
    return shards if whole else None


def members(contents: survey.Contents, shards: list[Shard]) -> list[Member]:
    """The shards of all pieces, in order, with their keys."""
    edges = bounds(np.array([shard.documents for shard in shards]))
    rows = np.arange(max(shard.documents for shard in shards))
    return [
        Member(shard, contents.keys[first : first + shard.documents], rows[: shard.documents])
        for shard, first in zip(shards, edges, strict=False)
    ]


def _batches(run: list[Piece], root: Manifest, first_id: int, tools: Tools) -> Iterator[Batch]:
    # All of a run's pieces start in one source, so the last one's sources are the whole run's.
    skip, at = run[0].skip, run[0].first
    for source, (size, numbered) in zip(run[-1].sources, run[-1].shapes, strict=True):
        end = min(size, skip + run[-1].end - at)
        for batch in tools.spool.batches(source.identity, skip, end) if tools.spool else ():
            ids = list[Id](range(first_id + at, first_id + at + len(batch)))
            skip, at = skip + len(batch), at + len(batch)
            yield fitted(replace(batch, ids=ids) if numbered else batch, root)
        if skip < end:
            for rows in source.read(tools.buckets, root.dim, skip, first_id + at):
                at += len(rows)
                yield fitted(survey.encoded(rows, root.dim, tools.threads).batch, root)
        skip = 0


def write_run(
    run: list[Piece], root: Manifest, token: str, first_id: int, tools: Tools
) -> list[list[Shard]]:
    """Each piece's shards. A piece is recorded as soon as it is done."""
    journal, written = Journal(tools.catalog, root, token, Meter()), []
    batches, rest = _batches(run, root, first_id, tools), None
    for piece in run:
        journal.lease()
        writer, wanted = ShardWriter(journal, tools.threads), piece.end - piece.first
        with closing(Scratch()) as scratch:
            with unchanged(piece.sources, tools.buckets):
                while wanted and (batch := rest or next(batches, None)):
                    taken = batch.slice(0, min(wanted, len(batch)))
                    spared = scratch.spares(len(taken.bits) * record_size(root.dim))
                    writer.add(taken if spared else taken.filed(scratch))
                    rest, wanted = batch.slice(len(taken), len(batch)), wanted - len(taken)
            made = writer.finish()
        if checksum(b"".join(member.keys.tobytes() for member in made)) != piece.keys_sum:
            raise ConflictError("The inputs changed during the import. Nothing was committed.")
        written.append([member.shard for member in made])
        journal.record(piece.key, written[-1])
    return written
