"""Rows of bytes that wait in a nameless temporary file, so that RAM need not hold a shard."""

import math
import mmap
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np

from silo.arrays import Bytes
from silo.errors import UnavailableError

_IN_RAM, _ON_DISK = 32 << 20, 32 << 30


@dataclass(frozen=True)
class Filed:
    """Stands for a matrix, which can be sliced by rows while it stays in the file."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, int]

    def __getitem__(self, rows: slice) -> "Filed":
        (first, end, _), width = rows.indices(self.shape[0]), self.shape[1]
        return Filed(self.file, self.offset + first * width, (end - first, width))

    def read(self, mapped: bool = False) -> Bytes:
        """`mapped` rows go back to the system once freed. A heap would keep a shard's worth."""
        room = mmap.mmap(-1, math.prod(self.shape), mmap.MAP_PRIVATE) if mapped else None
        rows: Bytes = np.ndarray(self.shape, np.uint8, room)
        cause = "it is cut short"
        try:
            if os.preadv(self.file.fileno(), [rows.data], self.offset) == rows.size:
                return rows
        except OSError as error:
            cause = error.strerror or str(error)
        raise UnavailableError(
            f"Cannot read back a temporary file in {tempfile.gettempdir()}: {cause}. Nothing was "
            "committed. Try again, with TMPDIR set to another folder."
        )


def loaded(rows: Bytes | Filed) -> Bytes:
    return rows.read() if isinstance(rows, Filed) else rows


class Scratch:
    """Safe to share between threads. It takes up to a quarter of the temporary folder's room."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._held = self._size = self._room = 0
        self._lock = threading.Lock()

    def spares(self, size: int) -> bool:
        """Whether these bytes are among the first, which are too few to be worth a file."""
        with self._lock:
            self._held += size
            return self._held <= _IN_RAM

    def _reserve(self, size: int) -> int | None:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="silo-")  # noqa: SIM115
                self._room = min(_ON_DISK, shutil.disk_usage(tempfile.gettempdir()).free // 4)
            if self._size + size > self._room:
                return None
            self._size += size
            return self._size - size

    def write(self, rows: Bytes) -> Filed | None:
        """None if there is no room, or the file cannot be written."""
        with suppress(OSError):
            if (offset := self._reserve(rows.size)) is not None and self._file:
                done = os.pwrite(self._file.fileno(), rows.data, offset)
                return Filed(self._file, offset, rows.shape) if done == rows.size else None
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()
