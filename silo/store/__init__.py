"""Where objects live: a folder, or a prefix in an S3 bucket."""

from silo.store.base import NotSwappedError, Store, Stream, Versioned
from silo.store.uri import open_store

__all__ = ["NotSwappedError", "Store", "Stream", "Versioned", "open_store"]
