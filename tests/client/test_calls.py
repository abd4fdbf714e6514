"""Each public call, on good input."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import silo
from tests.model import DIM, NOW, QUERY, Model, maxsim, unit, vectors


@pytest.fixture
def model(db):
    model = Model(db.create("c", DIM, shard_vectors=20))
    rows = [{"n": n, "group": n % 4} for n in range(30)]
    model.upsert([f"d{n:02}" for n in range(30)], vectors(30), rows)
    return model


@pytest.fixture
def c(model):
    return model.collection


def test_the_life_of_a_collection_on_each_store(place):
    with silo.connect(**place) as db:
        assert db.list() == []
        model = Model(db.create("b", DIM, shard_vectors=20))
        db.create("a", 8)
        model.check()
        model.upsert(list(range(12)), vectors(12), [{"n": n} for n in range(12)])
        model.update([3], [{"m": "x"}])
        model.delete([1, 2, 99])
        model.collection.compact()
        assert model.collection.vacuum(NOW).objects
    with silo.connect(**place) as db:
        model.check(db.open("b"))
        assert db.open("b").verify().bytes == db.open("b").info()["bytes"]["total"]
        assert db.list() == ["a", "b"]
        db.drop("b")
        assert db.list() == ["a"]
        for call in (db.open, db.drop):
            with pytest.raises(silo.NotFoundError, match="no collection named 'b'"):
                call("b")


def test_creating_a_name_that_is_taken(db, c):
    with pytest.raises(silo.ConflictError, match="exist_ok"):
        db.create("c", DIM)
    with pytest.raises(silo.InvalidInputError, match="dim=24"):
        db.create("c", DIM + 1, exist_ok=True)
    assert len(db.create("c", DIM, exist_ok=True)) == 30


def test_a_closed_database_says_so(db, c):
    db.close()
    for call in (db.list, c.count, lambda: c.search(QUERY), lambda: c.delete(["d01"])):
        with pytest.raises(silo.InvalidInputError, match="closed"):
            call()


def test_a_result_is_a_sequence_with_stats(c):
    result = c.search(QUERY, k=3, select=["n"])
    assert [hit.id for hit in result] == result.ids == [f"d{h.attributes['n']:02}" for h in result]
    assert result.to_arrow().to_pydict() == {
        "id": result.ids,
        "score": result.scores,
        "n": [hit.attributes["n"] for hit in result],
    }
    assert c.search(QUERY)[0].attributes == {}
    assert result.stats.shards == c.info()["shards"] > 1
    assert result.stats.documents_scored == 30


def test_batches_and_async_searches_equal_single_ones(c):
    queries, options = vectors(4, seed=5), {"k": 4, "where": {"group": 1}, "select": "*"}
    singly = [c.search(query, **options) for query in queries]
    assert c.search_batch(queries, **options) == singly
    assert asyncio.run(c.asearch(queries[0], **options)) == singly[0]
    assert c.search_batch([]) == []


@pytest.mark.parametrize("keyword", ["filter", "only"])
def test_an_unknown_keyword_is_a_type_error(c, keyword):
    with pytest.raises(TypeError, match=f"search_batch.*{keyword}"):
        c.search_batch([QUERY], **{keyword: 1})
    with pytest.raises(TypeError, match=f"search.*{keyword}"):
        asyncio.run(c.asearch(QUERY, **{keyword: 1}))


def test_ties_go_by_id_across_shards(db):
    c = db.create("c", DIM, shard_vectors=8)
    c.upsert([5, 3, 9, -1, 7, 4], [QUERY] * 6)
    assert c.search(QUERY, k=4).ids == c.search(QUERY, k=4, rescore=0).ids == [-1, 3, 4, 5]


def test_rerank_scores_just_the_known_ids(c):
    wanted = [hit for hit in c.search(QUERY, k=30) if hit.id in ("d03", "d20")]
    assert c.rerank(QUERY, ["d20", "nobody", "d03", "d20"]) == wanted
    assert c.rerank(QUERY, []) == []


def test_get_keeps_the_order_asked(c):
    found = c.get(["d09", "nobody", "d01", "d09"], select=["n"])
    assert [(d.id, d.attributes) for d in found] == [(f"d0{n}", {"n": n}) for n in (9, 1, 9)]
    assert c.get([]) == []


def test_update_merges_attributes_and_keeps_scores(model, c):
    before = [c.search(QUERY, k=30, rescore=rescore) for rescore in (0, None)]
    model.update(["d29", "d00"], [{"n": None, "new": [1]}, {"n": 0.5}])
    model.check()
    assert [c.search(QUERY, k=30, rescore=rescore) for rescore in (0, None)] == before
    with pytest.raises(silo.NotFoundError, match="'nobody'"):
        c.update(["d01", "nobody"], [{"n": -1}] * 2)
    model.check()


def test_delete_by_filter_counts(c):
    assert c.delete(where={"group": 0, "n": {"$lt": 20}}) == 5
    assert c.delete(where={"group": 0, "n": {"$lt": 20}}) == 0
    assert (len(c), c.count({"group": 0})) == (25, 3)


def test_empty_writes_commit_nothing(db):
    c = db.create("c", DIM)
    c.upsert(range(2000), np.random.default_rng(0).standard_normal((2000, DIM)))
    version = c.info()["version"]
    c.upsert([], [])
    c.update([], [])
    assert c.delete([]) == 0
    assert c.info()["version"] == version


def test_scan_filters_selects_and_returns_vectors(model, c):
    model.upsert(["late"], vectors(1, seed=1), [{"group": 1.0, "extra": "x"}])
    table = pa.Table.from_batches(c.scan({"group": 1}, select=["group", "extra"], vectors=True))
    assert table.column_names == ["id", "vectors", "group", "extra"]
    assert len(table) == 9
    for row in table.to_pylist():
        given, attributes = model.documents[row["id"]]
        np.testing.assert_allclose(row["vectors"], unit(given), atol=0.01)
        assert row["extra"] == attributes.get("extra")


@pytest.mark.parametrize("rescore", [True, False])
def test_a_scan_without_a_match_still_has_its_schema(db, rescore):
    c = db.create("c", DIM, rescore=rescore)
    assert pa.Table.from_batches(c.scan()).to_pydict() == {"id": []}
    c.upsert([1], vectors(1), [{"n": 1}])
    full, empty = (pa.Table.from_batches(c.scan({"n": n}, vectors=True)) for n in (1, 2))
    assert (len(full), len(empty), empty.schema) == (1, 0, full.schema)


def test_reads_of_many_shards_at_once_on_s3(s3_place):
    with silo.connect(**s3_place) as db:
        model = Model(db.create("c", DIM, shard_vectors=20))
        model.upsert(list(range(30)), vectors(30), [{"n": n} for n in range(30)])
        model.update(list(range(29, 0, -2)), [{"m": n} for n in range(15)])
        model.check()


def test_a_look_up_reads_only_the_listing_that_it_needs(db, folder):
    c = db.create("c", DIM, shard_vectors=1)
    c.upsert(range(6), vectors(6), [{"n": n} for n in range(6)])
    (other,) = folder.glob("c/data/*.shards")
    c.upsert(range(6, 12), vectors(6), [{"n": n} for n in range(6, 12)])
    c.delete([8])
    other.unlink()
    c.evict()
    c.update([9], [{"n": -1}])
    assert [each.attributes["n"] for each in c.get([11, 8, 9, 6])] == [11, -1, 6]
    assert len(c.explain(QUERY, 10)) == len(QUERY)


def test_compact_forgets_names_that_no_document_has(model, c):
    model.upsert(["x", "y"], vectors(2), [{"gone": 1, "unset": None}, {"null": None}])
    model.delete(["x"])
    assert c.count({"gone": 1}) == 0
    c.compact()
    assert c.info()["attributes"].keys() == {"n", "group", "null"}
    with pytest.raises(silo.InvalidInputError, match="No document has"):
        c.count({"gone": 1})
    model.check()


def test_a_scan_stays_on_its_version(c):
    scan = c.scan()
    first = next(scan)
    c.delete(where={"n": {"$gte": 5}})
    c.compact()
    c.vacuum()
    assert len(first) + sum(map(len, scan)) == 30


def test_a_scan_overtaken_by_a_vacuum_is_not_called_damage(c):
    scan = c.scan()
    next(scan)
    c.delete(where={"n": {"$gte": 1}})
    c.vacuum(NOW)
    with pytest.raises(silo.UnavailableError, match="Scan again"):
        list(scan)


@pytest.mark.parametrize("rescore", [True, False])
def test_explain_counts_padding_rows_through_every_rewrite(db, rescore):
    c = db.create("c", DIM, rescore=rescore)
    padded = np.zeros((9, DIM), np.float32)
    padded[[7, 1, 4, 2]] = QUERY
    c.upsert(["a", "b"], [padded, QUERY])
    c.update(["a"], [{"n": 1}])
    c.compact()
    matches = c.explain(QUERY, "a")
    assert [match.position for match in matches] == [7, 1, 4, 2]
    assert sum(m.similarity for m in matches) == pytest.approx(c.search(QUERY)[0].score, abs=1e-4)
    assert c.get(["a"])[0].attributes == {"n": 1}
    with pytest.raises(silo.NotFoundError):
        c.explain(QUERY, "c")


@pytest.mark.parametrize(
    "values",
    [
        ["a", "b", "c", None, "d"],
        [1, 1.0, 2.5, 3, -0.0, 0],
        [float("nan"), -float("nan"), 1.0],
        [True, False],
    ],
    ids=repr,
)
def test_group_by_gives_the_best_of_each_group(db, values):
    c, given = db.create("c", DIM, shard_vectors=150), vectors(120)
    # Skewed, so that one round of candidates does not reach every group.
    order = np.argsort([-maxsim(QUERY, one) for one in given]).tolist()
    groups = {n: values[at * len(values) // 120] for at, n in enumerate(order)}
    c.upsert(range(120), given, [{"g": groups[n]} for n in range(120)])
    best = {}
    for hit in c.search(QUERY, k=120):
        best.setdefault(groups[hit.id] if groups[hit.id] == groups[hit.id] else "nan", hit)
    for k in (2, 10):
        assert c.search(QUERY, k=k, group_by="g") == list(best.values())[:k]


def test_warm_and_evict(s3_place, tmp_path):
    with silo.connect(**s3_place, cache_dir=tmp_path) as db:
        c = db.create("c", DIM)
        c.upsert(range(9), vectors(9))
        c.warm()
        warm = c.search(QUERY)
        assert (warm.stats.bytes_read, warm.stats.requests, warm.stats.cold_shards) == (0, 1, 0)
        c.evict()
        assert not list(tmp_path.glob("*/[!.]*"))
        cold = c.search(QUERY)
        assert cold == warm
        assert cold.stats.cold_shards == 1


def test_staleness_hides_only_the_writes_of_others(folder, c):
    with silo.connect(folder, max_staleness=3600) as db:
        stale = db.open("c")
        c.delete(["d00"])
        assert len(stale) == 30
        assert stale.delete(["d00", "d01"]) == 1
        assert len(stale) == 28


def test_threads_share_a_collection(db):
    c = db.create("c", DIM)
    c.upsert([-1], [QUERY])

    def work(thread):
        for step in range(8):
            id_ = 100 * thread + step
            c.upsert([id_, -2], vectors(2, seed=id_))
            c.update([-1], [{f"t{thread}": step}])
            assert c.search(QUERY, k=999).ids.count(id_) == 1
            assert step % 2 or c.delete([id_]) == 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(c) == 2 + 6 * 4
    assert c.get([-1])[0].attributes == {f"t{thread}": 7 for thread in range(6)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_its_parents_connection(place):
    with silo.connect(**place) as db:
        c = db.create("c", DIM, shard_vectors=10)
        c.upsert(range(9), vectors(9))
        before = c.search(QUERY)

        def work():
            c.evict()
            assert c.search(QUERY) == before
            c.upsert([99], [QUERY])

        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
        assert c.search(QUERY)[0].id == 99
