"""The objects that one write uploads, and the fence that keeps a vacuum off them."""

import itertools
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from silo.catalog.catalog import COMMIT_SECONDS, Catalog, stem
from silo.catalog.snapshot import Snapshot
from silo.errors import ConflictError, SiloError
from silo.format.model import Manifest, now
from silo.meter import Meter
from silo.store import Stream

T = TypeVar("T")

LEASE_MS = 24 * 3_600_000
RENEW_MS = 600_000
_FEWEST_TRIES = 3


class StartOverError(Exception):
    """What was uploaded can no longer be committed. The argument says why."""


class Upload:
    """Objects are named for when the upload began, which is the time that a vacuum goes by."""

    def __init__(self, catalog: Catalog, root: Manifest, meter: Meter) -> None:
        self.catalog, self.root, self.meter = catalog, root, meter
        self.token = secrets.token_hex(8)
        self.started = self._renewed = max(now(), root.cutoff)
        self._numbers = itertools.count()
        self._renewing = threading.Lock()
        self._leased = False

    def __enter__(self) -> Self:
        """Where vacuums have lately been quicker than writes, take a lease before uploading."""

        def change(snapshot: Snapshot) -> Manifest:
            self.started = max(self.started, snapshot.manifest.cutoff)
            return self._with_lease(snapshot)

        if now() - self.catalog.overtaken < RENEW_MS:
            self.catalog.commit(change, self.meter)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """The lease of a failed upload would keep its objects for a day."""

        def change(snapshot: Snapshot) -> Manifest | None:
            root = snapshot.manifest
            return self._without_lease(root) if self.token in root.leases else None

        if failure and self._leased:
            with suppress(SiloError):
                self.catalog.commit(change, self.meter)

    def name(self) -> str:
        return stem(self.root, self.started, self.token, next(self._numbers))

    def put(self, name: str, data: Any) -> None:
        with self._renewing:
            if now() - self._renewed > RENEW_MS:
                self.lease()
        body = data if isinstance(data, Stream) else memoryview(data)
        self.catalog.store.put(f"{self.catalog.folder}/{name}", body, self.meter)

    def lease(self) -> None:
        """Keep vacuums off this upload for a day. A long upload does this by itself."""
        self.catalog.commit(self._with_lease, self.meter, queue=False)
        self._renewed = now()

    def _with_lease(self, snapshot: Snapshot) -> Manifest:
        root, self._leased = self.admit(snapshot.manifest), True
        return replace(root, leases=root.leases | {self.token: now() + LEASE_MS})

    def _without_lease(self, root: Manifest) -> Manifest:
        return replace(root, leases={k: end for k, end in root.leases.items() if k != self.token})

    def admit(self, root: Manifest) -> Manifest:
        """`root` without this upload's lease, if the upload may still enter it."""
        if root.uid != self.root.uid:
            raise StartOverError("the collection was dropped and created again")
        if self.started < root.cutoff and self.token not in root.leases:
            self.catalog.overtaken = now()
            raise StartOverError("a vacuum with a short grace period collected the upload")
        return self._without_lease(root)


def persist(catalog: Catalog, work: Callable[[Snapshot], T], meter: Meter) -> T:
    """Run a write on the current version, from the start again as often as it asks."""
    give_up, tries = time.monotonic() + COMMIT_SECONDS, 0
    while True:
        started, tries = time.monotonic(), tries + 1
        try:
            return catalog.reading(work, meter)
        except StartOverError as error:
            if tries >= _FEWEST_TRIES and time.monotonic() > give_up:
                raise ConflictError(
                    f"The write to {catalog.name!r} started over {tries} times, last because "
                    f"{error}. Nothing was written. Try again."
                ) from None
        time.sleep(random.random() * min(tries * (time.monotonic() - started), 1))
