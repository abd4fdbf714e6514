"""Create and drop collections."""

import secrets

from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import CorruptDataError, NotFoundError
from silo.format.model import FORMAT, OBJECT, Manifest, now
from silo.meter import Meter


def create(
    catalog: Catalog,
    dim: int,
    shard_vectors: int,
    rescore: bool,
    meter: Meter,
    model: str | None = None,
) -> tuple[Manifest, bool]:
    """The collection's root, and whether this call made it."""
    root = Manifest(FORMAT, secrets.token_hex(6), dim, shard_vectors, rescore, now(), model=model)
    commit = secrets.token_bytes(8)
    while (before := catalog.read(meter)) is None or before.manifest.dropped:
        if catalog.swap(before, root, commit, meter):
            return root, True
    return before.manifest, False


def _tombstone(uid: str) -> Manifest:
    return Manifest(FORMAT, uid, 1, 1, False, now(), dropped=True)


def drop_unused(catalog: Catalog, uid: str, meter: Meter) -> None:
    """Drop the collection `uid` unless it has documents, or an import that runs or can resume."""

    def change(snapshot: Snapshot) -> Manifest | None:
        root = snapshot.manifest
        return None if root.uid != uid or root.documents or root.leases else _tombstone(uid)

    if catalog.commit(change, meter).manifest.dropped:
        _sweep(catalog, meter)


def _bury(catalog: Catalog, meter: Meter) -> str:
    """Leave a tombstone, so that no stalled writer can commit. Returns the uid that it ended."""
    uid = ""

    def tombstone(snapshot: Snapshot) -> Manifest:
        nonlocal uid
        uid = snapshot.manifest.uid
        return _tombstone(uid)

    try:
        catalog.commit(tombstone, meter)
    except CorruptDataError:  # Otherwise the name could never be used again.
        found = catalog.store.get(catalog.key, meter)
        assert found is not None
        root = Manifest(FORMAT, secrets.token_hex(6), 1, 1, False, now())
        before = Snapshot(catalog.name, root, found.tag, catalog.reader)
        if not catalog.swap(before, tombstone(before), secrets.token_bytes(8), meter):
            return _bury(catalog, meter)
    return uid


def _sweep(catalog: Catalog, meter: Meter) -> list[str]:
    """Delete the objects of dropped collections, and return their names."""
    names = [name for name, _ in catalog.store.objects(catalog.folder, meter)]
    # Read after listing: any other uid in the listing is of a collection dropped earlier.
    if (current := catalog.read(meter)) is None:
        return []
    alive = None if current.manifest.dropped else current.manifest.uid
    dead = [n for n in names if (match := OBJECT.fullmatch(n)) and match["collection"] != alive]
    catalog.store.delete((f"{catalog.folder}/{name}" for name in dead), meter)
    return dead


def drop(catalog: Catalog, meter: Meter) -> str:
    """Drop a collection, or finish a drop that was cut short. Returns the collection's uid."""
    try:
        uid = _bury(catalog, meter)
    except NotFoundError:
        if not (dead := _sweep(catalog, meter)):
            raise
        return dead[0].partition("-")[0]
    _sweep(catalog, meter)
    return uid
