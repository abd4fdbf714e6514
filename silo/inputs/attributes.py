"""Attribute values, and the kinds that a collection records for them.

A kind is the name of a scalar type, `[kind]` for a list, or `{key: kind}` for an object. "null"
is what is known before any value, and "json" is a part of an object whose values disagree.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from silo import limits
from silo.errors import InvalidInputError
from silo.inputs.ids import Id, listed

Kind = Any
Row = dict[str, Any]
Schema = dict[str, Kind]

TEXT = "text"
"""The attribute that keeps a text which Silo encoded."""

SCALARS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "string",
    bytes: "bytes",
    datetime: "timestamp",
    date: "date",
}
_OBJECT_KEYS = 128
"""An object with more keys than this is a map, whose keys are not worth recording."""


class _ClashError(Exception):
    pass


def describe(kind: Kind) -> str:
    if isinstance(kind, list):
        return f"list of {describe(kind[0])}"
    return "object" if isinstance(kind, dict) or kind == "map" else str(kind)


def _unify(a: Kind, b: Kind, inside: bool = False) -> Kind:
    if a == b or b == "null":
        return a
    if a == "null":
        return b
    if a in ("integer", "float") and b in ("integer", "float"):
        return "float"
    if isinstance(a, list) and isinstance(b, list):
        return [_unify(a[0], b[0], inside)]
    if isinstance(a, dict) and isinstance(b, dict):
        keys = a | {key: _unify(a.get(key, "null"), kind, True) for key, kind in b.items()}
        return keys if len(keys) <= _OBJECT_KEYS else "map"
    if describe(a) == describe(b) == "object":
        return "map"
    if inside:
        return "json"
    raise _ClashError(f"{describe(a)} and {describe(b)}")


def clashes(stored: Schema, added: Schema) -> set[str]:
    """The names that `merge_schemas` would refuse."""
    names = set()
    for name, kind in added.items():
        try:
            _unify(stored.get(name, "null"), kind)
        except _ClashError:
            names.add(name)
    return names


def covers(stored: Schema, earlier: Schema) -> bool:
    """Whether every value that fitted `earlier` fits `stored`."""
    return not clashes(stored, earlier) and all(
        name in stored and _unify(stored[name], kind) == stored[name]
        for name, kind in earlier.items()
    )


def merge_schemas(stored: Schema, added: Schema) -> Schema:
    merged = dict(stored)
    for name, kind in added.items():
        try:
            merged[name] = _unify(stored.get(name, "null"), kind)
        except _ClashError:
            raise InvalidInputError(
                f"The attribute {name!r} has type {describe(stored[name])}, and cannot take a "
                f"value of type {describe(kind)}. Convert the value, or use another name."
            ) from None
    if len(merged) > limits.ATTRIBUTES:
        raise InvalidInputError(
            f"A collection takes at most {limits.ATTRIBUTES:,} attribute names. "
            "Put keys that vary inside one object."
        )
    return merged


def scalar(value: Any) -> Any:
    """A value as exactly one of the `SCALARS` types. Raises ValueError if it is none of them."""
    if isinstance(value, np.datetime64):
        days = np.datetime_data(value.dtype)[0] in "YMWD"
        value = (value if days else value.astype("datetime64[us]")).item()
        if isinstance(value, int):
            raise ValueError("a time must lie in the years 1 to 9999")
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, datetime):
        if value != value:  # The NaT of pandas.
            return None
        value = value.astimezone(UTC) if value.utcoffset() is not None else value
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, str):
        if not value.isascii():
            value.encode()
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if int(value) not in limits.INT64:
            raise ValueError("an integer must fit 64 bits")
        return int(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, float):
        return float(value)
    if type(value) not in SCALARS:
        raise ValueError(f"{type(value).__name__} is not a type that can be stored")
    return value


def _clean(value: Any, depth: int = 0, inside: bool = False) -> tuple[Any, Kind]:
    exact = type(value)
    if (exact is str and value.isascii()) or exact is float or exact is bool:
        return value, SCALARS[exact]
    if exact is int and value in limits.INT64:
        return value, "integer"
    if depth > limits.DEPTH:
        raise ValueError(f"it nests more than {limits.DEPTH} deep")
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("an object's keys must be strings")
        pairs = {scalar(key): _clean(item, depth + 1, True) for key, item in value.items()}
        kinds = _unify({}, {key: pair[1] for key, pair in pairs.items()})
        return {key: pair[0] for key, pair in pairs.items()}, kinds
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        items, kind = [], "null"
        for item in value:
            item, its = _clean(item, depth + 1, inside)
            items.append(item)
            kind = _unify(kind, its, inside)
        return items, [kind]
    value = scalar(value)
    return value, SCALARS[type(value)]


def weight(value: Any) -> int:
    """Roughly the size of a clean value."""
    exact = type(value)
    if exact is dict:
        return sum(map(len, value)) + sum(map(weight, value.values()))
    if exact is list:
        return 8 + sum(map(weight, value))
    return 8 + len(value) if exact is str or exact is bytes else 8


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not 0 < len(scalar(name)) <= limits.ATTRIBUTE_NAME:
        raise ValueError(f"a name must be a string of 1 to {limits.ATTRIBUTE_NAME} characters")
    if name == "id" or name.startswith("$"):
        raise ValueError("filters reserve 'id' and names that start with '$'")


def _as_table(attributes: Any) -> Any:
    """A data frame as an Arrow table, since iterating over one gives its columns."""
    if not hasattr(attributes, "columns"):
        return attributes
    import pyarrow as pa

    try:
        if hasattr(attributes, "reset_index"):
            attributes = attributes.reset_index(drop=True)
        table = attributes if hasattr(attributes, "to_pylist") else pa.table(attributes)
    except (OverflowError, TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidInputError(f"attributes cannot be read as a table: {error}") from None
    for name, count in Counter(table.column_names).items():
        if count > 1:
            raise InvalidInputError(f"attributes has {count} columns named {name!r}. Keep one.")
    return table


def check_attributes(attributes: Any, ids: list[Id]) -> tuple[list[Row], Schema]:
    """One clean dict a document, and the kinds that they hold."""
    if attributes is None:
        return [{}] * len(ids), {}
    given = listed("attributes", _as_table(attributes))
    if len(given) != len(ids):
        raise InvalidInputError(f"There are {len(ids):,} ids but {len(given):,} attribute rows.")
    rows: list[Row] = []
    schema: Schema = {}
    for id_, row in zip(ids, given, strict=True):
        if row is not None and not isinstance(row, dict | Mapping):
            raise InvalidInputError(
                f"The attributes of {id_!r} must be a dict, not {limits.shown(row)}."
            )
        clean = {}
        for name, value in (row or {}).items():
            try:
                name = str.__str__(name) if isinstance(name, str) else name
                clean[name], kind = _clean(value)
                if kind != schema.get(name):
                    if name not in schema:
                        _check_name(name)
                        merge_schemas(schema, {name: kind})
                    schema[name] = _unify(schema.get(name, "null"), kind)
            except (_ClashError, OverflowError, ValueError) as error:
                cause = f"it mixes the types {error}" if isinstance(error, _ClashError) else error
                raise InvalidInputError(
                    f"The attribute {limits.shown(name)} of document {id_!r} is refused: {cause}."
                ) from None
        rows.append(clean)
    return rows, schema
