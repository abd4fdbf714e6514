"""Keep a collection in shape: after each write, and when its user asks."""

import logging
import random
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import MissingObjectError, SiloError
from silo.format.columns import NULLS
from silo.format.model import Manifest, now
from silo.meter import Meter
from silo.write import compaction, mean, vacuum
from silo.write.upload import StartOverError, persist

log = logging.getLogger(__name__)

_MOST_JOBS = 8
_LONGEST_REST, _MOST_WAITING = 12, 32


def drop_copy(catalog: Catalog, threads: int, meter: Meter) -> None:
    """Make it a collection without `rescore`, whose copy goes as soon as its codec is settled."""

    def change(snapshot: Snapshot) -> Manifest | None:
        return replace(snapshot.manifest, rescore=False) if snapshot.manifest.rescore else None

    def settle(snapshot: Snapshot) -> None:
        if snapshot.manifest.turnover:
            snapshot = mean.measure(catalog, snapshot, meter)
        if job := compaction.recoding(snapshot.manifest):
            compaction.run(catalog, snapshot, job, threads, meter)

    with catalog.upkeep:
        catalog.commit(change, meter)
        persist(catalog, settle, meter)


def _without_unused_names(snapshot: Snapshot, meter: Meter) -> Manifest | None:
    """Only `compact` does this, so that no working filter begins to fail after a write."""
    root = snapshot.manifest
    parts = snapshot.parts(root.segments, meter)
    unused = set(root.schema).difference(*(part.shard.columns for part in parts))
    for part in (part for part in parts if unused and NULLS in part.shard.columns):
        rows = np.arange(part.shard.documents)
        given = documents.values_of(snapshot.reader, part, NULLS, rows, meter)
        unused.difference_update(*filter(None, given))
    schema = {name: kind for name, kind in root.schema.items() if name not in unused}
    return replace(root, schema=schema) if unused else None


def compact(catalog: Catalog, threads: int, meter: Meter) -> None:
    def work(snapshot: Snapshot) -> None:
        if job := compaction.thorough(snapshot.manifest):
            snapshot = compaction.run(catalog, snapshot, job, threads, meter)
        if snapshot.manifest.turnover:  # So that no trace of a deleted vector stays in the root.
            mean.measure(catalog, snapshot, meter)

    with catalog.upkeep:
        persist(catalog, work, meter)
        catalog.commit(lambda snapshot: _without_unused_names(snapshot, meter), meter)


def _owed(catalog: Catalog, root: Manifest) -> compaction.Job | None:
    """Writers all find the same merge due. One that has lost it leaves the next few to others."""
    if catalog.resting and len(root.segments) < _MOST_WAITING:
        catalog.resting -= 1
        return compaction.recoding(root)
    return compaction.due(root)


def after_write(
    catalog: Catalog, snapshot: Snapshot, threads: int, forget: Callable[[tuple[str, ...]], None]
) -> None:
    """Do the rewrites and the vacuum that are due. The write before it stands, whatever happens."""
    if not catalog.upkeep.acquire(blocking=False):
        return
    meter = Meter()
    try:
        for _ in range(_MOST_JOBS):
            try:
                if mean.blurred(snapshot.manifest):
                    snapshot = mean.measure(catalog, snapshot, meter)
                if (job := _owed(catalog, snapshot.manifest)) is None:
                    break
                snapshot = compaction.run(catalog, snapshot, job, threads, meter)
            except (StartOverError, MissingObjectError):
                old, snapshot = snapshot, catalog.snapshot(meter)
                if snapshot.tag == old.tag:
                    raise
                catalog.resting = random.randint(2, _LONGEST_REST)
        if now() - snapshot.manifest.swept > vacuum.GRACE_MS:
            forget(tuple(vacuum.vacuum(catalog, vacuum.GRACE_MS, False, meter).objects))
    except (SiloError, StartOverError) as error:
        log.warning("Upkeep of %r is left for a later write: %s", catalog.name, error)
    finally:
        catalog.upkeep.release()
