"""A collection as a LangChain retriever."""

import asyncio
from collections.abc import Callable
from typing import Any

from silo import limits
from silo.adapters.common import all_of, check_collection, needing
from silo.client.collection import Collection, Select, Where
from silo.errors import InvalidInputError
from silo.inputs.attributes import TEXT
from silo.search.options import lasting_filter, lasting_select
from silo.search.results import Hit

with needing("langchain-core"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.retrievers import BaseRetriever


class SiloRetriever(BaseRetriever):
    """Questions in, documents out. `invoke` also takes any option of `Collection.search`."""

    # By default a misnamed argument, such as `filter`, would be dropped without a word.
    model_config = BaseRetriever.model_config | {"extra": "forbid"}

    collection: Collection
    encoder: Embeddings | Callable[[str], Any] | None = None
    """Turns a question into its vectors. By default, the collection's own model does."""
    k: int = 4
    where: Where = None
    """Holds for every call. A call's own `where` narrows it."""
    select: Select = "*"
    """The attributes that become metadata."""
    text_attribute: str = TEXT
    """The attribute that becomes `page_content`."""
    search_kwargs: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it.)
    """Other options of `Collection.search`."""

    def __init__(self, **fields: Any) -> None:
        collection = check_collection(fields.get("collection"))
        super().__init__(**fields)
        self.where = lasting_filter(self.where)
        if "where" in self.search_kwargs:
            self.search_kwargs["where"] = lasting_filter(self.search_kwargs["where"])
        if self.encoder is None and collection.model is None:
            raise InvalidInputError(
                f"The collection {collection.name!r} has no model to encode questions with. Pass "
                "encoder=, a LangChain Embeddings or a function from a question to its vectors."
            )

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **options: Any
    ) -> list[Document]:
        encode = self.encoder.embed_query if isinstance(self.encoder, Embeddings) else self.encoder
        asked = query if encode is None else encode(query)
        return list(map(self._document, self.collection.search(asked, **self._options(options))))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **options: Any
    ) -> list[Document]:
        asked: Any = query
        if isinstance(self.encoder, Embeddings):
            asked = await self.encoder.aembed_query(query)
        elif self.encoder is not None:
            asked = await asyncio.to_thread(self.encoder, query)
        hits = await self.collection.asearch(asked, **self._options(options))
        return list(map(self._document, hits))

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        options = {"k": self.k, "select": self.select} | self.search_kwargs | given
        options.pop("verbose", None)  # LangChain's own, which it passes on.
        names = lasting_select(options["select"])
        where = all_of(self.where, self.search_kwargs.get("where"), given.get("where"))
        return options | {"select": [self.text_attribute, *names], "where": where}

    def _document(self, hit: Hit) -> Document:
        metadata = dict(hit.attributes)
        text = metadata.pop(self.text_attribute, None)
        if not isinstance(text, str | None):
            raise InvalidInputError(
                f"The attribute {self.text_attribute!r} of document {hit.id!r} is "
                f"{limits.shown(text)}, not text. Name another with text_attribute=."
            )
        metadata |= {"id": hit.id, "_score": hit.score}
        return Document(text or "", id=str(hit.id), metadata=metadata)
