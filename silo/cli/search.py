"""`silo search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from silo.cli.excerpts import excerpt
from silo.cli.options import Effort, Exact, Json, K, Rescore, Where, parse_where
from silo.cli.output import counted, print_json, print_table, progress, quiet_models, say, size
from silo.cli.target import Target, on_collection
from silo.errors import InvalidInputError

if TYPE_CHECKING:
    from silo import Collection, Hit, Stats


@on_collection
def search(
    target: Target,
    question: Annotated[
        str | None, Argument(metavar="QUESTION", help="Text, for a collection with a model.")
    ] = None,
    vectors: Annotated[
        Path | None,
        Option(metavar="QUERY.npy", help="One query, of shape (tokens, dim) or (dim,)."),
    ] = None,
    k: K = 10,
    where: Where = None,
    select: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An attribute to show; repeat for more, or give '*'."),
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Show which tokens match.")] = False,
    group_by: Annotated[
        str | None, Option(metavar="NAME", help="Give the best hit for each of its values.")
    ] = None,
    rescore: Rescore = None,
    effort: Effort = 1.0,
    exact: Exact = False,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="A deadline.")] = None,
    as_json: Json = False,
) -> None:
    """Find the best documents for a question, or for vectors."""
    from silo.files.arrays import read_query
    from silo.inputs.attributes import TEXT

    if (question is None) == (vectors is None):
        raise InvalidInputError("Give either a question in quotes, or --vectors QUERY.npy.")
    matching, query = parse_where(where), question if vectors is None else read_query(str(vectors))
    quiet_models()
    with target.open() as collection, progress("Searching"):
        names = list(select or ())
        if question is not None or (not names and collection.model):
            names += [TEXT] * (TEXT in collection.info()["attributes"])
        result = collection.search(
            query,
            k,
            where=matching,
            select="*" if "*" in names else names,
            exact=exact,
            rescore=rescore,
            effort=effort,
            group_by=group_by,
            timeout=timeout,
        )
        hits = [_described(collection, query, hit, explain) for hit in result]
    if as_json:
        print_json({"hits": hits, "stats": result.stats})
    else:
        _print(hits, result.stats, TEXT)


def _described(collection: "Collection", query: Any, hit: "Hit", explain: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"id": hit.id, "score": hit.score, "attributes": hit.attributes}
    if explain and isinstance(query, str):
        found["highlights"] = collection.highlight(query, hit.id)
    elif explain:
        found["matches"] = [match._asdict() for match in collection.explain(query, hit.id)]
    return found


def _print(hits: list[dict[str, Any]], stats: "Stats", text: str) -> None:
    names = sorted(dict.fromkeys(n for hit in hits for n in hit["attributes"]), key=text.__eq__)
    rows = []
    for hit in hits:
        row = [f"{hit['score']:.4f}", hit["id"]]
        for name in names:
            marks = [(each.start, each.end) for each in hit.get("highlights", ()) if name == text]
            value = hit["attributes"].get(name)
            row.append("" if value is None else excerpt(str(value), marks))
        if "matches" in hit:
            row.append(" ".join(f"{m['position']}:{m['similarity']:.2f}" for m in hit["matches"]))
        rows.append(row)
    if hits:
        explained = ["best token:similarity"] * ("matches" in hits[0])
        print_table(["score", "id", *names, *explained], rows, numeric=[0])
    say(
        f"{counted(len(hits), 'hit')} in {stats.total_ms:,.1f} ms. Read {size(stats.bytes_read)} "
        f"in {counted(stats.requests, 'request')}."
    )
