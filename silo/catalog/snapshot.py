"""One version of a collection, and the immutable objects that its root names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from pyroaring import BitMap

from silo.arrays import Array, Bytes, Ints, bounds
from silo.cache.reader import Reader
from silo.cache.tiers import Section
from silo.format import idmap
from silo.format.model import DATA, Manifest, Segment, Shard, Span, damaged
from silo.format.view import Part, View
from silo.inputs.ids import Id, check_kind, kind_of
from silo.meter import Meter
from silo.threads import spread

T = TypeVar("T")

_KEYS_AT_ONCE = 1 << 24
_WAVE_BYTES = 64 << 20


def bitmap(ordinals: Array) -> BitMap:
    return BitMap(ordinals.astype(np.uint32).data)


def _hit(edges: Ints, positions: Ints) -> list[int]:
    """Which of some back-to-back ranges hold any of the ascending positions."""
    return list(np.flatnonzero(np.diff(positions.searchsorted(edges))).tolist())


class Snapshot:
    def __init__(self, name: str, manifest: Manifest, tag: str, reader: Reader) -> None:
        self.manifest, self.tag, self.reader = manifest, tag, reader
        self.folder = f"{name}/{DATA}"
        self._view: View | None = None

    @property
    def threads(self) -> int:
        """For reads. They pay only where those wait for a network."""
        return 32 if self.reader.store.remote else 1

    def shards(self, segment: Segment, meter: Meter) -> tuple[Shard, ...]:
        if segment.listing is None:
            return segment.shards

        def decode(data: Bytes) -> tuple[tuple[Shard, ...], int]:
            return msgspec.json.decode(data.data, type=tuple[Shard, ...]), 3 * len(data)

        section = Section(self.folder, f"{segment.name}.shards", segment.listing)
        return self.reader.decoded(section, "shards", decode, meter)

    def deleted(self, segment: Segment, meter: Meter) -> BitMap:
        """The ordinals of a segment's deleted documents."""
        recent = BitMap.deserialize(segment.deleted) if segment.deleted else BitMap()
        if (earlier := segment.deleted_earlier) is None:
            return recent
        section = Section(self.folder, f"{earlier.name}.deleted", earlier.span)
        return recent | self.reader.decoded(
            section, "deleted", lambda data: (BitMap.deserialize(data.tobytes()), len(data)), meter
        )

    def _part(self, segment: Segment, shard: Shard, first: int, base: int, deleted: BitMap) -> Part:
        """`base` and `deleted` are the segment's."""
        if deleted:  # Else parts share the one empty bitmap.
            deleted = (deleted & BitMap(range(first, first + shard.documents))).shift(-first)
        return Part(
            self.folder, self.manifest.dim, shard, segment.name, first, base + first, deleted
        )

    def parts(self, segments: Sequence[Segment], meter: Meter) -> tuple[Part, ...]:
        parts, base = [], 0
        loaded = spread(
            lambda segment: (self.shards(segment, meter), self.deleted(segment, meter)),
            segments,
            self.threads,
        )
        for segment, (shards, deleted) in zip(segments, loaded, strict=True):
            first = 0
            for shard in shards:
                if (part := self._part(segment, shard, first, base, deleted)).live:
                    parts.append(part)
                first += shard.documents
            base += first
        return tuple(parts)

    def _with(self, parts: tuple[Part, ...]) -> View:
        root = self.manifest
        return View(root.uid, root.version, root.codec, root.tokens, parts)

    def view(self, meter: Meter) -> View:
        if self._view is None:
            self._view = self._with(self.parts(self.manifest.segments, meter))
        return self._view

    def view_of(self, positions: Ints, meter: Meter) -> View:
        """A view with at least the parts that hold these positions. No other listing is read."""
        if self._view is not None:
            return self._view
        root, positions = self.manifest, np.sort(positions)
        bases = bounds(np.array([segment.documents for segment in root.segments], np.int64))

        def holding(at: int) -> list[Part]:
            segment, base = root.segments[at], int(bases[at])
            shards, deleted = self.shards(segment, meter), self.deleted(segment, meter)
            firsts = bounds(np.array([shard.documents for shard in shards]))
            return [
                self._part(segment, shards[own], int(firsts[own]), base, deleted)
                for own in _hit(firsts + base, positions)
            ]

        found = spread(holding, _hit(bases, positions), self.threads)
        return self._with(tuple(part for parts in found for part in parts))

    def waves(self, items: Iterable[T], size: Callable[[T], float]) -> Iterator[list[T]]:
        """Runs of items to read side by side, in bounded memory."""
        wave: list[T] = []
        held = 0.0
        for item in items:
            if wave and (held + size(item) > _WAVE_BYTES or len(wave) == self.threads):
                yield wave
                wave, held = [], 0
            wave.append(item)
            held += size(item)
        if wave:
            yield wave

    def ordinals(self, segment: Segment, keys: Array, meter: Meter) -> Ints:
        """Each key's ordinal in a segment, deleted or not, or -1."""
        section = Section(self.folder, f"{segment.name}.ids", segment.id_map)
        name, size = f"{self.folder}/{section.name}", segment.id_map.size // segment.buckets
        if segment.buckets == 1:  # Every write asks each recent, small segment for this bucket.
            every = np.arange(segment.buckets)
            entries = self.reader.decoded(
                section, "ids", lambda data: (idmap.decode(data, every, name), 2 * len(data)), meter
            )
        else:
            buckets = np.unique(idmap.buckets_of(keys, segment.buckets))
            data = self.reader.tiers.fetch(
                section, buckets * size, np.full_like(buckets, size), meter
            )
            entries = idmap.decode(data, buckets, name)
        found = idmap.find(keys, *entries)
        if found.max(initial=-1) >= segment.documents:
            raise damaged(name, "it points past its segment")
        return found

    def locate(
        self, segments: Sequence[Segment], keys: Array, known: dict[str, Ints], meter: Meter
    ) -> dict[str, Ints]:
        """The ordinals that the keys have in each segment, by name.

        Those in `known` are reused, and it is filled.
        """

        def hits(segment: Segment) -> Ints:
            # Keeping the misses would take memory in step with keys × segments.
            ordinals = self.ordinals(segment, keys, meter)
            return ordinals[ordinals >= 0]

        new = [segment for segment in segments if segment.name not in known]
        found = spread(hits, new, min(self.threads, _KEYS_AT_ONCE // max(1, len(keys))))
        known.update(zip((segment.name for segment in new), found, strict=True))
        return known

    def positions(self, ids: list[Id], meter: Meter) -> Ints:
        """Each id's position in the view, or -1 if there is no such document."""
        check_kind(kind_of(ids), self.manifest.id_kind)
        positions, base = np.full(len(ids), -1), 0
        segments = self.manifest.segments if ids else ()
        keys = idmap.keys_of(ids)
        located = spread(lambda one: self.ordinals(one, keys, meter), segments, self.threads)
        for segment, ordinals in zip(segments, located, strict=True):
            if len(places := np.flatnonzero(ordinals >= 0)):
                deleted = self.deleted(segment, meter)
                places = places[[ordinal not in deleted for ordinal in ordinals[places].tolist()]]
                positions[places] = base + ordinals[places]
            base += segment.documents
        return positions

    def objects(self, segments: Iterable[Segment], meter: Meter) -> dict[str, Span]:
        """Every object that these segments need, with the span that covers it whole."""
        found: dict[str, Span | None] = {}
        for segment in segments:
            found[f"{segment.name}.ids"] = segment.id_map
            found[f"{segment.name}.shards"] = segment.listing
            if segment.deleted_earlier:
                found[f"{segment.deleted_earlier.name}.deleted"] = segment.deleted_earlier.span
            for shard in self.shards(segment, meter):
                found[shard.file], found[shard.index_file] = shard.whole, shard.index
                found[shard.copy_file] = shard.whole_copy if self.manifest.copies else None
        return {name: span for name, span in found.items() if span}
