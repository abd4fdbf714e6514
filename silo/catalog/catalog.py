"""Read a collection's root, and commit to it by compare-and-swap."""

import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from operator import call
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from silo.cache.reader import Reader
from silo.catalog.snapshot import Snapshot
from silo.errors import (
    ConflictError,
    MissingObjectError,
    NotFoundError,
    SiloError,
    UnavailableError,
)
from silo.forks import renew_now_and_in_children
from silo.format.model import (
    DATA,
    ROOT,
    Manifest,
    Retired,
    Span,
    Stored,
    decode_root,
    encode_root,
    now,
)
from silo.meter import Meter
from silo.store import NotSwappedError
from silo.threads import spread

T = TypeVar("T")
Change = Callable[[Snapshot], Manifest | None]
"""The next manifest, or None to commit nothing. It runs again each time that a race is lost."""

COMMIT_SECONDS = 120.0
_COMMITS_KEPT = 256
_SWAP_TRIES = 6
_RETIRED_INLINE = 24
_READ_TRIES = 50


def stem(root: Manifest, started: int, upload: str, number: int) -> str:
    return f"{root.uid}-{started:012x}-{upload}-{number}"


class Catalog:
    def __init__(self, name: str, reader: Reader) -> None:
        self.name, self.reader, self.store = name, reader, reader.store
        self.key, self.folder = f"{name}/{ROOT}", f"{name}/{DATA}"
        self.overtaken = 0
        """When a vacuum last collected an upload of this process before it could commit."""
        self.resting = 0
        """For how many writes this process leaves merging to other writers."""
        self._latest: tuple[Snapshot, float] | None = None
        self._steady = False
        renew_now_and_in_children(self)

    def renew(self) -> None:
        self.upkeep = threading.Lock()
        """Held by the one thread that is compacting or vacuuming."""
        self._remembering = threading.Lock()
        self._committing = threading.RLock()

    def forget(self) -> None:
        self._latest = None

    def _remember(self, snapshot: Snapshot, checked: float) -> Snapshot:
        with self._remembering:
            old, new = self._latest and self._latest[0].manifest, snapshot.manifest
            if not old or old.uid != new.uid or old.version <= new.version:
                self._latest = snapshot, checked
        return snapshot

    def read(self, meter: Meter, staleness: float = 0) -> Snapshot | None:
        """The current root, even that of a dropped collection. None if there never was one."""
        latest, started = self._latest, time.monotonic()
        if latest and started - latest[1] < staleness:
            return latest[0]
        try:
            found = self.store.get(self.key, meter, latest[0].tag if latest else None)
        except NotFoundError:
            self.forget()
            return None
        self._steady = self.store.remote and not (found and latest)
        if found is None:
            assert latest is not None
            return self._remember(latest[0], started)
        manifest = decode_root(found.data, self.key)
        return self._remember(Snapshot(self.name, manifest, found.tag, self.reader), started)

    def snapshot(self, meter: Meter, staleness: float = 0) -> Snapshot:
        snapshot = self.read(meter, staleness)
        if snapshot is None or snapshot.manifest.dropped:
            if snapshot is None:
                self.store.folders(meter)  # Raises the better error if the bucket is missing.
            raise NotFoundError(f"There is no collection named {self.name!r} in {self.store.uri}.")
        return snapshot

    def _beside_check(
        self, work: Callable[[Snapshot], T], known: Snapshot, meter: Meter
    ) -> tuple[Snapshot, T | SiloError]:
        def guess() -> T | SiloError:
            try:
                return work(known)
            except SiloError as error:
                return error

        jobs: list[Callable[[], Any]] = [partial(self.snapshot, meter), guess]
        current, outcome = spread(call, jobs)
        return current, outcome

    def reading(
        self,
        work: Callable[[Snapshot], T],
        meter: Meter,
        staleness: float = 0,
        hopeful: bool = False,
    ) -> T:
        """Run `work` on one version, and again on a newer one if a vacuum has overtaken it.

        If `hopeful`, it starts on the version last seen while a remote store is asked whether that
        is still current, unless the last such check found a change.
        """
        latest, missed = self._latest, set()
        due = latest and time.monotonic() - latest[1] >= staleness
        if latest and due and hopeful and self._steady:
            snapshot, outcome = self._beside_check(work, latest[0], meter)
            if snapshot.tag == latest[0].tag and not isinstance(outcome, MissingObjectError):
                if isinstance(outcome, SiloError):
                    raise outcome
                return outcome
        else:
            snapshot = self.snapshot(meter, staleness)
        for _ in range(_READ_TRIES):
            try:
                return work(snapshot)
            except MissingObjectError as error:
                old, snapshot = snapshot, self.snapshot(meter)
                # A version that came after the object went would not name it, were that a vacuum.
                if snapshot.tag == old.tag or str(error) in missed:
                    raise
                missed.add(str(error))
        raise UnavailableError(
            f"Vacuums of {self.name!r} keep deleting what is being read. Give them a longer "
            "grace period."
        )

    def commit(self, change: Change, meter: Meter, *, queue: bool = True) -> Snapshot:
        """Apply a change once, and return the version that holds it or made it needless.

        This process's commits take turns, to spare lost races. One that another may be waiting
        for must not `queue`.
        """
        commit, give_up = secrets.token_bytes(8), time.monotonic() + COMMIT_SECONDS

        def attempt(before: Snapshot) -> Snapshot | None:
            if (after := change(before)) is None:
                return before
            return self.swap(before, self._retiring(before, after, meter), commit, meter)

        with self._committing if queue else nullcontext():
            while True:
                started = time.monotonic()
                if (done := self.reading(attempt, meter)) is not None:
                    return done
                if time.monotonic() > give_up:
                    raise ConflictError(
                        f"Other writers kept changing {self.name!r} for {COMMIT_SECONDS:.0f} s. "
                        "Nothing was written. Try again, with fewer and larger writes."
                    )
                time.sleep(random.random() * min(2 * (time.monotonic() - started), 0.25))

    def swap(
        self, before: Snapshot | None, after: Manifest, commit: bytes, meter: Meter
    ) -> Snapshot | None:
        """Replace `before`. None means that another commit did, and that this one never can."""
        version = before.manifest.version + 1 if before else 1
        commits = ((before.manifest.commits if before else b"") + commit)[-8 * _COMMITS_KEPT :]
        after = replace(after, version=version, commits=commits)
        data, refused = encode_root(after), True
        try:
            for tried in range(_SWAP_TRIES):
                started = time.monotonic()
                try:
                    tag = self.store.swap(self.key, data, before.tag if before else None, meter)
                    return self._remember(Snapshot(self.name, after, tag, self.reader), started)
                except NotSwappedError as error:
                    refused, cause = refused and error.refused, error.__cause__
                current = self.read(meter)
                if current is None and before is not None:
                    return None
                if current is None or (before and current.tag == before.tag):
                    if isinstance(cause, UnavailableError):  # The store has retried already.
                        raise cause
                    time.sleep(random.random() * 0.02 * 2**tried)
                    continue
                # A refusal may answer a retry of our own write, so look at who wrote that version.
                root = current.manifest
                at = len(root.commits) - 8 * (root.version - version + 1)
                if at < 0 and not refused:
                    raise UnavailableError("Too many commits have followed it to tell.")
                return current if at >= 0 and root.commits[at : at + 8] == commit else None
            raise UnavailableError(f"The store keeps turning down writes to {self.key}. Try again.")
        except UnavailableError as error:
            if refused:
                raise
            raise UnavailableError(
                f"{error} The commit to {self.name!r} is unconfirmed: it took effect whole or not "
                "at all. It is safe to repeat the call."
            ) from None

    def _retiring(self, before: Snapshot, after: Manifest, meter: Meter) -> Manifest:
        """Record when objects leave, since their grace period starts then."""
        after = replace(after, segments=tuple(s for s in after.segments if s.live))
        old = {segment.name: segment for segment in before.manifest.segments}
        gone = set()
        if after.copies == before.manifest.copies:
            added = [segment for segment in after.segments if segment.name not in old]
            for segment in after.segments:
                earlier = old.pop(segment.name, segment).deleted_earlier
                if earlier and earlier != segment.deleted_earlier:
                    gone.add(f"{earlier.name}.deleted")
        else:
            added = list(after.segments)
        if old and not after.dropped:
            kept = Snapshot(self.name, after, "", self.reader).objects(added, meter)
            gone |= before.objects(old.values(), meter).keys() - kept.keys()
        if not gone:
            return after
        retired = Retired(
            (*after.retired.entries, (now(), tuple(sorted(gone)))), after.retired.earlier
        )
        if sum(len(names) for _, names in retired.entries) > _RETIRED_INLINE:
            # The name's time bounds every entry in the chain, so a vacuum knows where to stop.
            times = [at for at, _ in retired.entries]
            stored = self.put_beside(after, "retired", msgspec.json.encode(retired), meter, *times)
            retired = Retired(earlier=stored)
        return replace(after, retired=retired)

    def put_beside(
        self, root: Manifest, suffix: str, data: bytes, meter: Meter, *not_before: int
    ) -> Stored:
        """Write an object for the commit that replaces `root`. No vacuum up to then can take it."""
        name = stem(root, max(now(), root.cutoff, *not_before), secrets.token_hex(8), 0)
        self.store.put(f"{self.folder}/{name}.{suffix}", memoryview(data), meter)
        return Stored(name, Span.of(data))
