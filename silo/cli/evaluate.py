"""`silo eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import silo
from silo.cli.options import (
    Effort,
    Exact,
    Json,
    K,
    Qrels,
    Rescore,
    Where,
    check_output,
    parse_where,
)
from silo.cli.output import print_fields, print_json, progress, quiet_models, say, size
from silo.cli.target import Target, on_collection


@on_collection
def evaluate(
    target: Target,
    queries: Annotated[
        Path, Argument(metavar="QUERIES", help="A file of embeddings, or of questions.")
    ],
    qrels: Qrels = None,
    k: K = 10,
    run: Annotated[Path | None, Option(metavar="FILE", help="Save a TREC run file.")] = None,
    where: Where = None,
    rescore: Rescore = None,
    effort: Effort = 1.0,
    exact: Exact = False,
    warm: Annotated[bool, Option("--warm", help="Hydrate the collection first.")] = False,
    against_exact: Annotated[
        bool, Option(help="Measure recall against a full scan for each query.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Measure relevance, recall, latency and reads for some queries."""
    check_output(run, queries, qrels)
    options = {"where": parse_where(where), "rescore": rescore, "effort": effort, "exact": exact}
    quiet_models()
    with target.open() as collection, progress("Searching") as show:
        if warm:
            collection.warm()
        found = silo.evaluate(
            collection, queries, qrels, k=k, against_exact=against_exact, progress=show, **options
        )
    if run:
        found.write_run(run)
    if as_json:
        print_json({name: value for name, value in vars(found).items() if name != "results"})
        return
    measures = {
        f"nDCG@{min(k, 10)}": found.ndcg,
        f"recall@{k}": found.recall,
        f"MRR@{k}": found.mrr,
        f"recall@{k} against exact": found.recall_against_exact,
    }
    print_fields(
        {"queries": f"{found.queries:,} ({found.judged_queries:,} judged)"}
        | {name: f"{value:.4f}" for name, value in measures.items() if value is not None}
        | {f"latency: {name}": f"{ms:,.2f} ms" for name, ms in found.latency_ms.items()}
        | {
            "bytes read": size(found.bytes_read),
            "bytes read a query": size(found.bytes_read / found.queries),
            "requests": f"{found.requests:,}",
        }
    )
    for line in found.notes:
        say(line)
