"""Choose as many documents and queries as `advise` can score exhaustively in about a minute."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Floats, Ints
from silo.errors import InvalidInputError
from silo.files.batch import Embeddings, arrays_of
from silo.format.batch import prepare
from silo.inputs.ids import Id

MOST_NUMBERS, MOST_DOCUMENTS = 160_000_000, 50_000
MOST_QUERIES, MOST_PRODUCTS = 500, 2 * 10**12
_FEWEST_QUERIES = 30


def unit(rows: Array) -> Floats:
    """Rows that are not padding, as unit float32 vectors."""
    wide = rows.astype(np.float32)
    wide /= np.abs(wide).max(axis=-1, keepdims=True)
    wide /= np.sqrt(np.einsum("...i,...i->...", wide, wide))[..., None]
    return wide


@dataclass(frozen=True)
class Sample:
    ids: list[Id]
    documents: list[Array]
    """Without padding, but neither widened nor normalised, to save memory."""
    given_documents: int
    given_tokens: int

    @property
    def dim(self) -> int:
        return int(self.documents[0].shape[1])

    @cached_property
    def counts(self) -> Ints:
        return np.array([len(rows) for rows in self.documents], np.int64)


class _Held(NamedTuple):
    priority: float
    order: int
    id: Id
    rows: Array


def _own(rows: Array) -> Array:
    """A copy without padding, so that the batch that the rows came in can be freed."""
    if rows.itemsize > 4:
        rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        rows = rows.astype(np.float32)
    real: Array = rows[rows.any(axis=1)]
    return real


def _tokens(batch: Embeddings) -> int:
    incoming = prepare(batch.ids, batch.vectors, None, batch.dim, 1)
    if incoming.total is None:
        raise InvalidInputError(
            "These are packed sign bits. Give the floats that they came from, to compare with."
        )
    return len(incoming.batch.bits)


def sample_documents(batches: Iterable[Embeddings], relevant: Callable[[Id], bool]) -> Sample:
    """All that fit the budget, or else the relevant ones and a seeded random share of the rest."""
    random, held = np.random.default_rng(0), list[_Held]()
    documents = tokens = numbers = 0
    bar = 1.0

    def cut() -> None:
        nonlocal bar, numbers
        held.sort()
        totals = np.cumsum([each.rows.size for each in held])
        fit = min(MOST_DOCUMENTS, int(totals.searchsorted(MOST_NUMBERS, "right")))
        if fit < len(held):
            bar, numbers = held[fit].priority, int(totals[fit - 1])
            del held[fit:]

    for batch in batches:
        tokens += batch.checked(_tokens)
        priorities = random.random(len(batch)) - [relevant(id_) for id_ in batch.ids]
        arrays = arrays_of(batch)
        for at in np.flatnonzero(priorities < bar).tolist():
            held.append(_Held(priorities[at], documents + at, batch.ids[at], _own(arrays[at])))
            numbers += held[-1].rows.size
        documents += len(batch)
        if numbers > 1.1 * MOST_NUMBERS or len(held) > 1.5 * MOST_DOCUMENTS:
            cut()
    cut()
    held.sort(key=lambda each: each.order)
    return Sample([each.id for each in held], [each.rows for each in held], documents, tokens)


def sample_queries(queries: dict[Id, Array], numbers: int = 0) -> dict[Id, Array]:
    """A seeded random share, in order, that can meet documents of this many numbers in time."""
    ids = list(queries)
    order = np.random.default_rng(0).permutation(len(ids))
    products = np.cumsum([len(queries[ids[at]]) for at in order]) * float(numbers)
    fit = max(_FEWEST_QUERIES, int(products.searchsorted(MOST_PRODUCTS, "right")))
    return {ids[at]: queries[ids[at]] for at in sorted(order[: min(fit, MOST_QUERIES)])}
