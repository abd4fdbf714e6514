"""Pin a version, check a search's options against it, run it on the workers, and report."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from silo import limits
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.errors import InvalidInputError
from silo.filters.parse import parse, unknown_attribute
from silo.filters.tree import All, Filter, Not, Test
from silo.format.columns import ordered
from silo.format.model import Manifest
from silo.format.view import View
from silo.inputs.attributes import SCALARS, Schema, describe
from silo.inputs.ids import Id, listed
from silo.inputs.vectors import query_rows
from silo.search.plan import Request, Trace
from silo.search.results import Hit, SearchResult, Stats
from silo.search.stages import Answer
from silo.search.worker import Workers

_REACHES = 8, 64


def selected(select: Any, root: Manifest) -> Schema:
    """The kinds of "id" and of the attributes that `select` names."""
    names = (
        [] if select is None else [select] if isinstance(select, str) else listed("select", select)
    )
    schema: Schema = {"id": root.id_kind or "null"}
    for name in names:
        if name == "*":
            schema |= root.schema
        elif isinstance(name, str) and name in root.schema:
            schema[name] = root.schema[name]
        elif name != "id" and root.segments:
            raise unknown_attribute(name, root)
    return schema


def names_in(schema: Schema) -> list[str]:
    return [name for name in schema if name != "id"]


def rescoring(rescore: Any, root: Manifest) -> int | None:
    """The `rescore` argument as a request takes it."""
    if rescore is None:
        return None if root.rescore else 0
    count = rescore if isinstance(rescore, bool) else limits.whole("rescore", rescore, 0, limits.K)
    if count and not root.rescore:
        raise InvalidInputError(
            "This collection has no int8 copy to rescore with. Leave rescore out, or load the "
            "vectors into a collection created with rescore=True."
        )
    return None if count is True else int(count)


@dataclass(frozen=True)
class Options:
    """A search's arguments, as given."""

    k: Any = 10
    where: Any = None
    select: Any = None
    exact: Any = False
    rescore: Any = None
    effort: Any = 1.0
    group_by: Any = None
    timeout: Any = None
    only: list[Id] | None = None


def _check_group(name: Any, root: Manifest) -> None:
    if name == "id":
        raise InvalidInputError("Ids are unique, so group_by takes an attribute instead.")
    if not root.segments:
        return
    if not isinstance(name, str) or name not in root.schema:
        raise unknown_attribute(name, root)
    if root.schema[name] not in SCALARS.values():
        kind = describe(root.schema[name])
        raise InvalidInputError(f"group_by needs single values, and {name!r} has type {kind}.")


def _grouped(run: Callable[[Request], Answer], request: Request, name: str) -> Answer:
    """The best hit of each of k groups. Each round leaves out the groups already found."""
    best: dict[Any, tuple[float, Id, int]] = {}
    where: list[Filter] = [] if request.where is None else [request.where]
    while len(best) < request.k:
        values = tuple(value for value in best if value is not None)
        unseen: list[Filter] = [Not(Test((name,), "in", values))] if values else []
        unseen += [Test((name,), "exists")] if None in best else []
        k, narrowed = 3 * (request.k - len(best)) + 5, (*where, *unseen)
        found = run(
            replace(request, k=k, select=(name,), where=All(narrowed) if narrowed else None)
        )
        for id_, score, position, row in zip(*found[:4], strict=True):
            value = ordered(row.get(name))
            best.setdefault(value if value == value else np.nan, (-score, id_, position))
        if len(found.ids) < k:
            break
    hits = sorted(best.values())[: request.k]
    places = [hit[2] for hit in hits]
    return Answer([hit[1] for hit in hits], [-hit[0] for hit in hits], places, [])


class Coordinator:
    def __init__(self, catalog: Catalog, workers: Workers, staleness: float) -> None:
        self.catalog, self.workers, self.staleness = catalog, workers, staleness

    def search(self, queries: list[Any], options: Options) -> list[SearchResult]:
        """All on one version. The first result counts what they share, such as the manifest."""
        started, timeout = time.perf_counter(), options.timeout
        timeout = None if timeout is None else limits.number("timeout", timeout, 0, 1e9)
        traces = [Trace(timeout) for _ in range(max(1, len(queries)))]

        def on(snapshot: Snapshot) -> tuple[list[Answer], Schema, int, float]:
            shards, pinned = len(snapshot.view(traces[0]).parts), time.perf_counter()
            schema = selected(options.select, snapshot.manifest)
            answers = self._answers(snapshot, queries, options, names_in(schema), traces)
            return answers, schema, shards, time.perf_counter() - pinned

        answers, schema, shards, searching = self.catalog.reading(
            on, traces[0], self.staleness, hopeful=len(queries) == 1
        )
        total = time.perf_counter() - started
        return [
            SearchResult(
                list(map(Hit, found.ids, found.scores, found.attributes)),
                _stats(trace, shards, total - searching, total),
                schema,
            )
            for found, trace in zip(answers, traces, strict=False)
        ]

    def _run(self, view: View, requests: list[Request], traces: list[Trace]) -> list[Answer]:
        """Where sign bits say little about a query, ask again with longer lists."""
        answers = self.workers.search(view, requests, traces)
        for at, (request, trace) in enumerate(zip(requests, traces, strict=True)):
            for reach in _REACHES:
                if not answers[at].shallow:
                    break
                (answers[at],) = self.workers.search(view, [replace(request, reach=reach)], [trace])
        return answers

    def _answers(
        self,
        snapshot: Snapshot,
        queries: list[Any],
        options: Options,
        names: list[str],
        traces: list[Trace],
    ) -> list[Answer]:
        root, view, only = snapshot.manifest, snapshot.view(traces[0]), None
        if options.only is not None:
            only = np.unique(snapshot.positions(options.only, traces[0]))
            only = only[only >= 0]
        settings = (
            limits.whole("k", options.k, 1, limits.K),
            parse(options.where, root),
            limits.flag("exact", options.exact),
            rescoring(options.rescore, root),
            limits.number("effort", options.effort, 0.01, 1000),
            tuple(names),
            only,
        )
        requests = [Request(query_rows(query, root.dim), *settings) for query in queries]
        if options.group_by is None:
            return self._run(view, requests, traces[: len(requests)])
        _check_group(options.group_by, root)

        def grouped(request: Request, trace: Trace) -> Answer:
            found = _grouped(
                lambda one: self._run(view, [one], [trace])[0], request, options.group_by
            )
            places = np.array(found.positions, np.int64)
            rows = documents.look_up(snapshot.reader, view, places, names, trace)
            return found._replace(attributes=rows)

        return list(map(grouped, requests, traces))


def _stats(trace: Trace, shards: int, pinning: float, total: float) -> Stats:
    parts = [name.split(".", 1) for name in trace.fetched]
    cold = {stem for stem, suffix in parts if suffix in ("parquet", "index")}
    return Stats(
        trace.bytes_read,
        trace.requests,
        shards,
        len(cold),
        trace.documents_scored,
        trace.documents_rescored,
        pinning * 1e3,
        trace.hydrate_seconds * 1e3,
        trace.score_seconds * 1e3,
        trace.rescore_seconds * 1e3,
        total * 1e3,
    )
