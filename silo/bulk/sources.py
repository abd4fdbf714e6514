"""What an import reads from, and how it tells that a source has changed."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from silo import limits
from silo.bulk.buckets import Buckets
from silo.errors import ConflictError, InvalidInputError, NotFoundError, SiloError
from silo.files.batch import Embeddings
from silo.files.columns import Columns
from silo.files.embeddings import local_files, read_embeddings, to_read
from silo.files.opening import open_local
from silo.threads import spread


class Source(Protocol):
    """Documents in a fixed order, which any task can read again."""

    @property
    def identity(self) -> tuple[str, ...]:
        """Never the same for other content."""

    @property
    def size(self) -> int: ...

    def read(self, buckets: Buckets, dim: int, skip: int, first_id: int) -> Iterator[Embeddings]:
        """From document `skip`, which is numbered `first_id` if the source has no ids."""

    def check(self, buckets: Buckets) -> None:
        """Raise `ConflictError` if it no longer has that identity."""


def _is_s3(name: str) -> bool:
    return name.lower().startswith("s3://")


def _local_version(name: str) -> tuple[int, str] | None:
    try:
        found = Path(name).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot read {name}: {error}.") from None
    if not stat.S_ISREG(found.st_mode):
        raise InvalidInputError(f"{name} is not a regular file, and an import reads each twice.")
    # Tools that copy files put the modification time back. None can do so with the other.
    return found.st_size, f"{found.st_mtime_ns}-{found.st_ctime_ns}"


def _version(name: str, endpoint_url: str | None, buckets: Buckets) -> tuple[int, str] | None:
    if not _is_s3(name):
        return _local_version(name)
    entry = buckets.entry(name, endpoint_url)
    return entry and (entry.size, entry.tag)


@dataclass(frozen=True)
class File:
    name: str
    size: int
    tag: str
    columns: Columns
    endpoint_url: str | None

    @property
    def identity(self) -> tuple[str, ...]:
        return self.name, str(self.size), self.tag, repr(self.columns)

    def open(self, buckets: Buckets, name: str) -> IO[bytes]:
        if _is_s3(name):
            return buckets.open(name, self.size, self.endpoint_url)
        return open_local(name)

    def read(self, buckets: Buckets, dim: int, skip: int, first_id: int) -> Iterator[Embeddings]:
        opener = partial(self.open, buckets)
        return read_embeddings(
            self.name, self.columns, opener=opener, dim=dim, skip=skip, first_id=first_id
        )

    def check(self, buckets: Buckets) -> None:
        if _version(self.name, self.endpoint_url, buckets) != (self.size, self.tag):
            raise ConflictError(
                f"{self.name} changed during the import, or a Ray node does not see the same "
                "file. Nothing was committed. Run it again on files that stay as they are, in S3 "
                "or in a folder that all nodes share."
            )


@contextmanager
def unchanged(sources: Iterable[Source], buckets: Buckets) -> Iterator[None]:
    """Check sources after reading them. A change is the better account of any failure."""
    try:
        yield
    except SiloError:
        spread(lambda source: source.check(buckets), list(sources), 8)
        raise
    spread(lambda source: source.check(buckets), list(sources), 8)


def _names(paths: Any) -> list[str]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    given = list(paths) if several else [paths]
    if not given or not all(isinstance(path, str | os.PathLike) and path for path in given):
        raise InvalidInputError(
            f"paths must be files, folders or a Ray Dataset, not {limits.shown(paths)}."
        )
    names = list(map(os.fspath, given))
    if any("://" in name and not _is_s3(name) for name in names):
        raise InvalidInputError("Files to import must be local, or at s3://bucket/key.")
    return names


def find_files(
    paths: Any, columns: Columns, endpoint_url: str | None, buckets: Buckets
) -> list[File]:
    """The files that the paths name, with each folder's in order of name."""

    def local(name: str) -> File:
        name = os.path.abspath(Path(name).expanduser())  # noqa: PTH100 - a link keeps its suffix.
        if (version := _local_version(name)) is None:
            raise NotFoundError(f"There is no file {name}.")
        return File(name, *version, columns, None)

    def remote(uri: str) -> list[File]:
        named = uri.count("/") > 2 and not uri.endswith("/")
        if named and (entry := buckets.entry(uri, endpoint_url)):
            return [File(*entry, columns, endpoint_url)]
        entries = buckets.entries(uri.removesuffix("/"), endpoint_url)
        inside = {entry.uri.rpartition("/")[2]: entry for entry in entries}
        return [
            File(*inside[name], columns, endpoint_url) for name in to_read(uri, inside, columns)
        ]

    def find(name: str) -> list[File]:
        return remote(name) if _is_s3(name) else list(map(local, local_files(name, columns)))

    files = [file for found in spread(find, _names(paths), 16) for file in found]
    name, count = Counter(file.name for file in files).most_common(1)[0]
    if count > 1:
        raise InvalidInputError(f"{name} is given {count} times. Give each file once.")
    return files
