"""PyLate pins its own torch and sentence-transformers, so it is not among the dev packages.

Without it, the index is tested on an empty base class, and the tests of PyLate's side are skipped.
"""

import importlib
import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import silo

INSTALLED = importlib.util.find_spec("pylate") is not None
IDS = [f"{n:03}" for n in range(20)]
VECTORS = [np.random.default_rng(n).standard_normal((3 + n, 32), np.float32) for n in range(20)]


@pytest.fixture
def adapter(monkeypatch):
    if not INSTALLED:
        monkeypatch.setitem(sys.modules, "pylate.indexes.base", SimpleNamespace(Base=object))
    yield importlib.import_module("silo.adapters.pylate")
    del sys.modules["silo.adapters.pylate"]


@pytest.fixture
def index(adapter, db):
    attributes = [{"odd": n % 2 == 1} for n in range(20)]
    return adapter.SiloIndex(db.create("docs", dim=32)).add_documents(
        documents_ids=IDS, documents_embeddings=VECTORS, batch_size=7, attributes=attributes
    )


def ids_of(results):
    return [[hit["id"] for hit in hits] for hits in results]


def test_results_are_the_collections(index):
    expected = [index.collection.search(query, 3) for query in VECTORS[6:8]]
    assert index(VECTORS[6:8], k=3) == [
        [{"id": hit.id, "score": hit.score} for hit in hits] for hits in expected
    ]


def test_a_matrix_is_one_text(index):
    tokens = -VECTORS[5]
    index.add_documents("new", tokens)
    assert index(tokens, k=1) == [[{"id": "new", "score": pytest.approx(len(tokens), abs=0.01)}]]


def test_changes_leave_other_ids_alone(index):
    index.remove_documents(["003", "unknown"]).remove_documents("004")
    index.update_documents(["005"], [VECTORS[3]])
    assert len(index.collection) == 18
    assert ids_of(index([VECTORS[3], VECTORS[7]], k=1)) == [["005"], ["007"]]


def test_subsets(index):
    queries = VECTORS[1:3]
    found = ids_of(index(queries, subset=["001", "002", "unknown"]))
    assert found == [["001", "002"], ["002", "001"]]
    assert ids_of(index(queries, subset=[["009"], []])) == [["009"], []]
    assert index(queries, subset=[]) == [[], []]
    with pytest.raises(silo.InvalidInputError, match="1 lists for 2 queries"):
        index(queries, subset=[["001"]])


def test_options_reach_the_search_and_a_subset_narrows_the_filter(adapter, index):
    odd = adapter.SiloIndex(index.collection, where={"odd": True}, rescore=0)
    (hits,) = odd([VECTORS[1]], subset=["001", "002"])
    assert hits == [{"id": "001", "score": odd.collection.search(VECTORS[1], rescore=0)[0].score}]


def test_embeddings_come_back_as_asked(index):
    (nine, two), (), (again,) = index.get_documents_embeddings([["009", "002"], [], ["009"]])
    for found, given in [(nine, VECTORS[9]), (two, VECTORS[2]), (again, VECTORS[9])]:
        unit = given / np.linalg.norm(given, axis=1, keepdims=True)
        np.testing.assert_allclose(found, unit, atol=0.01)
    with pytest.raises(silo.NotFoundError, match="unknown"):
        index.get_documents_embeddings([["unknown"]])
    index.collection.drop_int8_copy()
    with pytest.raises(silo.InvalidInputError, match="sign bits alone"):
        index.get_documents_embeddings([["009"]])


def test_a_path_is_not_a_collection(adapter):
    with pytest.raises(silo.InvalidInputError, match=r"silo\.connect"):
        adapter.SiloIndex("pylate-index")


@pytest.mark.skipif(not INSTALLED, reason="PyLate is not installed")
@pytest.mark.parametrize("tensors", [False, True])
def test_pylate_retrieves_what_its_own_scorer_ranks_first(adapter, db, tensors):
    from pylate import models, rank, retrieve

    model = models.ColBERT("colbert-ir/colbertv2.0", device="cpu")
    texts = {
        "moon": "The Moon's gravity raises the tides.",
        "bread": "Yeast makes dough rise.",
        "bees": "Bees carry pollen from flower to flower.",
    }
    ids, form = list(texts), {"convert_to_tensor": tensors}
    documents = model.encode(list(texts.values()), is_query=False, **form)
    queries = model.encode(["What causes tides?", "How is bread leavened?"], is_query=True, **form)
    index = adapter.SiloIndex(db.create("docs", dim=128)).add_documents(ids, documents)
    retriever = retrieve.ColBERT(index=index)

    found = retriever.retrieve(queries_embeddings=queries, k=3)
    assert [hits[0]["id"] for hits in found] == ["moon", "bread"]
    for embeddings in [[documents] * 2, index.get_documents_embeddings([ids] * 2)]:
        expected = rank.rerank([ids] * 2, queries, embeddings)
        for hits, exact in zip(found, expected, strict=True):
            assert hits == [hit | {"score": pytest.approx(hit["score"], abs=0.05)} for hit in exact]
    single = model.encode("What causes tides?", is_query=True, **form)
    assert ids_of(retriever.retrieve(single, subset=["bees"])) == [["bees"]]
