"""What searches and look-ups return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from silo.inputs.attributes import Row, Schema
from silo.inputs.ids import Id


@dataclass(frozen=True, slots=True)
class Hit:
    id: Id
    score: float
    attributes: Row


@dataclass(frozen=True, slots=True)
class Document:
    id: Id
    attributes: Row


class Match(NamedTuple):
    """The document token that suits one query token best."""

    position: int
    similarity: float


@dataclass(frozen=True, slots=True)
class Stats:
    bytes_read: int
    """From the store, by this call. Background promotion and the disk tier are not counted."""
    requests: int
    shards: int
    cold_shards: int
    """Shards that this call read from the store, their int8 copy aside."""
    documents_scored: int
    documents_rescored: int
    manifest_ms: float
    """Waiting for the manifest, less what the search overlapped, and any start on an old one."""
    hydrate_ms: float
    score_ms: float
    rescore_ms: float
    """Reading and scoring the int8 copy."""
    total_ms: float


class SearchResult(Sequence[Hit]):
    """Hits, best first."""

    def __init__(self, hits: list[Hit], stats: Stats, schema: Schema) -> None:
        """`schema` has the kinds of "id" and of the selected attributes."""
        self._hits, self.stats, self._schema = hits, stats, schema

    @property
    def ids(self) -> list[Id]:
        return [hit.id for hit in self._hits]

    @property
    def scores(self) -> list[float]:
        return [hit.score for hit in self._hits]

    def to_arrow(self) -> Any:
        """A table of id, score and the selected attributes."""
        import pyarrow as pa

        from silo.format.arrow import record_batch

        rows = [hit.attributes for hit in self._hits]
        scores = {"score": pa.array(self.scores, pa.float64())}
        return pa.Table.from_batches([record_batch(self.ids, rows, self._schema, scores)])

    @overload
    def __getitem__(self, at: int) -> Hit: ...
    @overload
    def __getitem__(self, at: slice) -> list[Hit]: ...
    def __getitem__(self, at: int | slice) -> Hit | list[Hit]:
        return self._hits[at]

    def __len__(self) -> int:
        return len(self._hits)

    def __eq__(self, other: object) -> bool:
        """By hits alone."""
        return isinstance(other, Sequence) and self._hits == list(other)

    def __repr__(self) -> str:
        return f"SearchResult({self._hits!r})"
