"""Which parts of a document's text match which parts of a question."""

from dataclasses import dataclass

from silo.text.encoder import Encoder


@dataclass(frozen=True, slots=True)
class Highlight:
    """The part of a document that suits one token of the question best."""

    query: str
    text: str
    start: int
    end: int
    """`text` is these characters of the document's text."""
    similarity: float


def highlights(encoder: Encoder, question: str, text: str) -> list[Highlight]:
    """In the question's order. Pairs that hold one of the model's own markers are left out."""
    asked, found = encoder.locate(question, "query"), encoder.locate(text, "document")
    cosines = asked.vectors @ found.vectors.T
    pairs = zip(asked.spans, cosines.argmax(axis=1), cosines.max(axis=1).tolist(), strict=True)
    return [
        Highlight(question[slice(*token)], text[slice(*span)], span[0], span[1], similarity)
        for token, best, similarity in pairs
        if token and (span := found.spans[best])
    ]
