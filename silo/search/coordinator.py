"""Pin a version, check a search's options against it, run it on the workers, and report."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from silo import limits
from silo.cache import documents
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.filters.parse import parse
from silo.format.view import View
from silo.inputs.attributes import Schema
from silo.inputs.vectors import query_rows
from silo.search import groups
from silo.search.options import (
    Options,
    lasting_filter,
    lasting_select,
    names_in,
    rescoring,
    selected,
)
from silo.search.plan import Request, Trace
from silo.search.results import Hit, SearchResult, Stats
from silo.search.stages import Answer
from silo.search.worker import Workers

_REACHES = 8, 64


class Coordinator:
    def __init__(self, catalog: Catalog, workers: Workers, staleness: float) -> None:
        self.catalog, self.workers, self.staleness = catalog, workers, staleness

    def search(self, queries: list[Any], options: Options) -> list[SearchResult]:
        """All on one version. The first result counts what they share, such as the manifest."""
        started, timeout = time.perf_counter(), options.timeout
        timeout = None if timeout is None else limits.number("timeout", timeout, 0, 1e9)
        traces = [Trace(timeout) for _ in range(max(1, len(queries)))]
        where, select = lasting_filter(options.where), lasting_select(options.select)
        options = replace(options, where=where, select=select)

        def on(snapshot: Snapshot) -> tuple[list[Answer], Schema, View, float]:
            for trace in traces:
                trace.start_again()
            view, pinned = snapshot.view(traces[0]), time.perf_counter()
            schema = selected(options.select, snapshot.manifest)
            answers = self._answers(snapshot, queries, options, names_in(schema), traces)
            return answers, schema, view, time.perf_counter() - pinned

        answers, schema, view, searching = self.catalog.reading(
            on, traces[0], self.staleness, hopeful=len(queries) == 1
        )
        total = time.perf_counter() - started
        return [
            SearchResult(
                list(map(Hit, found.ids, found.scores, found.attributes)),
                _stats(trace, view, total - searching, total),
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
        groups.check(options.group_by, root)

        def grouped(request: Request, trace: Trace) -> Answer:
            found = groups.best_of_each(
                lambda one: self._run(view, [one], [trace])[0], request, options.group_by
            )
            places = np.array(found.positions, np.int64)
            rows = documents.look_up(snapshot.reader, view, places, names, trace)
            return found._replace(attributes=rows)

        return list(map(grouped, requests, traces))


def _stats(trace: Trace, view: View, pinning: float, total: float) -> Stats:
    shards = (part.shard for part in view.parts) if trace.fetched else ()
    cold = sum(not trace.fetched.isdisjoint((shard.file, shard.index_file)) for shard in shards)
    return Stats(
        trace.bytes_read,
        trace.requests,
        len(view.parts),
        cold,
        trace.documents_scored,
        trace.documents_rescored,
        pinning * 1e3,
        trace.hydrate_seconds * 1e3,
        trace.score_seconds * 1e3,
        trace.rescore_seconds * 1e3,
        total * 1e3,
    )
