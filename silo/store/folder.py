"""A store in a POSIX folder."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from silo.arrays import Bytes, Ints
from silo.errors import CorruptDataError, NotFoundError, SiloError, UnavailableError
from silo.kernels.files import read_ranges
from silo.meter import Meter
from silo.store.base import Body, NotSwappedError, Store, Versioned, pieces_of

_LOCK = ".silo-lock"
_DRAFT = ".silo-draft"
_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def read_file(path: str, offsets: Ints, sizes: Ints, out: Bytes) -> int:
    """Read ranges of a file into `out`, back to back. Returns how many reads that took.

    Raises `OSError`, or `CorruptDataError` for a range past the file's end.
    """
    fd = os.open(path, os.O_RDONLY)
    try:
        whole, reads = read_ranges(fd, offsets, sizes, out) if len(offsets) > 1 else (0, 0)
        if whole == len(offsets):
            return reads
        # What the kernel left, a short read or a failure, is redone where it can be explained.
        rest = out[sizes[:whole].sum() :].data
        for start, size in zip(offsets[whole:].tolist(), sizes[whole:].tolist(), strict=True):
            while size:
                if not (got := os.preadv(fd, [rest[:size]], start)):
                    raise CorruptDataError(
                        f"{path} ends before byte {start + size}. Restore it from a backup."
                    )
                rest, start, size, reads = rest[got:], start + got, size - got, reads + 1
        return reads
    finally:
        os.close(fd)


def failure(error: OSError, path: str | Path) -> SiloError:
    """The public error for one from the file system."""
    return UnavailableError(
        f"Cannot use {path}: {error.strerror or error}. Check its permissions and free space."
    )


class FolderStore(Store):
    """Keys are paths under a folder, which the first write makes."""

    remote = False

    def __init__(self, root: str) -> None:
        self.uri = root
        self._root = root.rstrip("/") + "/"

    def get(self, key: str, meter: Meter, unless: str | None = None) -> Versioned | None:
        meter.remaining()
        path = self._root + key
        data = b""
        try:
            # Opening, unlike stat, makes a network file system check its cached attributes.
            fd = os.open(path, os.O_RDONLY)
            try:
                tag = _tag(os.fstat(fd))
                if tag == unless:
                    return None
                with open(fd, "rb", buffering=0, closefd=False) as file:
                    data = file.readall()
                return Versioned(data, tag)
            finally:
                os.close(fd)
        except OSError as error:
            raise _read_failure(error, path) from error
        finally:
            meter.count(1, len(data))

    def read(
        self, key: str, offsets: Ints, sizes: Ints, out: Bytes, meter: Meter
    ) -> list[Future[None]]:
        meter.remaining()
        if not out.size:
            return []
        reads, size = 1, 0
        try:
            reads, size = read_file(self._root + key, offsets, sizes, out), out.size
        except OSError as error:
            raise _read_failure(error, self._root + key) from error
        finally:
            meter.count(reads, size)
        return []

    def put(self, key: str, data: Body, meter: Meter) -> None:
        path = Path(self._root + key)
        with _request(path, meter):
            _make_folder(path.parent)
            with path.open("wb") as file:
                file.writelines(pieces_of(data))
                file.flush()
                os.fsync(file.fileno())
            _sync(path.parent)
        meter.count(written=data.nbytes)

    def swap(self, key: str, data: bytes, tag: str | None, meter: Meter) -> str:
        path = Path(self._root + key)
        with _request(path, meter):
            _make_folder(path.parent)
            lock = path.with_name(f".{path.name}{_LOCK}")
            with lock.open("ab") as held, locked(held.fileno(), meter):
                old = None
                with suppress(FileNotFoundError), path.open("rb") as file:
                    old = os.fstat(file.fileno())
                if tag != (old and _tag(old)):
                    raise NotSwappedError(refused=True)
                new = _replace(path, data, old.st_mtime_ns if old else 0)
                meter.count(written=len(data))
                try:
                    _sync(path.parent)
                except OSError as error:
                    raise NotSwappedError(refused=False) from error
                return new

    def objects(self, folder: str, meter: Meter) -> Iterator[tuple[str, int]]:
        path = self._root + folder
        found = []
        with _request(path, meter):
            for entry in _entries(path):
                with suppress(FileNotFoundError):
                    if entry.is_file() and not entry.name.endswith((_LOCK, _DRAFT)):
                        found.append((entry.name, entry.stat().st_size))
        return iter(found)

    def folders(self, meter: Meter) -> list[str]:
        with _request(self.uri, meter):
            return [entry.name for entry in _entries(self._root) if entry.is_dir()]

    def delete(self, keys: Iterable[str], meter: Meter) -> None:
        for key in keys:
            path = Path(self._root + key)
            with _request(path, meter), suppress(*_MISSING):
                path.unlink()

    def close(self) -> None:
        """A folder holds nothing open."""


@contextmanager
def _request(path: str | Path, meter: Meter) -> Iterator[None]:
    meter.remaining()
    meter.count(1)
    try:
        yield
    except OSError as error:
        raise failure(error, path) from error


def _read_failure(error: OSError, path: str) -> SiloError:
    if isinstance(error, _MISSING):
        return NotFoundError(f"{path} does not exist.")
    return failure(error, path)


def _tag(stat: os.stat_result) -> str:
    return f"{stat.st_mtime_ns}-{stat.st_size}-{stat.st_ino}"


def _entries(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except _MISSING:
        return []


@contextmanager
def locked(fd: int, meter: Meter) -> Iterator[None]:
    """Hold the exclusive lock of an open file."""
    while True:
        wait = 0 if meter.remaining() is None else fcntl.LOCK_NB
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | wait)
            break
        except BlockingIOError:
            time.sleep(0.001)
    try:
        yield
    finally:
        # Closing alone would leave the lock with any child forked meanwhile.
        fcntl.flock(fd, fcntl.LOCK_UN)


def _replace(path: Path, data: bytes, after_ns: int) -> str:
    """Rename a synced draft over `path`, and return its tag. The caller holds the lock."""
    draft = path.with_name(f".{path.name}{_DRAFT}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            fd = file.fileno()
            # Inodes are reused and clocks are coarse, so only a modification time that always
            # rises keeps a tag from coming back. The steps suit ever coarser file systems.
            for step in (1, 10**3, 10**7, 2 * 10**9):
                stamp = max(time.time_ns(), after_ns + step)
                os.utime(fd, ns=(stamp, stamp))
                if os.fstat(fd).st_mtime_ns > after_ns:
                    break
            else:
                raise OSError("the file system does not keep modification times")
            os.fsync(fd)
            tag = _tag(os.fstat(fd))
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return tag


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def _sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
