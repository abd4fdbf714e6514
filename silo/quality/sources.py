"""Vectors from memory or from files, as one stream of checked documents."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain
from typing import Any

import numpy as np

from silo import limits
from silo.arrays import Array
from silo.errors import InvalidInputError
from silo.files.batch import Embeddings, arrays_of, dimension_of
from silo.files.columns import Columns, NoTextError
from silo.files.embeddings import holds_text, read_embeddings
from silo.files.texts import read_texts
from silo.inputs.ids import Id, check_ids, repeated
from silo.inputs.vectors import query_rows
from silo.text.encoder import checked_text, encoder_for

_DOCUMENTS_A_BATCH = 256


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _in_memory(what: str, vectors: Any, ids: Any, dim: int | None) -> Iterator[Embeddings]:
    if isinstance(vectors, Mapping):
        ids, vectors = list(vectors), list(vectors.values())
    if isinstance(vectors, np.ndarray) and vectors.ndim == 1 and vectors.dtype != object:
        vectors = vectors[None]
    if not isinstance(vectors, Sized) or not getattr(vectors, "ndim", 1):
        raise InvalidInputError(
            f"{what} must be a list, an array or a file, not {limits.shown(vectors)}."
        )
    sliced: Any = vectors if hasattr(vectors, "__getitem__") else list(vectors)  # type: ignore[call-overload]
    ids = check_ids(range(len(sliced)) if ids is None else ids)
    if len(ids) != len(sliced):
        raise InvalidInputError(f"There are {len(ids):,} ids but {len(sliced):,} {what}.")
    if ids and not (dim := dim or dimension_of(sliced)):
        raise InvalidInputError(f"The {what} hold no vectors.")
    for first in range(0, len(ids), _DOCUMENTS_A_BATCH):
        rows = slice(first, first + _DOCUMENTS_A_BATCH)
        yield Embeddings(ids[rows], sliced[rows], None, "", range(len(ids))[rows], dim=dim or 0)


def batches(
    what: str,
    source: Any,
    ids: Any,
    dim: int | None,
    id_column: str | None = None,
    vector_column: str | None = None,
) -> Iterator[Embeddings]:
    """`source` is vectors in any form, a mapping from ids to vectors, or files."""
    if isinstance(source, Iterable) and not isinstance(source, Sized):
        source = list(source)
    files = _is_path(source) or (isinstance(source, list | tuple) and any(map(_is_path, source)))
    if ids is not None and (files or isinstance(source, Mapping)):
        raise InvalidInputError(f"These {what} bring their own ids. Leave the ids out.")
    if files and not (_is_path(source) or all(map(_is_path, source))):
        raise InvalidInputError(f"The {what} mix text and vectors. Give files, or vectors.")
    stream = (
        read_embeddings(source, Columns(id_column, vector_column, attributes=False), dim=dim)
        if files
        else _in_memory(what, source, ids, dim)
    )
    seen: set[Id] = set()
    for batch in stream:
        for at, id_ in enumerate(batch.ids):
            if id_ in seen:
                raise batch.error(at, repeated(id_))
            seen.add(id_)
        yield batch
    if not seen:
        raise InvalidInputError(f"There are no {what}. Give at least one.")


def encoded_questions(source: Any, model: str) -> Any:
    """Vectors by id, for a file of text or a mapping to text. Anything else is left as it is."""
    columns = Columns(text=())
    if _is_path(source) and holds_text(name := os.fspath(source), columns):
        asked: dict[Id, str] = {}
        try:
            for batch in read_texts(name, columns):
                for at, id_ in enumerate(batch.ids):
                    if id_ in asked:
                        raise batch.error(at, repeated(id_))
                    asked[id_] = batch.vectors[at]
        except NoTextError:
            return source
        source = asked
    if not isinstance(source, Mapping) or not any(isinstance(q, str) for q in source.values()):
        return source
    texts = [checked_text(text, f"Query {id_!r}") for id_, text in source.items()]
    return dict(zip(source, encoder_for(model).encode(texts, "query"), strict=True))


def read_queries(source: Any, ids: Any, dim: int | None = None) -> dict[Id, Array]:
    """Each query's unit tokens, without padding."""

    def unit(batch: Embeddings) -> list[Array]:
        try:
            return [query_rows(rows, batch.dim) for rows in arrays_of(batch)]
        except InvalidInputError as error:
            # Once `checked` has cut the batch down, the last query is the one at fault.
            cause = str(error).replace(f"Document {batch.ids[-1]!r}", "The query")
            raise InvalidInputError(f"Query {batch.ids[-1]!r} is refused. {cause}") from None

    stream = batches("queries", source, ids, dim)
    return dict(chain.from_iterable(zip(b.ids, b.checked(unit), strict=True) for b in stream))
