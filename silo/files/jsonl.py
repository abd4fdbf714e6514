"""Embeddings in JSON Lines: one object a document."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

import msgspec
import numpy as np

from silo.files.batch import BATCH_BYTES, BATCH_ROWS, Embeddings
from silo.files.columns import Columns
from silo.files.opening import bad_row, text_lines

_ARRAY = re.compile(r"\s*\[\s*(\{|$)")


def _decoded(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:  # The slower parser also takes the NaN that Python writes.
        row = json.loads(line)
    if not isinstance(row, dict):
        return row
    # NaN is how pandas has a missing value, in a column of any type.
    return {key: value if value == value else None for key, value in row.items()}


def objects(
    file: IO[bytes], name: str, columns: Columns, gap: int = 0
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each line's number, length and object, but for `gap` lines after the first."""
    lines = text_lines(file)
    seen: dict[str, None] = {}
    if (first := next(lines, None)) is None:
        raise ValueError("it is empty")
    for number, line in chain([first], islice(lines, gap, None)):
        try:
            row = _decoded(line)
        except (ValueError, RecursionError) as error:
            row = error
        if _ARRAY.match(line):
            cause = "It starts a JSON array. Put one object on each line, as `jq -c '.[]'` does."
            raise bad_row(name, f"line {number}", cause)
        if not isinstance(row, dict):
            cause = f" ({row.msg}, column {row.colno})" if hasattr(row, "colno") else ""
            raise bad_row(
                name, f"line {number}", f"It is not a JSON object{cause}. Put one on each line."
            )
        if columns.ignored:
            seen |= dict.fromkeys(row)
            row = {key: row[key] for key in columns.wanted(row)}
        yield number, len(line), row
    if not gap:  # Any line may be the only one that has a key.
        columns.wanted(seen, name)


def _leaf(value: Any) -> type | None:
    """The type of the first item of a list, at any depth."""
    if not isinstance(value, list) or not value:
        return None
    return _leaf(value[0]) or type(value[0])


def _compact(vectors: Any) -> Any:
    """An array where it makes one. What does not is refused later, with its cause."""
    with suppress(ValueError):
        if (array := np.array(vectors)).dtype.kind in "fiu":
            return array
    return vectors


def read(file: IO[bytes], name: str, columns: Columns) -> Iterator[Embeddings]:
    lines = objects(file, name, columns, max(columns.skip - 1, 0))
    first = next(lines)
    sample = first[2]
    candidates = [key for key, value in sample.items() if _leaf(value) in (float, int)]
    vector = columns.find_vector(name, list(sample), candidates)
    others = [key for key in sample if key != vector]
    id_ = columns.find_id(name, others, required=bool(others))
    held: list[tuple[Any, Any, Any, int]] = []
    size = 0

    def batch() -> Embeddings:
        ids, vectors, rows, numbers = map(list, zip(*held, strict=True))
        attributes = rows if columns.attributes and any(rows) else None
        return Embeddings(None if id_ is None else ids, vectors, attributes, name, numbers, True)

    for number, length, row in chain([] if columns.skip else [first], lines):
        for key in filter(None, (id_, vector)):
            if row.get(key) is None:
                raise bad_row(name, f"line {number}", f"It has no {key!r}. Every line needs one.")
        if id_ is None and len(row) > 1 and (not columns.numbering or columns.id_among(list(row))):
            raise bad_row(name, f"line {first[0]}", f"It has no id, unlike line {number}.")
        held.append((id_ and row.pop(id_), _compact(row.pop(vector)), row, number))
        size += length
        if size >= BATCH_BYTES or len(held) == BATCH_ROWS:
            yield batch()
            held, size = [], 0
    if held:
        yield batch()
