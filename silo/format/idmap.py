"""A segment's id map: a hash table from id to ordinal, read one bucket at a time.

An integer's key is a one-to-one mix of it. A string's key is its 96-bit BLAKE2 hash, which
stands for the string itself.
"""

from hashlib import blake2b
from typing import Any

import numpy as np

from silo.arrays import Array, Bytes, Ints, bounds
from silo.format.model import checksum, damaged

_KEY = np.dtype("S12")
_ENTRY = np.dtype([("key", _KEY), ("ordinal", "<i4")])
_ENTRIES_A_BUCKET = 256
_SUM = 4


def keys_of(ids: list[Any]) -> Array:
    if not ids or isinstance(ids[0], str):
        hashes = b"".join([blake2b(id_.encode(), digest_size=12).digest() for id_ in ids])
        return np.frombuffer(hashes, _KEY)
    mixed = np.array(ids, np.int64).view(np.uint64)
    for shift, odd in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(odd)
    keys = np.zeros(len(ids), [("mixed", ">u8"), ("rest", "u4")])
    keys["mixed"] = mixed
    return keys.view(_KEY)


def buckets_of(keys: Array, buckets: int) -> Ints:
    """Rises with the key, so that entries in key order are in bucket order too."""
    leading = np.ascontiguousarray(keys).view(">u4")[::3]
    return leading.astype(np.int64) * buckets >> 32


def build(keys: Array, ordinals: Ints) -> Bytes:
    """The map, one bucket a row: a checksum, the entries in key order, and empty entries."""
    words = np.ascontiguousarray(keys).view([("high", ">u8"), ("low", ">u4")])
    order = np.argsort(words["high"].astype(np.uint64))
    if (np.diff(words["high"][order]) == 0).any():
        order = np.argsort(keys)
    keys, ordinals = keys[order], ordinals[order]
    if (keys[1:] == keys[:-1]).any():
        raise RuntimeError("Two documents of one segment have the same key.")
    count = -(-len(keys) // _ENTRIES_A_BUCKET)
    homes = buckets_of(keys, count)
    sizes = np.bincount(homes, minlength=count)
    entries = np.full((count, sizes.max()), np.array((b"", -1), _ENTRY))
    slots = np.arange(len(keys)) - bounds(sizes)[homes]
    entries["key"][homes, slots], entries["ordinal"][homes, slots] = keys, ordinals
    rows = entries.view(np.uint8)
    sums = np.array([checksum(row, bucket) for bucket, row in enumerate(rows)], "<u4")
    return np.hstack([sums.view(np.uint8).reshape(-1, _SUM), rows])


def decode(data: Bytes, buckets: Ints, name: str) -> tuple[Array, Ints]:
    """The keys in some buckets, in order, and their ordinals."""
    rows = data.reshape(len(buckets), -1)
    for bucket, row in zip(buckets.tolist(), rows, strict=True):
        if checksum(row[_SUM:], bucket) != int.from_bytes(row[:_SUM], "little"):
            raise damaged(name)
    entries = np.ascontiguousarray(rows[:, _SUM:]).view(_ENTRY).reshape(-1)
    entries = entries[entries["ordinal"] >= 0]
    return np.ascontiguousarray(entries["key"]), entries["ordinal"].astype(np.int64)


def find(keys: Array, stored: Array, ordinals: Ints) -> Ints:
    """Each key's ordinal among decoded entries, or -1."""
    if not len(stored):
        return np.full(len(keys), -1)
    at = np.minimum(np.searchsorted(stored, keys), len(stored) - 1)
    return np.where(stored[at] == keys, ordinals[at], -1)
