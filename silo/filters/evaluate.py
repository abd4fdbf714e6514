"""Evaluate a filter on one shard with `pyarrow.compute`."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo import limits
from silo.arrays import Array, Mask
from silo.cache import documents
from silo.cache.reader import Reader
from silo.filters.tree import All, Filter, Not, Path, Test, family_of, may_match
from silo.format.columns import ordered
from silo.format.view import Part, View
from silo.meter import Meter
from silo.threads import WAITING, spread

_COMPARE = {"gt": "greater", "gte": "greater_equal", "lt": "less", "lte": "less_equal"}


@dataclass(frozen=True)
class _Values:
    present: Mask
    runs: list[tuple[Any, Array | None, str | None, bool]]
    """Arrow arrays of one type each, each value's row unless they are one a row, the family, and
    whether they are items of lists."""

    @property
    def nbytes(self) -> int:
        return len(self.present) + sum(run.nbytes + 8 * len(run) for run, *_ in self.runs)


def _mask(booleans: Any) -> Mask:
    """Nulls count as false."""
    valid, bits = booleans.buffers()
    if not len(booleans):
        return np.zeros(0, np.bool_)
    packed = np.frombuffer(bits, np.uint8, (booleans.offset + len(booleans) + 7) // 8)
    if booleans.null_count:
        packed = packed & np.frombuffer(valid, np.uint8, len(packed))
    rows = np.unpackbits(packed, bitorder="little")[booleans.offset :][: len(booleans)]
    return rows.view(np.bool_)


def _from_arrow(column: Any) -> _Values:
    import pyarrow as pa

    present, rows = _mask(column.is_valid()), None
    if pa.types.is_list(column.type):
        column, rows = column.flatten(), column.value_parent_indices().to_numpy()
    if pa.types.is_timestamp(column.type):
        column = column.view(pa.int64())
    elif pa.types.is_date(column.type):
        column = column.view(pa.int32()).cast(pa.int64())
    return _Values(present, [(column, rows, None, rows is not None)])


def _from_python(values: list[Any], keys: Path) -> _Values:
    import pyarrow as pa

    present = np.zeros(len(values), np.bool_)
    runs: dict[tuple[type, bool], tuple[list[Any], list[int]]] = defaultdict(lambda: ([], []))
    for row, value in enumerate(values):
        for key in keys:
            value = value.get(key) if type(value) is dict else None
        present[row] = value is not None
        for item in value if type(value) is list else [value]:
            if item is not None and type(item) not in (dict, list):
                items, rows = runs[type(item), type(value) is list]
                items.append(item)
                rows.append(row)
    return _Values(
        present,
        [
            (pa.array(list(map(ordered, items))), np.array(rows), family_of(items[0]), in_list)
            for (_, in_list), (items, rows) in runs.items()
        ],
    )


def _values(reader: Reader, part: Part, path: Path, meter: Meter) -> _Values:
    def load() -> tuple[_Values, int]:
        name, shard = path[0], part.shard
        if path == ("id",):
            values = _from_arrow(reader.head(part, meter).ids)
        elif len(path) == 1 and shard.columns[name].encoding == "arrow":
            values = _from_arrow(documents.column_of(reader, part, name, meter))
        else:
            every = np.arange(shard.documents)
            values = _from_python(documents.values_of(reader, part, name, every, meter), path[1:])
        return values, values.nbytes

    found: _Values = reader.memory.get(_key(part, path), load, meter)
    return found


def _key(part: Part, path: Path) -> tuple[str, str]:
    return part.shard.file, f"filter {path}"


def is_resident(reader: Reader, part: Part, node: Filter) -> bool:
    """Whether a filter can be evaluated on a part without a read."""
    if isinstance(node, Test):
        return not may_match(node, part.shard) or bool(reader.memory.peek(_key(part, node.path)))
    inner = [node.inner] if isinstance(node, Not) else node.inner
    return all(is_resident(reader, part, one) for one in inner)


def _nearest(kind: Any, operand: Any) -> Any:
    """The value of a column's type that is next to the operand, so that comparing is exact."""
    if kind == "int64":
        lowest, highest = limits.INT64[0], limits.INT64[-1]
        return 0 if math.isnan(operand) else int(min(max(operand, lowest), highest))
    return float(operand) if kind == "double" else operand


def _passes(test: Test, run: Any, in_list: bool) -> Mask:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = str(run.type)
    if test.operator == "contains" and not in_list:
        if kind != "string":
            return np.zeros(len(run), np.bool_)
        return _mask(pc.match_substring(run, test.operands[0]))
    if test.operator in ("in", "contains"):
        exact = [near for one in test.operands if (near := _nearest(kind, one)) == one]
        if len(exact) == 1 == len(test.operands):
            return _mask(pc.equal(run, pa.scalar(exact[0], run.type)))
        if kind != "double":
            return _mask(pc.is_in(run, pa.array(exact, run.type)))
        # Sets match by bits, of which zero and NaN have several. Only group_by asks for NaN.
        found = _mask(pc.is_in(run, pa.array(exact + [-0.0, 0.0] * (0 in exact), run.type)))
        return found | _mask(pc.is_nan(run)) if any(x != x for x in test.operands) else found
    operator, near = test.operator, _nearest(kind, test.operands[0])
    if near != test.operands[0]:
        above = near > test.operands[0]
        operator = ("gte" if above else "gt") if "g" in operator else "lt" if above else "lte"
    return _mask(pc.call_function(_COMPARE[operator], [run, pa.scalar(near, run.type)]))


def _evaluate(node: Filter, part: Part, values: Callable[[Path], _Values]) -> Mask:
    if isinstance(node, Not):
        return ~_evaluate(node.inner, part, values)
    if not isinstance(node, Test):
        mask = _evaluate(node.inner[0], part, values)
        for inner in node.inner[1:]:
            other = _evaluate(inner, part, values)
            mask = mask & other if isinstance(node, All) else mask | other
        return mask
    mask = np.zeros(part.shard.documents, np.bool_)
    if not may_match(node, part.shard):
        return mask
    if node.operator == "exists":
        return values(node.path).present
    for run, rows, family, in_list in values(node.path).runs:
        if rows is None:
            return _passes(node, run, in_list)
        if node.family in (None, family):
            mask[rows[_passes(node, run, in_list)]] = True
    return mask


def matching(reader: Reader, part: Part, where: Filter | None, meter: Meter) -> Mask | None:
    """The live rows that pass. None means every row. The mask may be shared: do not change it."""
    if where is None:
        return part.alive
    mask = _evaluate(where, part, lambda path: _values(reader, part, path, meter))
    return mask if part.alive is None else mask & part.alive


def matching_rows(reader: Reader, part: Part, where: Filter | None, meter: Meter) -> Array:
    mask = matching(reader, part, where, meter)
    return np.arange(part.shard.documents) if mask is None else mask.nonzero()[0]


def matches(reader: Reader, view: View, where: Filter, meter: Meter) -> list[tuple[Part, Array]]:
    """The live rows that pass, in each part that may have some."""
    parts = [part for part in view.parts if may_match(where, part.shard)]
    waiting = reader.store.remote and not all(is_resident(reader, part, where) for part in parts)
    rows = spread(
        lambda part: matching_rows(reader, part, where, meter), parts, WAITING if waiting else 1
    )
    return list(zip(parts, rows, strict=True))
