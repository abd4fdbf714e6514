"""Attributes as Parquet columns, so that every value comes back as it was given."""

from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import numpy as np
import pyarrow as pa

from silo.format import parquet
from silo.format.model import Column, Range, Span
from silo.inputs.attributes import Row

NULLS = "$nulls"
"""The attributes that a document gave as None. In their own columns they look missing."""
PADDING = "$padding"
"""The positions of the padding rows that came before a document's last real row."""

_LARGE_VALUE, _LARGE_COLUMN, _SMALL_VALUE = 256, 1 << 20, 32
_RANGE_TEXT = 64
_RAW: dict[type, str] = {str: "string", bytes: "bytes"}
_TIMES: dict[int, Any] = {1: datetime, 2: date}
_AS_THEY_ARE = {str, int, float, bool, bytes, type(None)}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def column_name(attribute: str) -> str:
    """Dots are escaped too, since Parquet readers take them for nesting."""
    return "attribute:" + quote(attribute, safe=" $").replace(".", "%2E")


def sums_name(attribute: str) -> str:
    return "sums:" + column_name(attribute)


def _with_extensions(value: Any) -> Any:
    """MessagePack alone would give dates and naive times back as text."""
    if type(value) is dict:
        if _AS_THEY_ARE.issuperset(map(type, value.values())):
            return value
        return {key: _with_extensions(item) for key, item in value.items()}
    if type(value) is list:
        if _AS_THEY_ARE.issuperset(map(type, value)):
            return value
        return [_with_extensions(item) for item in value]
    if isinstance(value, date):
        return msgspec.msgpack.Ext(1 if type(value) is datetime else 2, value.isoformat().encode())
    return value


_unpack = msgspec.msgpack.Decoder(
    ext_hook=lambda code, data: _TIMES[code].fromisoformat(str(data, "ascii"))
).decode


def to_bytes(value: Any, encoding: str) -> bytes:
    if encoding == "packed":
        return msgspec.msgpack.encode(_with_extensions(value))
    return bytes(value.encode() if encoding == "string" else value)


def from_bytes(data: Any, encoding: str) -> Any:
    if encoding == "packed":
        return _unpack(data)
    return str(data, "utf-8") if encoding == "string" else bytes(data)


def ordered(value: Any) -> Any:
    """A scalar in the form that ranges and filters compare. Naive times count as UTC."""
    if type(value) is datetime:
        return (value.replace(tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)
    return (value - _EPOCH.date()).days if type(value) is date else value


def value_range(values: list[Any]) -> Range | None:
    """Bounds on values of one kind, where they are small enough to record."""
    if not values or type(values[0]) not in (int, float, str, datetime, date):
        return None
    if type(values[0]) is not str:
        keys = [ordered(value) for value in values] if isinstance(values[0], date) else values
        return (min(keys), max(keys)) if np.isfinite(np.array(keys, np.float64)).all() else None
    low, high = min(values), max(values)
    return (low, high) if max(len(low), len(high)) <= _RANGE_TEXT else None


def _uniform(values: list[Any]) -> bool:
    """Whether one Arrow type holds these values, or their items, and changes none of them."""
    if values and type(values[0]) is list:
        values = [item for value in values for item in value if item is not None]
    types = set(map(type, values))
    if types == {datetime}:
        return len({value.tzinfo for value in values}) == 1
    return len(types) == 1 and not types & {list, dict}


class Planned(NamedTuple):
    """One attribute's Parquet columns, before their spans are known."""

    attribute: str
    columns: dict[str, Any]
    encoding: Any
    range: Range | None

    @property
    def large(self) -> bool:
        return len(self.columns) > 1

    def written(self, spans: dict[str, Span]) -> Column:
        own = spans[column_name(self.attribute)]
        if self.large:
            return Column(spans[sums_name(self.attribute)], self.encoding, own, self.range)
        return Column(own, self.encoding, None, self.range)


def _plan(attribute: str, values: list[Any]) -> Planned:
    present = [value for value in values if value is not None]
    name, bounds = column_name(attribute), value_range(present)

    def large(size: int) -> bool:
        return size > len(present) * (_SMALL_VALUE if size > _LARGE_COLUMN else _LARGE_VALUE)

    encoding = _RAW.get(type(present[0]), "packed")
    if _uniform(present):
        column = pa.array(values)
        if not large(column.nbytes - 9 * len(values)):
            return Planned(attribute, {name: column}, "arrow", bounds)
    blobs = [None if value is None else to_bytes(value, encoding) for value in values]
    sizes = np.array([len(blob or b"") for blob in blobs], np.int64)
    if not large(int(sizes.sum())):
        return Planned(attribute, {name: pa.array(blobs, pa.binary())}, encoding, bounds)
    data = b"".join(filter(None, blobs))
    sums = (sizes + 1) << 32 | np.array(parquet.checksums(data, sizes), np.int64)
    sums[[blob is None for blob in blobs]] = 0
    kind = pa.string() if encoding == "string" else pa.binary()
    columns = {name: parquet.binary_column(data, sizes, kind), sums_name(attribute): pa.array(sums)}
    return Planned(attribute, columns, encoding, bounds)


def plan(rows: list[Row]) -> list[Planned]:
    table: dict[str, list[Any]] = {}
    for at, row in enumerate(rows):
        nulls = [name for name, value in row.items() if value is None]
        for name, value in row.items():
            if value is None:
                name, value = NULLS, nulls
            if name not in table:
                table[name] = [None] * len(rows)
            table[name][at] = value
    return [_plan(name, values) for name, values in table.items()]


def assemble(table: dict[str, list[Any]], names: list[str], count: int) -> list[Row]:
    """Rows from the values of some of `names`, and of `NULLS`, in which None is missing."""
    rows: list[Row] = [{} for _ in range(count)]
    nulls = [given and set(given) for given in table.get(NULLS) or [None] * count]
    for name in names:
        for row, value, given in zip(rows, table.get(name) or [None] * count, nulls, strict=True):
            if value is not None or (given and name in given):
                row[name] = value
    return rows
