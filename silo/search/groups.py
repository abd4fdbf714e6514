"""`group_by`: the best hit of each of k values of an attribute."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from silo.errors import InvalidInputError
from silo.filters.parse import unknown_attribute
from silo.filters.tree import All, Filter, Not, Test
from silo.format.columns import ordered
from silo.format.model import Manifest
from silo.inputs.attributes import SCALARS, describe
from silo.inputs.ids import Id
from silo.search.plan import Request
from silo.search.stages import Answer


def check(name: Any, root: Manifest) -> None:
    if name == "id":
        raise InvalidInputError("Ids are unique, so group_by takes an attribute instead.")
    if not root.segments:
        return
    if not isinstance(name, str) or name not in root.schema:
        raise unknown_attribute(name, root)
    if root.schema[name] not in SCALARS.values():
        kind = describe(root.schema[name])
        raise InvalidInputError(f"group_by needs single values, and {name!r} has type {kind}.")


def best_of_each(run: Callable[[Request], Answer], request: Request, name: str) -> Answer:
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
