"""What searches read from an S3 server, and where it is kept."""

from datetime import timedelta

import pytest

import silo
from bench.proxy import proxy
from silo.cache import promoter, tiers
from silo.local_s3 import BUCKET
from silo.meter import Meter
from silo.threads import spread
from tests.topics import DIM, topical

GIVEN, QUERIES = topical()


@pytest.fixture(scope="module")
def remote(moto):
    place = {"uri": f"s3://{BUCKET}/tiers", "endpoint_url": moto}
    with silo.connect(**place, disk=0) as db:
        collection = db.create("c", DIM, shard_vectors=70_000)
        collection.upsert(range(len(GIVEN)), GIVEN)
        return place, collection.search(QUERIES[0]), collection.info()["bytes"]


@pytest.fixture
def ranged(monkeypatch):
    """Make requests cheap, so that these small shards are read as large ones are."""
    monkeypatch.setattr(tiers, "_REQUEST_BYTES", 64)
    monkeypatch.setattr(promoter, "DELAY_SECONDS", 0)


def test_counted_bytes_are_the_servers_and_a_warm_search_reads_none(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(promoter, "DELAY_SECONDS", 60)
    place, expected, _ = remote
    with (
        proxy(place["endpoint_url"]) as counter,
        silo.connect(place["uri"], endpoint_url=counter.endpoint, cache_dir=tmp_path) as db,
    ):
        collection = db.open("c")
        counter.take()
        cold, served = collection.search(QUERIES[0]), counter.take()
        assert (cold.stats.bytes_read, cold.stats.requests) == (served.bytes_read, served.requests)
        assert cold.stats.cold_shards == cold.stats.shards == 3
        collection.warm()
        warm = collection.search(QUERIES[0])
    assert (warm.stats.bytes_read, warm.stats.requests, warm.stats.cold_shards) == (0, 1, 0)
    assert cold == warm == expected


def test_concurrent_queries_fetch_a_shard_once(remote):
    def read(queries):
        with silo.connect(**remote[0], disk=0) as db:
            collection = db.open("c")
            found = spread(lambda query: collection.search(query, exact=True, rescore=0), queries)
        return sum(result.stats.bytes_read for result in found)

    assert read(QUERIES[:8]) == read(QUERIES[:1])


def test_the_disk_tier_is_warm_after_a_restart_until_evicted(remote, tmp_path):
    place, expected, _ = remote
    with silo.connect(**place, cache_dir=tmp_path) as db:
        db.open("c").warm()
    with silo.connect(**place, cache_dir=tmp_path, memory="100KB") as db:
        collection = db.open("c")
        found = collection.search(QUERIES[0])
        assert (found, found.stats.bytes_read) == (expected, 0)
        collection.evict()
        assert not list(tmp_path.glob("*/[!.]*"))
        assert collection.search(QUERIES[0]).stats.cold_shards == 3


def test_shards_in_use_are_promoted_and_counted_apart(remote, tmp_path, ranged):
    place, expected, sizes = remote
    with silo.connect(**place, cache_dir=tmp_path) as db:
        collection = db.open("c")
        cold = collection.search(QUERIES[0])
        db._connection.reader.promoter.wait()
        assert cold == expected
        assert db.background_bytes_read == pytest.approx(sizes["bits"] + sizes["int8"], rel=0.01)
        assert collection.search(QUERIES[1]).stats.bytes_read == 0


def test_a_cold_search_reads_the_index_and_only_its_shortlist(tmp_path, ranged, monkeypatch):
    monkeypatch.setattr(promoter, "DELAY_SECONDS", 60)
    with silo.connect(tmp_path) as db:
        collection = db.create("c", DIM, rescore=False)
        collection.upsert(range(len(GIVEN)), GIVEN)
        sizes, stats = collection.info()["bytes"], collection.search(QUERIES[0]).stats
    shortlist = stats.documents_scored * GIVEN.shape[1] * DIM // 8
    assert shortlist < sizes["bits"] / 4
    assert 0 < stats.bytes_read - sizes["index"] - shortlist < sizes["ids"]


def test_the_budgets_hold(remote, tmp_path):
    place, expected, sizes = remote
    with silo.connect(**place, cache_dir=tmp_path, disk="3MB", memory=sizes["bits"] // 2) as db:
        db.open("c").warm()
        assert db.open("c").search(QUERIES[0]) == expected
        assert 0 < db._connection.reader.memory.used <= sizes["bits"] // 2
    assert sizes["bits"] < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 3e6


def test_an_unusable_cache_folder_fails_no_search(remote, tmp_path):
    (tmp_path / "file").touch()
    with silo.connect(**remote[0], cache_dir=tmp_path / "file" / "cache") as db:
        db.open("c").warm()
        assert db.open("c").search(QUERIES[0]) == remote[1]


def test_a_small_collection_is_fetched_beside_its_index_and_the_manifest_check(remote):
    place, expected, _ = remote
    with (
        proxy(place["endpoint_url"], latency=0.5, log=True) as link,
        silo.connect(place["uri"], endpoint_url=link.endpoint, disk=0) as db,
    ):
        collection = db.open("c")
        link.take()
        found, traffic = collection.search(QUERIES[0], rescore=0), link.take()
    assert found.ids[0] == expected.ids[0]
    assert (traffic.requests, traffic.round_trips) == (10, 1)


def test_a_search_begun_on_an_old_version_answers_from_the_current_one(s3_place):
    with silo.connect(**s3_place) as db, silo.connect(**s3_place) as rival:
        mine, theirs = db.create("c", DIM), rival.open("c")
        mine.upsert([0], GIVEN[:1], [{"old": 1}])

        def after(change, **options):
            for _ in range(2):
                mine.search(QUERIES[0])
            mine.evict()
            change()
            return mine.search(QUERIES[0], **options).ids

        assert after(lambda: theirs.upsert([1], GIVEN[1:2])) == [0, 1]
        assert after(lambda: theirs.upsert([2], GIVEN[2:3], [{"new": 1}]), where={"new": 1}) == [2]
        assert after(lambda: (theirs.delete([1, 2]), theirs.vacuum(timedelta(0)))) == [0]
        with pytest.raises(silo.InvalidInputError, match="absent"):
            after(lambda: None, where={"absent": 1})
        with pytest.raises(silo.NotFoundError, match="no collection"):
            after(lambda: rival.drop("c"))


def test_a_search_that_starts_again_keeps_its_arguments_and_reports_one_version(s3_place):
    with silo.connect(**s3_place) as db, silo.connect(**s3_place) as rival:
        mine, theirs = db.create("c", DIM), rival.open("c")
        mine.upsert(range(4), GIVEN[:4], [{"n": n} for n in range(4)])
        len(mine)
        theirs.delete([3])
        theirs.compact()
        where = {"$and": [{"n": {"$nin": iter([0]), "$not": {"$in": iter([1])}}}]}
        found = mine.search(QUERIES[0], where=where, select=iter(["n"]))
    assert [hit.attributes for hit in found] == [{"n": 2}]
    stats = found.stats
    assert (stats.shards, stats.cold_shards) == (1, 1)
    assert (stats.documents_scored, stats.documents_rescored) == (1, 1)


def test_bits_are_not_fetched_early_where_the_index_would_evict_them(remote):
    place, _, stored = remote
    with silo.connect(**place, disk=0, memory=stored["bits"] + stored["index"] // 2) as db:
        catalog = db.open("c")._connection.catalog("c")
        parts = catalog.snapshot(Meter()).view(Meter()).parts
        assert catalog.reader.will_hydrate(parts, 100) == []
        assert catalog.reader.will_hydrate(parts[:1], 100) == [parts[0]]
