"""The contract that every store keeps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from silo.arrays import Bytes, Ints
from silo.meter import Meter


class Versioned(NamedTuple):
    """An object's bytes, and a tag that changes whenever they do."""

    data: bytes
    tag: str


class Stream(NamedTuple):
    """An object that need never be whole in memory. Its pieces are taken once, on any thread."""

    nbytes: int
    pieces: Iterable[memoryview]


Body = memoryview | Stream


def pieces_of(data: Body) -> Iterator[memoryview]:
    size = 0
    for piece in data.pieces if isinstance(data, Stream) else [data]:
        size += piece.nbytes
        yield piece
    if size != data.nbytes:
        raise RuntimeError(f"An object of {data.nbytes} bytes came as {size}.")


class NotSwappedError(Exception):
    """A conditional write was not confirmed. The caller must read back to learn what happened.

    `refused` is true when the store turned the only attempt down, and false when an attempt
    may have taken effect, or may yet.
    """

    def __init__(self, refused: bool) -> None:
        super().__init__(refused)
        self.refused = refused


class Store(ABC):
    """Objects under `/`-separated keys. Safe to share between threads.

    Every request is counted on the caller's meter, failed attempts too, and no call outlasts
    the meter's deadline. A missing object or bucket is a `NotFoundError`. A store that refuses
    or keeps failing is an `UnavailableError`.
    """

    uri: str
    remote: bool
    """Whether a read leaves this machine, so that a copy on local disk pays."""

    @abstractmethod
    def get(self, key: str, meter: Meter, unless: str | None = None) -> Versioned | None:
        """A whole small object, as last written. None, with no bytes read, if tagged `unless`."""

    @abstractmethod
    def read(
        self, key: str, offsets: Ints, sizes: Ints, out: Bytes, meter: Meter
    ) -> list[Future[None]]:
        """Start reading ranges of one object into `out`, back to back.

        The ranges ascend and do not overlap; some may be empty. `out` is whole once the returned
        futures are done, so reads of several objects overlap. A store may merge near ranges and
        split long ones. A range past the object's end is a `CorruptDataError`.
        """

    @abstractmethod
    def put(self, key: str, data: Body, meter: Meter) -> None:
        """Write an object under a new key, durably. A failure may leave a part of it there."""

    @abstractmethod
    def swap(self, key: str, data: bytes, tag: str | None, meter: Meter) -> str:
        """Atomically and durably replace the version tagged `tag`, or create the key if None.

        Returns the new tag, or raises `NotSwappedError`. Readers see old bytes or new ones.
        """

    @abstractmethod
    def objects(self, folder: str, meter: Meter) -> Iterator[tuple[str, int]]:
        """The name and size of each object directly in `folder`, which has no trailing slash."""

    @abstractmethod
    def folders(self, meter: Meter) -> list[str]:
        """The names of the top-level folders."""

    @abstractmethod
    def delete(self, keys: Iterable[str], meter: Meter) -> None:
        """Delete objects. Missing ones are passed over."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and connections."""
