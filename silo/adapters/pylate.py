"""A collection as a PyLate index."""

from typing import Any, Self

import numpy as np

from silo.adapters.common import all_of, check_collection, needing
from silo.arrays import Array
from silo.client.collection import Collection, Where
from silo.errors import InvalidInputError, NotFoundError
from silo.inputs.ids import Id, check_ids, listed
from silo.inputs.vectors import query_list
from silo.search.options import lasting_filter

with needing("pylate"):
    from pylate.indexes.base import Base


def _ids(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _batch(embeddings: Any) -> Any:
    """PyLate reads a matrix as one text's tokens, where Silo would read one text a row."""
    return [embeddings] if getattr(embeddings, "ndim", None) == 2 else embeddings


class SiloIndex(Base):  # type: ignore[misc]
    """An index for `pylate.retrieve.ColBERT`. `where` and `options` go to every search."""

    is_end_to_end_index = True

    def __init__(self, collection: Collection, *, where: Where = None, **options: Any) -> None:
        self.collection, self.options = check_collection(collection), options
        self.where = lasting_filter(where)

    def add_documents(
        self,
        documents_ids: Any,
        documents_embeddings: Any,
        batch_size: int | None = None,
        *,
        attributes: Any = None,
    ) -> Self:
        """Add or replace documents. It is one commit, whatever `batch_size` says."""
        self.collection.upsert(_ids(documents_ids), _batch(documents_embeddings), attributes)
        return self

    update_documents = add_documents

    def remove_documents(self, documents_ids: Any) -> Self:
        self.collection.delete(_ids(documents_ids))
        return self

    def __call__(
        self, queries_embeddings: Any, k: int = 10, subset: Any = None
    ) -> list[list[dict[str, Any]]]:
        """Each query's ids and scores. `subset` is a list of ids, or one such list a query."""
        queries = query_list(_batch(queries_embeddings))
        if subset is None:
            return self._search(queries, k, None)
        subset = listed("subset", subset)
        if all(np.isscalar(each) for each in subset):
            return self._search(queries, k, subset)
        if len(subset) != len(queries):
            raise InvalidInputError(
                f"subset has {len(subset):,} lists for {len(queries):,} queries. Give one list of "
                "ids for each query, or a single list for all."
            )
        pairs = zip(queries, subset, strict=True)
        return [self._search([query], k, check_ids(ids))[0] for query, ids in pairs]

    def _search(self, queries: list[Any], k: int, ids: Any) -> list[list[dict[str, Any]]]:
        where = all_of(self.where, None if ids is None else {"id": {"$in": ids}})
        results = self.collection.search_batch(queries, k, where=where, **self.options)
        return [[{"id": hit.id, "score": hit.score} for hit in hits] for hits in results]

    def get_documents_embeddings(self, documents_ids: Any) -> list[list[Array]]:
        """For each list of ids, those documents' unit vectors, restored from the int8 copy."""
        if not self.collection.info()["rescore"]:
            raise InvalidInputError(
                f"The collection {self.collection.name!r} keeps sign bits alone, so it has no "
                "embeddings to return. To score given documents, use its rerank method."
            )
        groups = [check_ids(ids) for ids in listed("documents_ids", documents_ids)]
        wanted = [id_ for ids in groups for id_ in ids]
        found: dict[Id, Array] = {}
        for batch in self.collection.scan({"id": {"$in": wanted}}, select=None, vectors=True):
            for id_, cell in zip(batch["id"].to_pylist(), batch["vectors"], strict=True):
                numbers = np.array(cell.values.flatten())  # A copy, since torch wants to write.
                found[id_] = numbers.reshape(len(cell), -1)
        for id_ in wanted:
            if id_ not in found:
                raise NotFoundError(f"There is no document {id_!r}.")
        return [[found[id_] for id_ in ids] for ids in groups]
