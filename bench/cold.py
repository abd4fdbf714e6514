"""Cold starts on S3, with requests and bytes counted by a proxy in front of the server.

    python -m bench.cold DATA/scifact-colbert --server seaweedfs

Each run has the server as it is ("plain") and under a simulated latency. `bench.cold_peers` sets
Silo beside LanceDB.
"""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from bench import scratch, transfer
from bench.corpus import Corpus
from bench.proxy import S3_LATENCY, proxy
from bench.report import Report, plot, target
from bench.servers import SERVERS
from bench.timing import timed
from silo.cache.promoter import DELAY_SECONDS
from silo.local_s3 import BUCKET

URI = f"s3://{BUCKET}/cold"
LINKS = {"plain": {}, "simulated": S3_LATENCY}
SIMULATED = (
    f"The simulated link takes {S3_LATENCY['latency'] * 1e3:.0f} ms to the first byte, and carries "
    f"{S3_LATENCY['bandwidth'] / 1e6:.0f} MB/s a connection."
)
SEARCHES = {"default": {}, "all bits": {"exact": True, "rescore": 0}}
SHARD_VECTORS = {"moto": [65_536, 262_144], "seaweedfs": [65_536, 262_144, 4_194_304]}
"""moto reads a whole object to serve any range of it, so it gets small shards only."""
_STAGES = {"Manifest": "manifest", "Fetch": "hydrate", "Score": "score", "Rescore": "rescore"}
_PARTS = {"8 MiB": 8 << 20, "2 MiB": 2 << 20}
_FP32_OBJECT = 8 << 20


def evicted_search(collection, link, query, options):
    """A search with empty caches: its time, its stats, and the traffic at the server."""
    collection.evict()
    link.take()
    result, ms = timed(collection.search, query, **options)
    return ms, result.stats, link.take()


def _cold_query(collection, link, query, options):
    ms, stats, traffic = evicted_search(collection, link, query, options)
    return {
        "Total ms": ms,
        **{stage: getattr(stats, f"{field}_ms") for stage, field in _STAGES.items()},
        "MB": stats.bytes_read / 1e6,
        "Requests": stats.requests,
        "MB at the server": traffic.bytes_read / 1e6,
        "promoting": ms > DELAY_SECONDS * 1e3,
    }


