"""Embeddings in named arrays: either columns, or one array a document.

As columns, the vectors are (documents, dim), padded (documents, tokens, dim), or (tokens, dim)
back to back. `lengths`, `offsets` or `mask` says which tokens are whose, and which are padding.
"""

import math
import re
from collections.abc import Iterator
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from silo.arrays import Array, Ints, bounds
from silo.files.arrays import Stored, fields, npy_array, npz_arrays, safetensors_arrays
from silo.files.batch import BATCH_BYTES, BATCH_ROWS, Embeddings
from silo.files.columns import MASKS, Columns, named

_LENGTHS = ("lengths", "length", "lens", "doclens", "doclengths", "seqlens")
_OFFSETS = ("offsets", "indptr")


def read_npy(file: IO[bytes], name: str, columns: Columns) -> Iterator[Embeddings]:
    array = npy_array(file)
    if array.dtype.names:
        yield from _as_columns(_wanted(fields(array), name, columns), name, columns)
    elif len(array.shape) != 1:
        yield from _as_columns({"vectors": array}, name, Columns(skip=columns.skip))
    elif array.dtype.kind == "f" or array.dtype in (np.int8, np.uint8):
        yield Embeddings(None, array.whole()[None], None, name, range(1))
    else:
        raise ValueError(
            f"it is a list of {array.dtype}, not vectors. If they are ids, save them in one "
            "file with their vectors: np.savez(file, ids=..., vectors=...)"
        )


def read_npz(file: IO[bytes], name: str, columns: Columns) -> Iterator[Embeddings]:
    with ZipFile(file) as archive:
        yield from _read(npz_arrays(archive), name, columns)


def read_safetensors(file: IO[bytes], name: str, columns: Columns) -> Iterator[Embeddings]:
    return _read(safetensors_arrays(file, columns), name, columns)


def _wanted(arrays: dict[str, Stored], name: str, columns: Columns) -> dict[str, Stored]:
    return {key: arrays[key] for key in columns.wanted(arrays, name)}


def _read(arrays: dict[str, Stored], name: str, columns: Columns) -> Iterator[Embeddings]:
    arrays = _wanted(arrays, name, columns)
    alike = len({(len(array.shape), array.dtype) for array in arrays.values()}) == 1
    if alike and not columns.expects_columns(list(arrays)):
        if len(arrays) > 1:
            return _as_documents(arrays, name, columns.skip)
        [(key, array)] = arrays.items()
        if len(array.shape) == 2 and re.search(r"\d", key) and key != "arr_0":
            raise ValueError(
                f"{key!r} could be one document's id, or a column with a document in each row. "
                "Name a column with --vector-column (vector_column in Python), or save the "
                "document in a file with others"
            )
    return _as_columns(arrays, name, columns)


def _spans(sizes: Array, first: int) -> Iterator[range]:
    """Runs of rows that make a batch each, given the rows' sizes in bytes."""
    edges = bounds(sizes)
    while first < len(sizes):
        end = int(edges.searchsorted(edges[first] + BATCH_BYTES, "right")) - 1
        span = range(first, min(max(end, first + 1), first + BATCH_ROWS))
        yield span
        first = span.stop


def _as_documents(arrays: dict[str, Stored], name: str, skip: int) -> Iterator[Embeddings]:
    keys = list(arrays)
    # These are the names that np.savez gives to arrays that have none.
    unnamed = all(re.fullmatch(r"arr_\d+", key) for key in keys)
    sizes = [math.prod(array.shape) * array.dtype.itemsize for array in arrays.values()]
    for span in _spans(np.array(sizes), skip):
        ids = keys[span.start : span.stop]
        vectors = [arrays[key].whole() for key in ids]
        yield Embeddings(None if unnamed else ids, vectors, None, name, span)


def _lengths(arrays: dict[str, Stored], shape: tuple[int, ...]) -> Ints | None:
    """Each document's tokens, if the file says. The array that does is taken out of `arrays`."""
    if not (keys := named(arrays, _LENGTHS + _OFFSETS)):
        return None
    given = arrays[keys[0]].whole()
    if given.ndim == 1 and given.dtype.kind in "iu":
        lengths = given.astype(np.int64)
        if named(keys[:1], _OFFSETS):
            closed = len(given) and given[-1] == shape[0]
            lengths = np.diff(lengths if closed else np.append(lengths, shape[0]))
        padded = len(shape) == 3 and len(lengths) == shape[0] and (lengths <= shape[1]).all()
        if (padded or (len(shape) == 2 and lengths.sum() == shape[0])) and (lengths >= 0).all():
            for key in keys:
                del arrays[key]
            return lengths
    raise ValueError(f"{keys[0]!r} does not divide vectors of shape {shape} among documents")


def _values(array: Stored, span: range) -> list[Any]:
    rows = array.rows(span.start, span.stop)
    if rows.dtype.kind == "M":
        rows = rows.astype("datetime64[us]")
    return list((np.strings.decode(rows, "utf-8") if rows.dtype.kind == "S" else rows).tolist())


def _as_columns(arrays: dict[str, Stored], name: str, columns: Columns) -> Iterator[Embeddings]:
    masks = named(arrays, MASKS)
    deep = [key for key, array in arrays.items() if len(array.shape) > 1 and key not in masks]
    floats = [key for key in deep if arrays[key].dtype.kind == "f"]
    key = columns.find_vector(name, list(arrays), floats or deep)
    vectors = arrays.pop(key)
    shape = vectors.shape
    if len(shape) not in (2, 3) or not all(shape[1:]):
        raise ValueError(
            f"its vectors have shape {shape}, not (documents, dim) or (documents, tokens, dim)"
        )
    lengths = _lengths(arrays, shape)
    mask = arrays.pop(masks[0]) if masks and len(shape) == 3 else None
    if mask and mask.shape != shape[:2]:
        raise ValueError(f"{masks[0]!r} has shape {mask.shape}, not {shape[:2]}")
    flat = lengths is not None and len(shape) == 2
    rows = lengths if lengths is not None and flat else np.broadcast_to(np.int64(1), shape[0])
    others = {key: array for key, array in arrays.items() if array.shape[:1] == rows.shape}
    id_ = columns.find_id(name, list(arrays), required=bool(others))
    if id_ is not None and arrays[id_].shape != rows.shape:
        raise ValueError(
            f"{id_!r} has shape {arrays[id_].shape}, but the vectors are of {len(rows):,} "
            "documents. For several vectors a document, add an array `lengths`"
        )
    others = {key: array for key, array in others.items() if key != id_ and columns.attributes}
    first = int(rows[: columns.skip].sum())
    for span in _spans(rows * (math.prod(shape[1:]) * vectors.dtype.itemsize), columns.skip):
        edges = bounds(rows[span.start : span.stop])
        block: Any = vectors.rows(first, first := first + int(edges[-1]))
        if mask:
            block[mask.rows(span.start, span.stop) == 0] = 0
        if flat:
            block = block if (np.diff(edges) == 1).all() else np.split(block, edges[1:-1])
        elif lengths is not None:
            block = [tokens[: lengths[row]] for row, tokens in zip(span, block, strict=True)]
        values = zip(*(_values(array, span) for array in others.values()), strict=True)
        attributes = [dict(zip(others, row, strict=True)) for row in values] or None
        ids = None if id_ is None else _values(arrays[id_], span)
        yield Embeddings(ids, block, attributes, name, span)
