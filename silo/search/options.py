"""A search's arguments as given, and their checks against a version."""

from dataclasses import dataclass
from typing import Any

from silo import limits
from silo.errors import InvalidInputError
from silo.filters.parse import unknown_attribute
from silo.format.model import Manifest
from silo.inputs.attributes import Schema
from silo.inputs.ids import Id, listed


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
