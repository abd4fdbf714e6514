import asyncio
import zlib

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import ConfigurableField, RunnablePassthrough

import silo
from silo.adapters.langchain import SiloRetriever
from tests import tiny_models

TEXTS = ["moon raises tides", "yeast raises dough", "bees carry pollen", "ice floats", "iron rusts"]


def encode(text):
    """A random vector for each word."""
    seeds = [zlib.crc32(word.encode()) for word in text.split()]
    return np.array([np.random.default_rng(seed).standard_normal(32) for seed in seeds])


@pytest.fixture
def facts(db):
    facts = db.create("facts", dim=32)
    attributes = [{"text": text, "n": n, "score": "mine"} for n, text in enumerate(TEXTS)]
    facts.upsert(range(5), map(encode, TEXTS), attributes)
    return facts


@pytest.fixture
def retriever(facts):
    return SiloRetriever(collection=facts, encoder=encode)


def ids_of(documents):
    return [document.metadata["id"] for document in documents]


def test_a_hit_becomes_a_document(retriever):
    metadata = {"n": 1, "score": "mine", "id": 1, "_score": pytest.approx(2, abs=0.01)}
    found = retriever.invoke("yeast dough")
    assert len(found) == 4
    assert found[0] == Document("yeast raises dough", id="1", metadata=metadata)


def test_every_way_of_calling_agrees(retriever):
    questions = ["tides", "pollen", "rusts"]
    expected = [retriever.invoke(question, k=1, verbose=False) for question in questions]
    assert list(map(ids_of, expected)) == [[0], [2], [4]]
    assert retriever.batch(questions, k=1) == expected
    assert asyncio.run(retriever.ainvoke("tides", k=1)) == expected[0]
    assert asyncio.run(retriever.abatch(questions, k=1)) == expected


def test_in_a_chain(retriever):
    context = retriever.configurable_fields(k=ConfigurableField("k")) | (
        lambda documents: "; ".join(document.page_content for document in documents)
    )
    prompt = PromptTemplate.from_template("{context}. {question}?")
    chain = {"context": context, "question": RunnablePassthrough()} | prompt
    answer = chain.invoke("raises tides", {"configurable": {"k": 2}})
    assert answer.to_string() == "moon raises tides; yeast raises dough. raises tides?"


def test_a_collections_own_model(db, tmp_path):
    pytest.importorskip("sentence_transformers", minversion="6.3")
    notes = db.create("notes", model=tiny_models.build(tmp_path)["multi"])
    notes.upsert_texts(["a", "b"], ["bab deg fim", "gox kun lyl"])
    retriever = SiloRetriever(collection=notes, k=1)
    (found,) = retriever.invoke("kun gox")
    assert (found.id, found.page_content) == ("b", "gox kun lyl")
    assert asyncio.run(retriever.ainvoke("kun gox")) == [found]


def test_langchain_embeddings(db):
    embeddings, single = DeterministicFakeEmbedding(size=16), db.create("single", dim=16)
    single.upsert(TEXTS, embeddings.embed_documents(TEXTS), [{"body": text} for text in TEXTS])
    retriever = SiloRetriever(collection=single, encoder=embeddings, text_attribute="body", k=1)
    (found,) = retriever.invoke("ice floats")
    assert (found.id, found.page_content) == ("ice floats", "ice floats")
    assert asyncio.run(retriever.ainvoke("ice floats")) == [found]


@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: {"search_kwargs": own}])
def test_a_call_can_narrow_the_filter_but_not_widen_it(facts, wrap):
    retriever = SiloRetriever(
        collection=facts, encoder=encode, **wrap({"where": {"n": {"$in": iter([0, 1])}}})
    )
    assert ids_of(retriever.invoke("tides", where={"n": {"$gt": 0}})) == [1]
    for nothing in (None, {}):
        assert ids_of(retriever.invoke("tides", where=nothing)) == [0, 1]


def test_options_reach_the_search(facts):
    options = {"select": ["n"], "search_kwargs": {"rescore": 0}}
    found = SiloRetriever(collection=facts, encoder=encode, **options).invoke("tides")[0]
    score = facts.search(encode("tides"), rescore=0)[0].score
    assert (found.page_content, found.metadata) == (TEXTS[0], {"n": 0, "id": 0, "_score": score})


def test_a_document_without_text_is_empty(facts, retriever):
    facts.upsert([9], [encode("blank")])
    assert retriever.invoke("blank")[0].page_content == ""


def test_mistakes_are_named(facts, retriever):
    with pytest.raises(silo.InvalidInputError, match="Pass encoder="):
        SiloRetriever(collection=facts)
    with pytest.raises(silo.InvalidInputError, match=r"silo\.connect"):
        SiloRetriever(collection="facts", encoder=encode)
    with pytest.raises(ValueError, match="filter"):
        SiloRetriever(collection=facts, encoder=encode, filter={"n": 1})
    with pytest.raises(TypeError, match="filter"):
        retriever.invoke("tides", filter={"n": 1})
    for name, message in [("body", "'body'"), ("n", "not text")]:
        with pytest.raises(silo.InvalidInputError, match=message):
            SiloRetriever(collection=facts, encoder=encode, text_attribute=name).invoke("tides")
