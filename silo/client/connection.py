"""What a database and its collections share: the store, the caches and the workers."""

from silo.cache.budgets import Budgets
from silo.cache.reader import Reader
from silo.catalog.catalog import Catalog
from silo.errors import InvalidInputError
from silo.search.worker import Worker, Workers


class Connection:
    def __init__(
        self,
        reader: Reader,
        workers: Workers,
        threads: int,
        staleness: float,
        endpoint_url: str | None = None,
        budgets: Budgets | None = None,
    ) -> None:
        self.reader, self.workers, self.threads = reader, workers, threads
        self.staleness, self.endpoint_url = staleness, endpoint_url
        self.budgets = budgets or Budgets()
        self.on_ray = not isinstance(workers, Worker)
        self._catalogs: dict[str, Catalog] = {}
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise InvalidInputError("The database is closed. Call silo.connect again.")

    def catalog(self, name: str) -> Catalog:
        self.check_open()
        return self._catalogs.get(name) or self._catalogs.setdefault(
            name, Catalog(name, self.reader)
        )

    def discard(self, prefixes: tuple[str, ...]) -> None:
        """Empty objects from this process's caches and from the workers'."""
        if prefixes:
            self.reader.discard(prefixes)
            self.workers.discard(prefixes)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            try:
                self.workers.close()
            finally:
                self.reader.close()
                self.reader.store.close()
