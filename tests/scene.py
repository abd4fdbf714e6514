"""What the docs' examples take for granted: the reader's variables, files and other engines.

All of it is synthetic. Query n is a part of document n.
"""

import shutil
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from tests import tiny_models

DIM = 128
_RANDOM = np.random.default_rng(0).standard_normal((40, 8, DIM), np.float32)
VECTORS = list(_RANDOM / np.linalg.norm(_RANDOM, axis=2, keepdims=True))
IDS = [f"d{n}" for n in range(len(VECTORS))]
ATTRIBUTES = [
    {"title": f"Paper {n}", "year": 1990 + n, "lang": ["en", "ko"][n % 2], "tags": ["draft"]}
    for n in range(len(VECTORS))
]
QUERIES = [tokens[:4] for tokens in VECTORS[:5]]
QUERY_IDS = [f"q{n}" for n in range(len(QUERIES))]
QRELS = {query: {document: 1} for query, document in zip(QUERY_IDS, IDS, strict=False)}
MODELS = {"colbert-ir/colbertv2.0": "multi", "sentence-transformers/all-MiniLM-L6-v2": "single"}


def _table(ids, vectors, attributes=None):
    column = pa.array(map(list, vectors), pa.list_(pa.list_(pa.float32(), DIM)))
    columns = pa.Table.from_pylist(attributes).to_pydict() if attributes else {}
    return pa.table({"id": ids, "vector": column, **columns})


def _write_files():
    pq.write_table(_table(IDS, VECTORS, ATTRIBUTES), "documents.parquet")
    pq.write_table(_table(["extra"], VECTORS[:1]), "extra.parquet")
    pq.write_table(_table(QUERY_IDS, QUERIES), "queries.parquet")
    np.save("query.npy", QUERIES[0])
    Path("notes.csv").write_text("id,title,text,year\n007,Tides,The sea rises.,2021\n")
    judged = [f"{query}\t{document}\t1\n" for query in QRELS for document in QRELS[query]]
    Path("test.tsv").write_text("".join(["query-id\tcorpus-id\tscore\n", *judged]))


@contextmanager
def scene():
    """Fill the current folder and s3://bucket, and yield the variables."""
    with ExitStack() as stack:
        bucket = boto3.resource("s3").create_bucket(Bucket="bucket")
        stack.callback(bucket.meta.client.close)
        stack.callback(bucket.objects.all().delete)
        _write_files()
        bucket.upload_file("documents.parquet", "embeddings/documents.parquet")

        papers = stack.enter_context(silo.connect("s3://bucket/prefix")).create("papers", DIM)
        papers.upsert(IDS, VECTORS, ATTRIBUTES)
        shard = next(o for o in bucket.objects.filter(Prefix="prefix/") if _is_shard(o.key))
        bucket.download_file(shard.key, "shard.parquet")
        yield {
            "silo": silo,
            "db": stack.enter_context(silo.connect("empty-database")),
            "papers": papers,
            "ids": IDS,
            "documents": VECTORS,
            "vectors": VECTORS,
            "query": QUERIES[0],
            "queries": QUERIES,
            "query_ids": QUERY_IDS,
            "qrels": QRELS,
            "encode_query": lambda text: QUERIES[0],
            "path": "shard.parquet",
        }


def _is_shard(key):
    return Path(key).suffixes == [".parquet"]


def _check_moved(name, scores):
    """`scores` are the other engine's for the first query, by id, on Silo's scale."""
    with silo.connect("my-database") as db:
        moved = db.open(name)
        assert [each.attributes["year"] for each in moved.get(range(len(IDS)))] == [
            each["year"] for each in ATTRIBUTES
        ]
        found = moved.rerank(QUERIES[0], list(scores))
        assert found.ids[0] == 0
        assert {hit.id: hit.score for hit in found} == pytest.approx(scores, abs=0.02)


@contextmanager
def _fast_plaid():
    import torch
    from fast_plaid.search import FastPlaid

    metadata = [{"year": each["year"]} for each in ATTRIBUTES]
    with closing(FastPlaid("plaid-index", device="cpu")) as index:
        index.create(list(map(torch.from_numpy, VECTORS)), metadata=metadata)
        (hits,) = index.search(torch.from_numpy(QUERIES[0])[None], 5, show_progress=False)
    yield
    _check_moved("from-plaid", dict(hits))


@contextmanager
def _lancedb():
    import lancedb

    rows = _table(range(len(IDS)), VECTORS, ATTRIBUTES)
    table = lancedb.connect("lance-database").create_table("papers", rows)
    hits = table.search(QUERIES[0]).distance_type("cosine").limit(5).to_list()
    yield
    _check_moved("from-lance", {hit["id"]: len(QUERIES[0]) - hit["_distance"] for hit in hits})


@contextmanager
def _qdrant():
    from qdrant_client import QdrantClient, models

    column = {"size": DIM, "distance": "Cosine", "multivector_config": {"comparator": "max_sim"}}
    with closing(QdrantClient(path="qdrant-data")) as client:
        client.create_collection("papers", models.VectorParams(**column))
        vectors = [each.tolist() for each in VECTORS]
        client.upsert(
            "papers", models.Batch(ids=range(len(IDS)), vectors=vectors, payloads=ATTRIBUTES)
        )
        hits = client.query_points("papers", QUERIES[0], limit=5).points
    yield
    _check_moved("from-qdrant", {hit.id: hit.score for hit in hits})


@contextmanager
def _models():
    """A folder is found before the hub, so tiny models can stand in under the real ones' names."""
    pytest.importorskip("sentence_transformers", minversion="6.3")
    if not (folder := Path("tiny-models").absolute()).exists():
        built = tiny_models.build(folder)
        for name, kind in MODELS.items():
            shutil.copytree(built[kind], name)
    with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        yield


NEEDS = {
    "fast_plaid": _fast_plaid,
    "lancedb": _lancedb,
    "qdrant_client": _qdrant,
    "sentence_transformers": _models,
}
"""What goes around an example that needs one of these modules."""
