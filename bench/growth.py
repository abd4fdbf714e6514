"""Warm searches as a collection grows: on real vectors, and then on synthetic ones.

    python -m bench.growth DATA --work WORK

`bench.sizes` describes the collections, and can build them ahead of this run.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from bench import engines, scratch, sizes
from bench.corpus import keep
from bench.report import Report, plot, target
from bench.timing import each_in_turn, race

NAMES = [*sizes.REAL, "spliced-1", "spliced-10", "spliced-100"]
TENFOLD = [("medquad-tenth", "medquad"), ("spliced-1", "spliced-10"), ("spliced-10", "spliced-100")]
SHARES = [0.5, 0.05, 0.001]
_SCAN_TOKENS = 5e8
"""Full scans stop after about this many tokens in all."""


def _growth(collections):
    with ExitStack() as stack:
        searches, warm = {}, {}
        for stored in collections:
            warm[stored] = one = stack.enter_context(scratch.warmed(stored.uri))
            scanned = stored.queries[: max(5, int(_SCAN_TOKENS / one.info()["vectors"]))]
            searches[stored] = one.search, stored.queries
            searches[stored, "scan"] = partial(one.search, exact=True), scanned
        runs = each_in_turn(searches)
        return {s.name: _row(s, one, *runs[s], runs[s, "scan"][1]) for s, one in warm.items()}


def _row(stored, collection, results, ms, scan_ms):
    info, held = collection.info(), collection._connection.reader.memory.used
    tokens, size = info["vectors"], info["bytes"]
    found = [result.ids for result in results]
    return {
        "Collection": stored.name,
        "Vectors": "real" if stored.real else "synthetic",
        "Million tokens": tokens / 1e6,
        "Documents": info["documents"],
        "Shards": info["shards"],
        "Build s": stored.build_seconds,
        "Warm ms": ms,
        "Full scan ms": scan_ms,
        "Keep": keep(found, stored.scores, range(info["documents"])) if stored.real else None,
        "Documents scored": round(np.median([r.stats.documents_scored for r in results])),
        "Bits and index, B a token": (size["bits"] + size["index"]) / tokens,
        "In RAM": held / tokens,
        "All stored": engines.stored(stored.uri) / tokens,
    }


def _batches(stored):
    with scratch.warmed(stored.uri, threads=1) as one, scratch.warmed(stored.uri, threads=2) as two:
        calls = {
            1: lambda: one.search_batch(stored.queries),
            2: lambda: two.search_batch(stored.queries),
        }
        ms = race(calls, runs=5, warm_ups=1)
    return {
        "Collection": stored.name,
        "Queries a second, one thread": len(stored.queries) / ms[1] * 1e3,
        "Two threads": len(stored.queries) / ms[2] * 1e3,
        "Ratio": ms[1] / ms[2],
    }


def _filters(stored):
    with scratch.warmed(stored.uri) as collection:
        wheres = {share: {"bucket": {"$lt": round(share * sizes.BUCKETS)}} for share in SHARES}
        runs = each_in_turn(
            {
                share: (partial(collection.search, where=wheres.get(share)), stored.queries)
                for share in [None, *SHARES]
            }
        )
        for share, where in wheres.items():
            (results, ms), unfiltered = runs[share], runs[None][1]
            rows = np.flatnonzero(stored.buckets < where["bucket"]["$lt"])
            exact = collection.search_batch(stored.queries, where=where, exact=True)
            pairs = zip(results, exact, strict=True)
            shares = [len({*got.ids} & {*all_.ids}) / len(all_) for got, all_ in pairs if all_]
            found, k = [result.ids for result in results], min(10, len(rows))
            yield {
                "Collection": stored.name,
                "Filter matches": f"{share:.1%}",
                "Documents": len(rows),
                "Warm ms": ms,
                "× unfiltered": ms / unfiltered,
                "Recall@10 of exact=True": np.mean(shares) if k else None,
                "Keep": keep(found, stored.scores[:, rows], rows, k) if k else None,
            }


def _targets(rows, batches, filters):
    if keeps := [row["Keep"] for row in rows.values() if row["Keep"] is not None]:
        yield target("Lowest keep on real vectors", min(keeps), least=0.98)
    if row := rows.get("medquad"):
        lead = row["Full scan ms"] / row["Warm ms"]
        yield target("Lead over the full scan on medquad", lead, least=10)
    for small, large in TENFOLD:
        if small in rows and large in rows:
            ratio = rows[large]["Warm ms"] / rows[small]["Warm ms"]
            yield target(f"Warm time of {large} over {small}", ratio, most=4)
    for column, where in [("Bits and index, B a token", "stored"), ("In RAM", "in RAM")]:
        most = max(row[column] for row in rows.values())
        yield target(f"Most bytes a token of bits and index, {where}", most, most=19)
    for row in batches:
        measure = f"`search_batch` on two threads over one, {row['Collection']}"
        yield target(measure, row["Ratio"], least=1.7)
    if filters:
        slowest = max(row["× unfiltered"] for row in filters)
        recall = min(row["Recall@10 of exact=True"] or 1 for row in filters)
        yield target("Slowest filter over no filter", slowest, most=1.5)
        yield target("Lowest recall@10 under a filter", recall, least=0.98)


def _draw(rows, folder):
    with plot(folder, "growth") as axes:
        for kind, line in [("real", "o-"), ("synthetic", "s--")]:
            own = [r for r in rows if r["Vectors"] == kind and not r["Collection"].endswith("long")]
            own.sort(key=lambda row: row["Million tokens"])
            for column, label, colour in [
                ("Full scan ms", "full scan", "C1"),
                ("Warm ms", "default", "C0"),
            ]:
                points = [row["Million tokens"] for row in own], [row[column] for row in own]
                axes.plot(*points, line, color=colour, label=f"{label}, {kind} vectors")
        axes.set(xscale="log", yscale="log", xlabel="Million tokens", ylabel="Warm median ms")
        axes.legend(fontsize=8)


def main():
    parser = sizes.arguments(__doc__)
    parser.add_argument("--only", nargs="+", type=sizes.known, default=NAMES, metavar="NAME")
    parser.add_argument("--plots", type=Path)
    args = parser.parse_args()

    report = Report("growth")
    stored = [sizes.Stored(name, args.data, args.work, args.rebuild) for name in args.only]
    rows = _growth(stored)
    report.table(
        "sizes",
        rows.values(),
        f"Default settings, in a folder: medians of {sizes.QUERIES} queries, and of fewer for "
        "large full scans. All take turns, ten times. "
        "`long` collections join passages into documents of about 1,000 tokens.",
    )
    _draw(rows.values(), args.plots)
    whole = [one for one in stored if one.name in ("scifact", "medquad")]
    batches, filters = list(map(_batches, whole)), [row for one in whole for row in _filters(one)]
    if whole:
        report.table("batches", batches, f"`search_batch` of {sizes.QUERIES} queries.")
        report.table("filters", filters, "A range filter on a random integer attribute.")
    report.table("targets", _targets(rows, batches, filters))


if __name__ == "__main__":
    main()
