"""A cold query on a large collection, on SeaweedFS under a simulated latency.

    python -m bench.cold_large DATA --work WORK

The first run copies the collection into a server folder beside it, which later runs reuse.
"""

import shutil
from functools import partial
from statistics import median_low

from bench import scratch, sizes, transfer
from bench.cold import SIMULATED, evicted_search
from bench.depth import dependent_round_trips
from bench.proxy import S3_LATENCY, proxy
from bench.report import Report, target
from bench.servers import seaweedfs
from bench.timing import timed
from silo.local_s3 import BUCKET
from silo.store.s3_client import CONNECTIONS

URI = f"s3://{BUCKET}/large"
SEARCHES = {"default": {}, "rescore=0": {"rescore": 0}}


def _cold(collection, link, query, options, bits):
    ms, stats, traffic = evicted_search(collection, link, query, options)
    return {
        "ms": ms,
        "MB": stats.bytes_read / 1e6,
        "% of the sign bits": 100 * stats.bytes_read / bits,
        "Requests": stats.requests,
        "MB at the server": traffic.bytes_read / 1e6,
        "Longest chain at the server": traffic.round_trips,
    }


def _depth(endpoint, query, options):
    with scratch.connected(URI, endpoint) as db:
        collection = db.open(scratch.NAME)
        collection.evict()
        return dependent_round_trips(db, partial(collection.search, query, **options))


def _hydrate(link, query):
    """The quickest way to an answer by hydrating: bits and index to RAM, then the search."""
    with scratch.connected(URI, link.endpoint, disk=0) as db:
        collection = db.open(scratch.NAME)
        collection.evict()
        link.take()
        _, ms = timed(lambda: (collection.warm(), collection.search(query)))
        traffic = link.take()
    return {"ms": ms, "Requests": traffic.requests, "MB at the server": traffic.bytes_read / 1e6}


def _measure(endpoint, queries):
    rows = {}
    with proxy(endpoint, log=True, **S3_LATENCY) as link:
        with scratch.connected(URI, link.endpoint) as db:
            collection = db.open(scratch.NAME)
            info = collection.info()
            collection.search(queries[-1])  # Loads the kernels.
            for name, options in SEARCHES.items():
                trials = [
                    _cold(collection, link, q, options, info["bytes"]["bits"]) for q in queries
                ]
                rows[name] = {key: median_low(trial[key] for trial in trials) for key in trials[0]}
        rows["warm(), then search"] = _hydrate(link, queries[0])
    for name, options in SEARCHES.items():
        depths = [_depth(endpoint, query, options) for query in queries]
        rows[name] |= {"Dependent round trips": median_low(depths), "At most": max(depths)}
    return info, rows


def main():
    parser = sizes.arguments(__doc__)
    parser.add_argument("--name", type=sizes.known, default="spliced-100")
    parser.add_argument("--trials", type=int, default=11)
    parser.add_argument("--upload-only", action="store_true")
    args = parser.parse_args()

    stored = sizes.Stored(args.name, args.data, args.work, args.rebuild)
    folder, uploaded = stored.folder / "server", stored.folder / "uploaded"
    if not uploaded.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    with seaweedfs(folder) as endpoint:
        if not uploaded.exists():
            transfer.upload(endpoint, stored.uri, "large")
            uploaded.touch()
        if args.upload_only:
            return
        info, rows = _measure(endpoint, stored.queries[: args.trials])

    report, kind = Report("cold-large"), "real" if stored.real else "synthetic"
    report.table(
        "query",
        [{"Search": name} | row for name, row in rows.items()],
        f"{info['vectors']:,} {kind} tokens in {info['shards']} shards, on SeaweedFS: medians of "
        f"{args.trials} queries, each after `evict()`. The server's figures include any promotion "
        f"that began during the query, and its chain includes waves from the limit of "
        f"{CONNECTIONS} connections. {SIMULATED}",
    )
    cold, hydrating = rows["default"], rows["warm(), then search"]["ms"]
    report.table(
        "targets",
        [
            target("Bytes read, as % of the sign bits", cold["% of the sign bits"], most=10),
            target("Dependent round trips, median", cold["Dependent round trips"], most=6),
            target("Dependent round trips, at most", cold["At most"], most=6),
            target("Lead over hydrating bits and index", hydrating / cold["ms"], least=3),
        ],
    )


if __name__ == "__main__":
    main()
