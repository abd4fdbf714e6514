"""The staged search on synthetic data. Recall here guards against faults; it claims nothing."""

import numpy as np
import pytest

import silo
from silo.search import ranking
from tests.model import maxsim, unit, vectors
from tests.topics import DIM, topical


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A large shard, a smaller one with an index of its own, and one too small for any."""
    path, given = tmp_path_factory.mktemp("topics"), topical(6000)[0]
    with silo.connect(path) as db:
        collection = db.create("c", DIM)
        for first, end in ((0, 4900), (4900, 5900), (5900, 6000)):
            rows = [{"share": at % 1000} for at in range(first, end)]
            collection.upsert(range(first, end), given[first:end], rows)
    return path


@pytest.fixture(scope="module")
def collection(folder):
    with silo.connect(folder) as db:
        yield db.open("c")


@pytest.fixture(scope="module")
def sketched(tmp_path_factory):
    """Vectors of 128 dimensions, which a default search scores with a sketch."""
    wider = np.random.default_rng(1).standard_normal((DIM, 128), np.float32)
    given = topical(6000)[0][:2000] @ wider
    given /= np.linalg.norm(given, axis=2, keepdims=True)
    with silo.connect(tmp_path_factory.mktemp("wide")) as db:
        db.create("c", 128).upsert(range(2000), given)
        assert db.open("c").info()["bytes"]["index"]
        yield db.open("c"), given


QUERIES = topical(6000)[1]


def recall(collection, **options):
    found = collection.search_batch(QUERIES, **options)
    exact = collection.search_batch(QUERIES, exact=True, **options)
    return np.mean([len({*a.ids} & {*b.ids}) / len(b) for a, b in zip(found, exact, strict=True)])


def test_the_index_scores_few_documents_and_finds_what_a_scan_does(collection):
    assert np.median([r.stats.documents_scored for r in collection.search_batch(QUERIES)]) < 1500
    assert collection.search(QUERIES[0], exact=True).stats.documents_scored == 6000
    assert recall(collection) >= 0.97


def test_documents_in_smaller_shards_are_found_as_well(collection):
    given = topical(6000)[0]
    for id_ in range(4900, 6000, 50):
        assert collection.search(given[id_, :12]).ids[0] == id_


@pytest.mark.parametrize("share", [500, 50, 1])
def test_filters_keep_recall_and_fill_k(collection, share):
    where = {"share": {"$lt": share}}
    assert recall(collection, where=where) >= 0.98
    ids = collection.search(QUERIES[0], where=where).ids
    assert len(ids) == min(10, 6 * share)
    assert all(id_ % 1000 < share for id_ in ids)


@pytest.mark.parametrize("k", [1, 200, 1500, 7000])
def test_a_search_returns_k_or_every_match(collection, k):
    assert len({*collection.search(QUERIES[1], k).ids}) == min(k, 6000)


def test_more_effort_scores_more(collection):
    scored = [collection.search(QUERIES[2], effort=e).stats.documents_scored for e in (0.2, 1, 5)]
    assert scored[0] < scored[1] < scored[2]


@pytest.mark.parametrize("settings", [{"memory": 0}, {"memory": "1MB"}, {"threads": 1}])
@pytest.mark.parametrize("options", [{}, {"exact": True, "rescore": 0}])
def test_answers_do_not_depend_on_caches_or_threads(folder, collection, settings, options):
    collection.warm()
    with silo.connect(folder, **settings) as db:
        found = [db.open("c").search(query, **options) for query in QUERIES[:5]]
    assert found == collection.search_batch(QUERIES[:5], **options)


def test_a_document_has_one_score_however_it_is_reached(collection):
    query, hit = QUERIES[3], collection.search(QUERIES[3])[4]
    assert hit.score == pytest.approx(maxsim(query, topical(6000)[0][hit.id]), abs=0.02)
    assert collection.search(query, where={"id": hit.id})[0] == hit
    assert collection.rerank(query, [hit.id])[0] == hit
    assert hit in collection.search(query, exact=True, rescore=100)


def test_rescore_sets_how_many_candidates_are_read(collection):
    counts = [collection.search(QUERIES[0], rescore=n).stats.documents_rescored for n in (0, 3, 80)]
    assert counts == pytest.approx([0, 10, 80], abs=3)


def test_bit_scores_are_cosines_with_the_signs(collection):
    for hit in collection.search(QUERIES[0], rescore=0):
        signs = np.sign(topical(6000)[0][hit.id])
        assert hit.score == pytest.approx(maxsim(QUERIES[0], signs), abs=0.03)


@pytest.mark.parametrize("words", [3, 12, 24])
def test_a_sketch_of_a_padded_query_keeps_the_float_top_k(sketched, words):
    collection, given = sketched
    rng, kept = np.random.default_rng(words), []
    for tokens in given[::100, :words]:
        query = unit(tokens[np.arange(40) % words] + 0.03 * rng.standard_normal((40, 128)))
        truth = (given @ query.T.astype(np.float32)).max(axis=1).sum(axis=1)
        kept += list(truth[collection.search(query).ids] >= np.sort(truth)[-10] - 0.01)
    assert np.mean(kept) >= 0.97


def test_vectors_without_clusters_get_no_index(tmp_path):
    given = np.random.default_rng(0).standard_normal((1000, 70, 128), np.float32)
    with silo.connect(tmp_path) as db:
        db.create("c", 128).upsert(range(1000), given)
        assert db.open("c").info()["bytes"]["index"] == 0


@pytest.mark.parametrize(("dim", "shared"), [(16, 0), (96, 0), (96, 2.5)])
def test_default_rescoring_reaches_the_float_top_k_of_single_vectors(tmp_path, dim, shared):
    given = unit(np.concatenate(vectors(4040, dim=dim, tokens=(1, 1), shared=shared)))
    with silo.connect(tmp_path) as db:
        db.create("c", dim).upsert(range(4000), given[:4000])
        found = db.open("c").search_batch(given[4000:])
    best = np.argsort(-given[4000:] @ given[:4000].T)[:, :10]
    assert np.mean([np.isin(a.ids, b) for a, b in zip(found, best, strict=True)]) >= 0.96


@pytest.mark.parametrize("rescore", [0, None])
def test_a_great_many_ties_go_by_id(tmp_path, rescore):
    ids = np.random.default_rng(0).permutation(12_000)
    with silo.connect(tmp_path) as db:
        collection = db.create("c", 8, shard_vectors=7000)
        collection.upsert(ids, np.ones((12_000, 8)))
        assert collection.search(np.ones(8), rescore=rescore).ids == list(range(10))


@pytest.mark.parametrize("seed", range(40))
def test_selection_equals_a_sort(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.choice([1, 15, 900, 70_000]), int(rng.choice([1, 10, 2000]))
    spread = rng.choice([1, 50, 2**26])
    scores = rng.integers(-spread, spread, size, np.int32)
    scores[:: max(1, size // 1024)] += seed % 2 * spread // 2  # Misleads the sample.
    mask = None if seed % 3 else rng.random(size) < rng.choice([0.001, 0.5])
    rows = np.arange(size) if mask is None else np.flatnonzero(mask)
    ordered = sorted(zip((-scores[rows]).tolist(), (rows + 7).tolist(), strict=True))
    wanted = [at for score, at in ordered if score <= ordered[min(count, len(rows)) - 1][0]]
    found = ranking.merge([ranking.leading(scores, mask, count, 7)], count)
    assert ranking.positions_of(found).tolist() == wanted


@pytest.mark.parametrize("spread", [1, 40, 5000, 2**26])
@pytest.mark.parametrize("count", [1, 300, 10_000])
def test_merging_equals_a_sort(spread, count):
    rng = np.random.default_rng(spread)
    scores = rng.integers(-spread, spread, 3000)
    packed = ranking.pack(scores, rng.permutation(3000))
    wanted = np.sort(packed[scores >= np.sort(scores)[-min(count, 3000)]])
    assert ranking.merge(np.split(packed, 3), count).tolist() == wanted.tolist()


def single_keep(folder, given, queries, **settings):
    with silo.connect(folder) as db:
        db.create("c", given.shape[1], **settings).upsert(range(len(given)), given)
        found = db.open("c").search_batch(queries)
    truth = unit(queries) @ unit(given).T
    bars = np.sort(truth)[:, -10] - 2e-3
    return np.mean(
        [own[hits.ids] >= bar for own, hits, bar in zip(truth, found, bars, strict=True)]
    )


def test_a_query_along_the_shared_direction_is_rescored_deeply(tmp_path):
    given = unit(np.concatenate(vectors(12_000, dim=96, tokens=(1, 1), shared=1.5)))
    assert single_keep(tmp_path, given, given.reshape(6, -1, 96).mean(axis=1)) >= 0.98


def test_values_that_are_never_negative_are_found(tmp_path):
    given = np.random.default_rng(0).lognormal(0, 1.3, (8000, 128))
    assert single_keep(tmp_path, given, given[::400]) >= 0.98


def test_copies_do_not_pass_for_a_good_fit(tmp_path):
    rng = np.random.default_rng(0)
    given = np.repeat(rng.standard_normal((400, 96)), 25, axis=0)
    assert single_keep(tmp_path, given, rng.standard_normal((60, 96))) >= 0.98


def test_ties_across_shards_do_not_multiply_the_rescoring(tmp_path):
    with silo.connect(tmp_path) as db:
        collection = db.create("c", 8, shard_vectors=500)
        collection.upsert(range(4000, 0, -1), np.ones((4000, 8)))
        found = collection.search(np.ones(8), rescore=10)
    assert (found.ids, found.stats.documents_rescored) == (list(range(1, 11)), 10)
