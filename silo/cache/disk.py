"""The disk tier: files under a byte budget, private to the user and shared by their processes.

Nothing here raises for a disk that is full or unwritable: the file is just not kept. Callers check
what they read, so files are not synced.
"""

import logging
import os
import secrets
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from silo.arrays import Bytes, Ints
from silo.errors import CorruptDataError, UnavailableError
from silo.forks import renew_now_and_in_children
from silo.meter import Meter
from silo.store.folder import locked, read_file

log = logging.getLogger(__name__)

IDLE_SECONDS = 600.0
_TOUCH_SECONDS = 10.0
_LOCK_SECONDS = 2.0


class Disk:
    def __init__(self, folder: Path, budget: int) -> None:
        self.folder = folder / f"sections-{os.getuid()}"
        self.budget = budget
        self._prefix = f"{self.folder}/"
        self._touched: dict[str, float] = {}
        self._private = False
        renew_now_and_in_children(self)

    def renew(self) -> None:
        self._turn = threading.Lock()

    def _usable(self) -> bool:
        """Whether the folder exists, is this user's own, and is closed to others."""
        if not self._private:
            with suppress(OSError):
                found = self.folder.lstat()
                if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid():
                    if found.st_mode & 0o077:
                        self.folder.chmod(0o700)
                    self._private = True
        return self._private

    def has(self, name: str) -> bool:
        return self._usable() and os.access(self._prefix + name, os.R_OK)

    def read(self, name: str, offsets: Ints, sizes: Ints, out: Bytes) -> bool:
        """Whether the ranges could be read into `out`."""
        if not self._usable():
            return False
        try:
            read_file(self._prefix + name, offsets, sizes, out)
        except OSError:
            return False
        except CorruptDataError:
            self.discard((name,))
            return False
        if (now := time.time()) - self._touched.get(name, 0) > _TOUCH_SECONDS:
            self._touched = self._touched if len(self._touched) < 100_000 else {}
            self._touched[name] = now
            with suppress(OSError):
                os.utime(self._prefix + name)
        return True

    def add(self, name: str, size: int, chunks: Iterable[Bytes], *, evict: bool) -> bool:
        """Keep a file if it fits. Without `evict`, only idle files make way for it."""
        if size > self.budget:
            return False
        draft = self.folder / f"{name}.{secrets.token_hex(4)}.draft"
        try:
            if not self._reserve(draft, size, time.time() - (0 if evict else IDLE_SECONDS)):
                return False
            with draft.open("r+b") as file:
                for chunk in chunks:
                    file.write(chunk.data)
            draft.replace(self.folder / name)
            return True
        except OSError as error:
            log.info("Not caching %s on disk: %s", name, error)
            return False
        finally:
            with suppress(OSError):
                draft.unlink()

    def _reserve(self, draft: Path, size: int, before: float) -> bool:
        """Make the draft at its full size, so that other processes count it."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._private = False
        if not self._usable():
            return False
        with self._tally() as tally:
            # The tally only overstates, so the folder is listed only when it may be full.
            stored = os.pread(tally, 8, 0)
            used = int.from_bytes(stored, "little") if stored else self.budget
            if used > self.budget - size:
                used = self._shrink(self.budget - size, before)
            if used + size > self.budget:
                return False
            # Nothing is opened with truncation, which makes ext4 flush the file as it closes.
            os.pwrite(tally, (used + size).to_bytes(8, "little"), 0)
            draft.touch(0o600, exist_ok=False)
            os.truncate(draft, size)
            return True

    @contextmanager
    def _tally(self) -> Iterator[int]:
        """The file that counts the bytes in use, locked against other processes."""
        tally = os.open(self.folder / ".used", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # Threads queue here, since dozens that poll the file's lock starve its holder.
            meter = Meter(_LOCK_SECONDS)
            with self._turn, locked(tally, meter):
                yield tally
        except UnavailableError:
            raise TimeoutError("another process holds the cache's lock") from None
        finally:
            os.close(tally)

    def _files(self) -> list[tuple[float, int, Path]]:
        files = []
        for path in self.folder.glob("[!.]*"):
            with suppress(FileNotFoundError):
                found = path.stat()
                files.append((found.st_mtime, found.st_size, path))
        return sorted(files)

    def _shrink(self, target: int, before: float) -> int:
        """Delete the files used longest ago, if that reaches the target. Returns the bytes left."""
        files = self._files()
        used = sum(size for _, size, _ in files)
        if sum(size for touched, size, _ in files if touched > before) <= target:
            for _, size, path in files:
                if used <= target:
                    break
                path.unlink(missing_ok=True)
                used -= size
        return used

    def discard(self, prefixes: tuple[str, ...]) -> None:
        """Delete files by the start of their names."""
        with suppress(OSError):
            for path in self.folder.iterdir() if self._usable() else ():
                if path.name.startswith(prefixes):
                    path.unlink(missing_ok=True)