def _starts(link, names, queries, workers):
    """Each row is the trial with the median time, so that its parts belong together."""
    with scratch.connected(URI, link.endpoint, workers=workers) as db:
        for name in names:
            collection = db.open(name)
            shards = collection.info()["shards"]
            link.configure()
            collection.search(queries[-1])  # Loads the kernels, in every worker.
            for search in ["default"] if workers else SEARCHES:
                for kind, settings in LINKS.items():
                    link.configure(**settings)
                    trials = [_cold_query(collection, link, q, SEARCHES[search]) for q in queries]
                    trials.sort(key=lambda trial: trial["Total ms"])
                    row = {"Link": kind, "Search": search, "Shards": shards, "Workers": workers}
                    yield row | trials[len(trials) // 2]
            collection.evict()


def _fp32(endpoint, link, flat):
    s3, data, spans = transfer.client(endpoint), flat.reshape(-1).view("u1"), []
    for at in range(0, len(data), _FP32_OBJECT):
        body = data[at : at + _FP32_OBJECT].tobytes()
        s3.put_object(Bucket=BUCKET, Key=f"fp32/{at}", Body=body)
        spans.append((f"fp32/{at}", 0, len(body)))
    for kind, settings in LINKS.items():
        link.configure(**settings)
        link.take()
        ms, traffic = transfer.download_ms(link.endpoint, spans), link.take()
        yield {
            "Link": kind,
            "Search": "fetch fp32",
            "Total ms": ms,
            "Requests": traffic.requests,
            "MB at the server": traffic.bytes_read / 1e6,
        }


def _hydration(endpoint, link, name, trials):
    for tier, options in {"off": {"disk": 0}, "on": {}}.items():
        link.configure(log=True)
        with scratch.connected(URI, link.endpoint, **options) as db:
            collection = db.open(name)
            link.take()
            collection.warm()
            spans = transfer.spans_read(link.take())
        for kind, settings in LINKS.items():
            link.configure(**settings)
            # The plain rows bypass the proxy, whose copying would slow both sides alike.
            way, times = link.endpoint if settings else endpoint, {}
            with scratch.connected(URI, way, max_staleness=3600, **options) as db:
                collection = db.open(name)
                for _ in range(trials):
                    collection.evict()
                    shards = collection.info()["shards"]
                    times.setdefault("warm", []).append(timed(collection.warm)[1])
                    for label, part in _PARTS.items():
                        with nullcontext() if options else tempfile.TemporaryFile() as file:
                            ms = transfer.download_ms(way, spans, part, file)
                        times.setdefault(label, []).append(ms)
            ms = {label: median(values) for label, values in times.items()}
            yield {
                "Link": kind,
                "Disk tier": tier,
                "Shards": shards,
                "MB": sum(end - start for _, start, end in spans) / 1e6,
                "warm(), ms": ms["warm"],
                **{f"Bare, {label} parts": ms[label] for label in _PARTS},
                "Ratio to 8 MiB": ms["warm"] / ms["8 MiB"],
            }


def _draw(rows, server, folder):
    with plot(folder, f"cold-{server}", len(LINKS)) as panels:
        for axes, kind in zip(panels, LINKS, strict=True):
            own = [row for row in rows if row["Link"] == kind]
            labels = [
                "{Search}; shards {Shards}, workers {Workers}".format(**row)
                if "Shards" in row
                else row["Search"]
                for row in own
            ]
            axes.barh(labels, [row["Total ms"] for row in own], color="lightgrey", label="Other")
            left = [0] * len(own)
            for stage in _STAGES:
                widths = [row.get(stage, 0) for row in own]
                axes.barh(labels, widths, left=left, label=stage)
                left = list(map(sum, zip(left, widths, strict=True)))
            axes.set(title=f"{server}, {kind}", xlabel="ms to the first result")
            axes.invert_yaxis()
            axes.tick_params(labelsize=8, labelleft=axes is panels[0])
        panels[0].legend(fontsize=8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--server", choices=SERVERS, default="seaweedfs")
    parser.add_argument("--shard-vectors", type=int, nargs="+")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--plots", type=Path)
    args = parser.parse_args()

    corpus, report = Corpus(args.data), Report(f"cold-{args.server}")
    sizes = {f"shards-{size}": size for size in args.shard_vectors or SHARD_VECTORS[args.server]}
    queries = corpus.queries.vectors[: args.trials]
    with SERVERS[args.server]() as endpoint, proxy(endpoint) as link:
        with scratch.connected(URI, endpoint) as db:
            for name, size in sizes.items():
                scratch.write(db, corpus.documents.vectors, name, shard_vectors=size)
        rows = [row for count in args.workers for row in _starts(link, sizes, queries, count)]
        # A promotion that is under way has bytes in flight, which only one side has counted.
        gaps = [
            abs(row["MB"] - row["MB at the server"]) for row in rows if not row.pop("promoting")
        ]
        rows += _fp32(endpoint, link, corpus.documents.flat)
        rows.sort(key=lambda row: (row["Link"], row["Search"]))
        report.table(
            "start",
            rows,
            f"{corpus.name} on {args.server}: the median of {args.trials} queries, each after "
            f"`evict()`. Stages are in ms. {SIMULATED}",
        )
        _draw(rows, args.server, args.plots)
        hydration = list(_hydration(endpoint, link, [*sizes][-1], args.trials))
    report.table(
        "hydration",
        hydration,
        "With the disk tier, `warm()` also fetches the int8 copy, and the bare download also "
        f"writes a file. {SIMULATED}",
    )
    slowest = max(row["Ratio to 8 MiB"] for row in hydration)
    gap = round(max(gaps) * 1e6) if gaps else None
    report.table(
        "targets",
        [
            target("Hydration over a bare download, at worst", slowest, most=1.25),
            target(f"Bytes by which stats and server differ, in {len(gaps)} rows", gap, most=0),
        ],
    )


if __name__ == "__main__":
    main()
