"""What a collection does with text, by the model that its manifest names."""

from typing import Any

from silo.catalog.catalog import Catalog
from silo.errors import InvalidInputError
from silo.inputs.attributes import TEXT, Row, check_attributes
from silo.inputs.ids import Id, check_ids, check_kind, kind_of, listed
from silo.meter import Meter
from silo.text.encoder import Encoder, checked_text, encoder_for


def encoder_of(catalog: Catalog, staleness: float = 0) -> Encoder:
    root = catalog.snapshot(Meter(), staleness).manifest
    if root.model is None:
        raise InvalidInputError(
            f"The collection {catalog.name!r} has no model to encode text with. Give vectors, or "
            "create a collection with --model (model in Python)."
        )
    encoder = encoder_for(root.model)
    if encoder.dim != root.dim:
        raise InvalidInputError(
            f"The model {root.model} now gives {encoder.dim} dimensions, and the collection has "
            f"{root.dim}. Put the model back, or load the texts into a new collection."
        )
    return encoder


def question(text: Any) -> str:
    if not (checked := checked_text(text, "The question")).strip():
        raise InvalidInputError("The question is empty.")
    return checked


def encoded_queries(catalog: Catalog, staleness: float, queries: list[Any]) -> list[Any]:
    """The queries, with vectors in place of those that are text."""
    if not (asked := [question(query) for query in queries if isinstance(query, str)]):
        return queries
    vectors = iter(encoder_of(catalog, staleness).encode(asked, "query"))
    return [next(vectors) if isinstance(query, str) else query for query in queries]


def documents(
    catalog: Catalog, ids: Any, texts: Any, attributes: Any
) -> tuple[list[Id], Any, list[Row]]:
    """The arguments of an upsert. What can be is checked before the slow work of encoding."""
    ids, texts = check_ids(ids, unique=True), listed("texts", texts)
    if len(texts) != len(ids):
        raise InvalidInputError(f"There are {len(ids):,} ids but {len(texts):,} texts.")
    check_kind(kind_of(ids), catalog.snapshot(Meter()).manifest.id_kind)
    rows, _ = check_attributes(attributes, ids)
    encoder = encoder_of(catalog)
    for at, id_ in enumerate(ids):
        text = checked_text(texts[at], f"The text of document {id_!r}")
        if rows[at].get(TEXT) not in (None, text):
            raise InvalidInputError(
                f"Document {id_!r} has an attribute {TEXT!r}, which is where its text is kept. "
                "Give that attribute another name."
            )
        try:
            encoder.check_length(text)
        except InvalidInputError as error:
            raise InvalidInputError(f"The text of document {id_!r} is refused. {error}") from None
        rows[at] = rows[at] | {TEXT: text}
    return ids, encoder.encode([row[TEXT] for row in rows], "document"), rows
