"""Late-interaction vector search that lives on object storage. Start with `silo.connect`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from silo.errors import (
    ConflictError,
    CorruptDataError,
    InvalidInputError,
    NotFoundError,
    SiloError,
    UnavailableError,
)

if TYPE_CHECKING:
    from silo.bulk.load import ImportReport
    from silo.client.collection import Collection
    from silo.client.database import Database, connect
    from silo.quality.advice import Advice
    from silo.quality.advise import advise
    from silo.quality.evaluate import Evaluation, evaluate
    from silo.search.results import Document, Hit, Match, SearchResult, Stats
    from silo.text.highlights import Highlight

__all__ = [
    "Advice",
    "Collection",
    "ConflictError",
    "CorruptDataError",
    "Database",
    "Document",
    "Evaluation",
    "Highlight",
    "Hit",
    "ImportReport",
    "InvalidInputError",
    "Match",
    "NotFoundError",
    "SearchResult",
    "SiloError",
    "Stats",
    "UnavailableError",
    "advise",
    "connect",
    "evaluate",
]

# These load on first use, so that importing Silo does not import NumPy, Numba or Arrow.
_HOMES = {
    "ImportReport": "bulk.load",
    "Collection": "client.collection",
    "Database": "client.database",
    "connect": "client.database",
    "Highlight": "text.highlights",
    "Advice": "quality.advice",
    "advise": "quality.advise",
    "Evaluation": "quality.evaluate",
    "evaluate": "quality.evaluate",
} | dict.fromkeys(["Document", "Hit", "Match", "SearchResult", "Stats"], "search.results")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'silo' has no attribute {name!r}")
    return getattr(import_module(f"silo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
