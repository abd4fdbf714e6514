"""`silo.evaluate`: relevance, recall, latency and reads of a collection, for a set of queries."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from silo import limits
from silo.client.collection import Collection
from silo.errors import InvalidInputError
from silo.inputs.ids import Id, IdKind, kind_of
from silo.quality import runs
from silo.quality.judgments import Judgments
from silo.quality.sources import encoded_questions, read_queries
from silo.search.options import lasting_filter
from silo.search.results import SearchResult


@dataclass(frozen=True)
class Evaluation:
    queries: int
    judged_queries: int
    k: int
    ndcg: float | None
    """At 10, or at k if that is less. None without qrels, as are `recall` and `mrr` at k."""
    recall: float | None
    mrr: float | None
    recall_against_exact: float | None
    """The share of the top k of `exact=True` that came back."""
    latency_ms: dict[str, float]
    """Of the "first" query, and the "p50", "p90", "p95", "p99" and "mean" of all."""
    bytes_read: int
    """From the store, by all queries. The exact searches are not counted, here or in `requests`."""
    requests: int
    notes: list[str]
    results: dict[Id, SearchResult] = field(repr=False)

    def write_run(self, path: str | os.PathLike[str]) -> None:
        """Save a TREC run file. Ids that hold white space are percent-encoded."""
        runs.write_run(path, self.results)


def evaluate(
    collection: Collection,
    queries: Any,
    qrels: Any = None,
    *,
    query_ids: Any = None,
    k: int = 10,
    against_exact: bool = True,
    progress: Callable[[float, float], None] | None = None,
    **options: Any,
) -> Evaluation:
    """Search for each query in turn, with `options` as `search` takes them, and measure.

    `queries` and `qrels` are as for `advise`. Caches are taken as they are: call `warm` or `evict`
    first. `against_exact=False` saves a full scan for each query. `progress` gets (done, total).
    A collection with a model also takes a file of questions, or a mapping from ids to them.
    """
    options["where"] = lasting_filter(options.get("where"))
    if not isinstance(collection, Collection):
        raise InvalidInputError(
            f"evaluate needs a collection from Database.open, not {limits.shown(collection)}."
        )
    k, info = limits.whole("k", k, 1, limits.K), collection.info()
    if info["model"] is not None:
        queries = encoded_questions(queries, info["model"])
    asked = read_queries(queries, query_ids, info["dim"])
    judgments = None if qrels is None else Judgments(qrels, list(asked))
    total = len(asked) * (1 + limits.flag("against_exact", against_exact))
    show = progress or (lambda done, total: None)

    results, times = {}, []
    for id_, query in asked.items():
        started = time.perf_counter()
        results[id_] = collection.search(query, k, **options)
        times.append((time.perf_counter() - started) * 1e3)
        show(len(times), total)
    rankings = {id_: result.ids for id_, result in results.items()}

    # Look-ups and full scans come after the timed searches, whose caches they would warm.
    notes: list[str] = []
    measured: list[float | None] = [None, None, None]
    if judgments:
        kind: IdKind = "integer" if info["id_type"] == "integer" else "string"
        relevant = judgments.relevant(judgments.grades, kind)
        possible = [id_ for id_ in relevant if id_ != "" and kind_of([id_]) == kind]
        present = [document.id for document in collection.get(possible, select=None)]
        notes = judgments.remarks(relevant, present, "collection")
        names = f"nDCG@{min(k, 10)}", f"R@{k}", "RR"
        measured = [float(judgments.measure(name, rankings).mean()) for name in names]
    shares = []
    options["exact"] = True
    for done, (id_, query) in enumerate(asked.items() if against_exact else (), len(asked) + 1):
        exact = collection.search(query, k, **options).ids
        shares.append(len(set(exact) & set(rankings[id_])) / len(exact) if exact else 1.0)
        show(done, total)

    percentiles = {f"p{share}": float(np.percentile(times, share)) for share in (50, 90, 95, 99)}
    return Evaluation(
        queries=len(asked),
        judged_queries=len(judgments.grades) if judgments else 0,
        k=k,
        ndcg=measured[0],
        recall=measured[1],
        mrr=measured[2],
        recall_against_exact=float(np.mean(shares)) if shares else None,
        latency_ms={"first": times[0], **percentiles, "mean": float(np.mean(times))},
        bytes_read=sum(result.stats.bytes_read for result in results.values()),
        requests=sum(result.stats.requests for result in results.values()),
        notes=notes,
        results=results,
    )
