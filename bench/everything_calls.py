"""Every public call and command, in an order that takes one collection from birth to death.

Each generator yields a name, whether the job itself grows with the collection, and a measurement.
"""

import asyncio
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import silo
from bench.everything_data import QUERIES
from bench.everything_meter import command, once, repeated

SILO = Path(sys.executable).with_name("silo")
FEW, TENTH = {"bucket": 7}, {"bucket": {"$gte": 90}}
SEARCHES = {
    "search": {},
    "search, k=1000": {"k": 1000},
    "search, 1% match": {"where": FEW},
    "search, 50% match": {"where": {"bucket": {"$lt": 50}}},
    "search, select": {"select": "*"},
    "search, group_by": {"group_by": "book"},
    "search, rescore=0": {"rescore": 0},
    "search, exact": {"exact": True},
}


def _drain(batches):
    return sum(map(len, batches))


def _searches(c, data):
    queries, some = data.queries, data.ids[:: len(data.ids) // 100]
    yield "search, cold", True, repeated(lambda at: c.search(queries[at]), 4, c.evict)
    yield "warm", True, repeated(lambda _: c.warm(), 3, c.evict)
    for name, options in SEARCHES.items():
        yield name, True, repeated(lambda at, options=options: c.search(queries[at], **options))
    yield f"search_batch of {QUERIES}", True, repeated(lambda _: c.search_batch(queries))
    with asyncio.Runner() as loop:
        yield "asearch", True, repeated(lambda at: loop.run(c.asearch(queries[at])))
    yield "evaluate", True, repeated(lambda _: silo.evaluate(c, queries[:8]))
    yield "rerank 100", False, repeated(lambda at: c.rerank(queries[at], some))
    hits = c.search(queries[0], 100, select="*")
    yield "to_arrow of 100", False, repeated(lambda _: hits.to_arrow())
    yield "explain", False, repeated(lambda at: c.explain(queries[at], some[at]))
    yield "get 1", False, repeated(lambda at: c.get([some[at]]))
    yield "get 100", False, repeated(lambda _: c.get(some))
    yield "evict", True, once(c.evict)
    yield "get 1, cold", False, repeated(lambda at: c.get([some[at]]), 4, c.evict)


def _changes(c, data):
    ids, vectors, rows = data.ids, data.vectors, data.attributes
    yield "update 1", False, repeated(lambda at: c.update([ids[at]], [{"title": "new"}]), 9)
    yield "upsert 1", False, repeated(lambda at: c.upsert([ids[at]], vectors[[at]], [rows[at]]), 9)
    yield "delete 1", False, repeated(lambda at: c.delete([ids[at]]), 9)
    tenth = ids[25::10]
    yield "update 10%", True, once(lambda: c.update(tenth, [{"title": "new"}] * len(tenth)))
    yield "delete 10% by filter", True, once(lambda: c.delete(where=TENTH))
    yield "compact", True, once(c.compact)
    yield "vacuum", True, once(lambda: c.vacuum(timedelta(0)))
    yield "verify", True, once(c.verify)
    yield "drop_int8_copy", True, once(c.drop_int8_copy)


def calls(db, data):
    def create(name):
        return db.create(name, data.shape.dim, shard_vectors=data.shape.shard_vectors)

    yield "create", False, once(lambda: create("c"))
    c = db.open("c")
    yield "upsert all", True, once(lambda: c.upsert(data.ids, data.vectors, data.attributes))
    yield "open", False, repeated(lambda _: db.open("c"))
    yield "list", False, repeated(lambda _: db.list())
    yield "len", False, repeated(lambda _: len(c))
    yield "info", True, repeated(lambda _: c.info())
    yield "count, filtered", True, repeated(lambda _: c.count(FEW))
    yield "scan", True, repeated(lambda _: _drain(c.scan()))
    yield "scan, vectors", True, once(lambda: _drain(c.scan(vectors=True)))
    yield from _searches(c, data)
    yield from _changes(c, data)
    yield "drop", True, once(lambda: db.drop("c"))
    c, file = create("c"), data.file
    yield "import_files", True, once(lambda: c.import_files(file))
    db.drop("c")


def advice(data):
    file, queries = data.file, data.saved("queries", data.queries[:8])
    yield "advise", True, once(lambda: silo.advise(file, queries))


def commands(uri, endpoint, data):
    env = os.environ | {"XDG_CACHE_HOME": str(data.folder / "cache")}
    env |= {"AWS_ENDPOINT_URL": endpoint} if endpoint else {}
    query, queries = data.saved("query", data.queries[0]), data.saved("queries", data.queries[:8])

    def run(name, *words):
        return command(SILO, name, f"{uri}/c", *words, env=env)

    with silo.connect(uri, endpoint_url=endpoint, disk=0) as db:
        db.create("c", data.shape.dim, shard_vectors=data.shape.shard_vectors)
        yield "import", True, run("import", data.file)
        yield "search --vectors", True, run("search", "--vectors", query)
        yield "search -k 1000 --json", True, run("search", "--vectors", query, "-k1000", "--json")
        yield "info", True, run("info")
        yield "eval", True, run("eval", queries)
        yield "delete", False, run("delete", data.ids[0])
        yield "compact", True, run("compact")
        yield "vacuum", True, run("vacuum", "--older-than", 0)
        yield "verify", True, run("verify")
        db.drop("c")
    if not endpoint:
        yield "advise", True, command(SILO, "advise", data.file, queries)


def text_calls(model, texts, folder):
    ids, question = list(range(len(texts))), texts[0][:60]
    folder.mkdir()
    file = folder / "texts.jsonl"
    file.write_text(
        "".join(f"{json.dumps({'id': at, 'text': texts[at]})}\n" for at in ids), "utf-8"
    )
    with silo.connect(folder, cache_dir=folder / "cache") as db:
        c = db.create("c", model=model)
        yield "upsert_texts", True, once(lambda: c.upsert_texts(ids, texts))
        yield "db.import_files", True, once(lambda: db.import_files("d", file, model=model))
        yield "search", True, repeated(lambda _: c.search(question))
        yield "highlight", False, repeated(lambda at: c.highlight(question, at))
    yield "silo import --model", True, command(SILO, "import", folder / "e", file, "--model", model)
    yield (
        "silo search --explain",
        True,
        command(SILO, "search", folder / "e", question, "--explain"),
    )


def other_commands():
    """Those that take no data."""
    from silo_workers.simulated import simulated_cluster

    yield "--help", False, min(command(SILO, "--help") for _ in range(3))
    yield "demo", False, command(SILO, "demo")
    with simulated_cluster() as cluster:
        env = os.environ | cluster.environment | {"RAY_ADDRESS": cluster.address}
        for action in ("start", "status", "stop"):
            yield f"workers {action}", False, command(SILO, "workers", action, env=env)
