"""The sizes and places of the tiers, and their defaults."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from silo.cache.disk import Disk
from silo.cache.reader import Reader
from silo.store import Store


@dataclass(frozen=True)
class Budgets:
    """What a user asked of the tiers. None takes a default from the machine that opens them."""

    memory: int | None = None
    cache_dir: str | None = None
    disk: int | None = None
    sharers: int = 1
    """How many workers share the default memory of one machine."""

    def ram(self) -> int:
        return _machine_memory() // 4 // self.sharers if self.memory is None else self.memory

    def folder(self) -> Path:
        folder = Path(self.cache_dir).expanduser() if self.cache_dir else user_cache_path("silo")
        return folder.absolute()

    def open(self, store: Store) -> Reader:
        memory = self.ram()
        # A folder is local already, unless the user says otherwise by asking for the tier.
        if self.disk == 0 or not (store.remote or self.cache_dir or self.disk):
            return Reader(store, memory, None)
        folder = self.folder()
        return Reader(store, memory, Disk(folder, self.disk or _default_disk(folder)))


def _machine_memory() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total


def _default_disk(folder: Path) -> int:
    for place in (folder, *folder.parents):
        with suppress(OSError):
            return min(32 << 30, shutil.disk_usage(place).free // 4)
    return 0
