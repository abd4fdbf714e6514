"""Arrays inside .npy, .npz and safetensors files, read a few rows at a time."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from tokenize import TokenError
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from silo.arrays import Array
from silo.files.columns import Columns
from silo.files.opening import opened, suffix_of

_SAFETENSORS = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "FIU"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("F", 8)
}
_PIECE = 64 << 20


@dataclass(frozen=True)
class Stored:
    """An array that is still in its file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: Callable[[int, int], Array]
    """Reads from one row up to another. Zipped files are quick only in order."""

    def whole(self) -> Array:
        return self.rows(0, self.shape[0] if self.shape else 1).reshape(self.shape)


def _rows(
    file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype[Any], first: int, end: int
) -> Array:
    size = math.prod(shape[1:]) * dtype.itemsize
    if file.tell() != start + first * size:
        file.seek(start + first * size)
    data = bytearray()
    # In pieces, so that a damaged header cannot ask for more memory than the file has bytes.
    while missing := (end - first) * size - len(data):
        if not (piece := file.read(min(missing, _PIECE))):
            raise ValueError("it ends before its arrays do")
        data += piece
    rows = np.frombuffer(data, dtype).reshape(end - first, *shape[1:])
    return rows.astype(dtype.newbyteorder("="), copy=False)


def _shape(sizes: Any) -> tuple[int, ...]:
    if not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError("its header is damaged")
    return tuple(sizes)


def npy_array(file: IO[bytes]) -> Stored:
    old = npy.read_magic(file) == (1, 0)
    try:
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            file
        )
    except (SyntaxError, TokenError, TypeError):
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled objects, which are never loaded. Save ids as np.array(ids, str), "
            "and ragged vectors with np.savez(ids=..., vectors=np.concatenate(...), lengths=...)"
        )
    start, shape = file.tell(), _shape(shape)
    if not fortran:
        return Stored(shape, dtype, partial(_rows, file, start, shape, dtype))
    # In column order no row lies in one place, so the array is read whole.
    whole = cache(lambda: _rows(file, start, shape[::-1], dtype, 0, shape[-1]).T)
    return Stored(shape, dtype, lambda first, end: np.ascontiguousarray(whole()[first:end]))


def _field(rows: Callable[[int, int], Array], name: str, first: int, end: int) -> Array:
    return np.array(rows(first, end)[name])


def fields(array: Stored) -> dict[str, Stored]:
    """A structured array's columns."""
    rows, kinds = lru_cache(1)(array.rows), array.dtype
    return {
        name: Stored(array.shape + kinds[name].shape, kinds[name].base, partial(_field, rows, name))
        for name in kinds.names or ()
    }


def read_query(name: str) -> Array:
    """The one query in a .npy file."""
    with opened(name) as file:
        if suffix_of(name) != ".npy":
            raise ValueError("a query is a .npy file, as numpy.save writes it")
        array = npy_array(file)
        if len(array.shape) == 3 and array.shape[0] != 1:
            raise ValueError(f"it holds {array.shape[0]:,} queries. Save one, or use `silo eval`")
        return array.whole()


def npz_arrays(archive: ZipFile) -> dict[str, Stored]:
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    return {member.removesuffix(".npy"): npy_array(archive.open(member)) for member in members}


def _widened(rows: Callable[[int, int], Array], first: int, end: int) -> Array:
    """bfloat16 is the upper half of a float32."""
    return (rows(first, end).astype(np.uint32) << 16).view(np.float32)


def _listed_ids(metadata: dict[str, str], columns: Columns) -> dict[str, Stored]:
    """No tensor holds strings, so those who have such ids put a JSON list in the metadata."""
    if name := columns.id_among(list(metadata)):
        with suppress(ValueError):
            if isinstance(values := json.loads(metadata[name]), list):
                ids = np.fromiter(values, object)
                return {name: Stored(ids.shape, ids.dtype, lambda first, end: ids[first:end])}
    return {}


def safetensors_arrays(file: IO[bytes], columns: Columns) -> dict[str, Stored]:
    """Read here because the safetensors library takes neither file objects nor bfloat16."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = 8 + int.from_bytes(file.read(8), "little")
    if start > size:
        raise ValueError("it is not a safetensors file")
    try:
        header = json.loads(file.read(start - 8))
        arrays = _listed_ids(header.pop("__metadata__", None) or {}, columns)
        for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            if entry["dtype"] not in _SAFETENSORS:
                raise ValueError(f"{name!r} has type {entry['dtype']}. Save it as F16 or F32")
            shape, dtype = _shape(entry["shape"]), np.dtype(_SAFETENSORS[entry["dtype"]])
            first, end = _shape(entry["data_offsets"])
            if end - first != math.prod(shape) * dtype.itemsize:
                raise ValueError("its header is damaged")
            rows = partial(_rows, file, start + first, shape, dtype)
            if entry["dtype"] == "BF16":
                rows, dtype = partial(_widened, rows), np.dtype(np.float32)
            arrays[name] = Stored(shape, dtype, rows)
    except (AttributeError, KeyError, TypeError, UnicodeDecodeError, json.JSONDecodeError):
        raise ValueError("it is not a safetensors file") from None
    return arrays
