"""A search's arguments as given, and their checks against a version."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from silo import limits
from silo.errors import InvalidInputError
from silo.filters.parse import unknown_attribute
from silo.format.model import Manifest
from silo.inputs.attributes import Schema
from silo.inputs.ids import Id, listed


def lasting_select(select: Any) -> list[Any]:
    """`select` as a list. A call may start again on a newer version, and find a generator empty."""
    if select is None:
        return []
    return [select] if isinstance(select, str) else listed("select", select)


def lasting_filter(where: Any, depth: int = 1) -> Any:
    """`where` with lists for its sets of values, for the same reason. `parse` judges the rest."""
    if not isinstance(where, Mapping) or depth > limits.DEPTH + 1:
        return where

    def lasting(key: Any, value: Any) -> Any:
        if key in ("$in", "$nin"):
            return listed(key, value)
        if key in ("$and", "$or") and isinstance(value, list | tuple):
            return [lasting_filter(item, depth + 1) for item in value]
        return lasting_filter(value, depth + 1)

    return {key: lasting(key, value) for key, value in where.items()}


def selected(select: Any, root: Manifest) -> Schema:
    """The kinds of "id" and of the attributes that `select` names."""
    schema: Schema = {"id": root.id_kind or "null"}
    for name in lasting_select(select):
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
