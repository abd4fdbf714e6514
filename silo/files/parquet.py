"""Embeddings in Parquet: one row a document, with its vectors as a list or a list of lists."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from silo.arrays import bounds
from silo.files.batch import BATCH_BYTES, BATCH_ROWS, Embeddings
from silo.files.columns import Columns
from silo.files.frames import Frame, is_leftover
from silo.inputs.ids import listed


def _numbers_in(kind: Any) -> Any:
    """The innermost type of a list or tensor, or None for any other type."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind) or not hasattr(kind, "value_type"):
        return None
    return _numbers_in(kind.value_type) or kind.value_type


def _candidates(schema: Any) -> list[str]:
    import pyarrow as pa

    lists = {field.name: kind for field in schema if (kind := _numbers_in(field.type))}
    floats = [name for name, kind in lists.items() if pa.types.is_floating(kind)]
    return floats or [name for name, kind in lists.items() if pa.types.is_integer(kind)]


def _rows_a_batch(source: Any, wanted: list[str]) -> int:
    """By the first rows as decoded, or by the widest row group as encoded.

    The columns' own counts would be exact, but pyarrow aborts the process on damaged ones.
    """
    first = next(source.iter_batches(4, columns=wanted), None)
    widest = max(1.0, first.nbytes / len(first) if first else 0)
    for group in map(source.metadata.row_group, range(source.num_row_groups)):
        widest = max(widest, group.total_byte_size / max(1, group.num_rows))
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / widest)))


def _open(file: IO[bytes]) -> Any:
    import pyarrow.parquet as pq

    # Without a buffer, or with pre-buffering, whole row groups are held at once.
    return pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _check_rows(source: Any, found: int) -> None:
    """pyarrow stops without a word where a damaged column ends early."""
    if found < source.metadata.num_rows:
        raise ValueError(
            f"it is damaged: {found:,} of its {source.metadata.num_rows:,} rows remain"
        )


def _names(schema: Any, name: str, columns: Columns) -> list[str]:
    names = columns.wanted((each.name for each in schema if not is_leftover(each, columns)), name)
    if len(set(names)) < len(names):
        raise ValueError("two of its columns have the same name")
    return names


def roles(schema: Any, name: str, columns: Columns) -> tuple[str | None, str, list[str]]:
    """The id column, the vector column and the attributes of an Arrow schema."""
    names = _names(schema, name, columns)
    vector = columns.find_vector(name, names, columns.wanted(_candidates(schema)))
    names.remove(vector)
    id_ = columns.find_id(name, names, required=bool(names))
    return id_, vector, [each for each in names if each != id_ and columns.is_attribute(each)]


def read(file: IO[bytes], name: str, columns: Columns) -> Iterator[Embeddings]:
    import pyarrow as pa

    from silo.format.pages import DeclinedError, Vectors

    try:
        frame = Frame(source := _open(file))
        id_, vector, others = roles(frame.schema, name, columns)
        wanted, groups = [vector, *others, *([] if id_ is None else [id_])], source.num_row_groups
        edges = bounds(np.array([source.metadata.row_group(at).num_rows for at in range(groups)]))
        size, done = _rows_a_batch(source, wanted), columns.skip

        def rest(direct: bool) -> Iterator[Embeddings]:
            nonlocal done
            start = int(edges[1:].searchsorted(done, "right"))
            end, pages = int(edges[start]), Vectors(file, source, vector, start)
            for rows in source.iter_batches(size, range(start, groups), wanted[direct:]):
                vectors = pages.read(len(rows)) if direct else rows[vector]
                if (end := end + len(rows)) > done:
                    rows = frame.restored(rows[done - end :], done)
                    numbers, done = range(done, end), end
                    ids = None if id_ is None else rows[id_].to_pylist()
                    attributes = rows.select(others) if others else None
                    yield Embeddings(ids, vectors[-len(numbers) :], attributes, name, numbers)

        try:
            yield from rest(direct=True)
        except DeclinedError:
            yield from rest(direct=False)
        _check_rows(source, done)
    except pa.ArrowException as error:
        raise ValueError(str(error)) from None


def records(file: IO[bytes], name: str, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's number and values, for files of text."""
    import pyarrow as pa

    try:
        frame, done = Frame(source := _open(file)), 0
        names = _names(frame.schema, name, columns)
        for rows in source.iter_batches(_rows_a_batch(source, names), columns=names):
            yield from enumerate(listed(name, frame.restored(rows, done)), done)
            done += len(rows)
        _check_rows(source, done)
    except pa.ArrowException as error:
        raise ValueError(str(error)) from None
