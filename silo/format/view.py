"""The shards of one manifest version, as a search sees them."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from pyroaring import BitMap

from silo.arrays import Ints, Mask
from silo.format.model import Shard
from silo.quantization.codec import Codec


@dataclass(frozen=True)
class Part:
    """A shard that has live documents."""

    folder: str
    dim: int
    shard: Shard
    segment: str
    first: int
    """The ordinal of its first document in the segment."""
    base: int
    """The position of its first document in the view."""
    deleted: BitMap
    """Of its own rows."""

    @property
    def live(self) -> int:
        return self.shard.documents - len(self.deleted)

    @property
    def document_bytes(self) -> float:
        """All that is stored of its mean document."""
        shard = self.shard
        return (shard.whole.size + (shard.copy.size if shard.copy else 0)) / shard.documents

    @cached_property
    def alive(self) -> Mask | None:
        """None where every row is."""
        if not self.deleted:
            return None
        mask = np.ones(self.shard.documents, np.bool_)
        mask[np.frombuffer(self.deleted.to_array(), np.uint32)] = False
        return mask


@dataclass(frozen=True)
class View:
    """A worker may be given only some of the parts. `tokens` still counts the whole collection."""

    uid: str
    version: int
    codec: Codec
    tokens: int
    parts: tuple[Part, ...]

    @cached_property
    def _bases(self) -> list[int]:
        return [part.base for part in self.parts]

    def split(self, positions: Ints) -> Iterator[tuple[Part, Ints, Ints]]:
        """Each part that holds some of the positions, its ascending rows, and their places."""
        order = positions.argsort()
        ascending = positions[order]
        edges = [*map(partial(bisect_left, ascending.data), self._bases), len(order)]
        for part, first, end in zip(self.parts, edges, edges[1:], strict=False):
            if first < end:
                yield part, ascending[first:end] - part.base, order[first:end]
