"""Read a Parquet column of vectors straight from its pages.

pyarrow works out the nesting of every number, and takes float16 one value at a time, which costs
more than all the rest of an import. This reads only the usual case: floats in vectors of one
length, with nothing null or empty. It declines all else, damage too, and leaves that to pyarrow.
"""

import io
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from silo.arrays import Array, Bytes, Ints, bounds
from silo.format import hybrid, parquet, thrift

_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _RUNS, _SPLIT, _INDICES = 0, 3, 9, (2, 8)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_LARGEST_PAGE = 256 << 20


class DeclinedError(Exception):
    """pyarrow must read the rest, or say what is wrong with it."""


def _require(usual: object) -> None:
    if not usual:
        raise DeclinedError


def _spared(data: Bytes) -> Bytes:
    return np.concatenate([data, np.zeros(hybrid.SPARE, np.uint8)])


def _below(data: Bytes, most: int, count: int) -> tuple[Ints, Bytes]:
    """The places of the levels that are below the most, and those levels."""
    places, levels = np.empty(count, np.int64), np.empty(count, np.uint8)
    found = hybrid.below(_spared(data), most.bit_length(), most, places, levels)
    _require(found >= 0)
    return places[:found].copy(), levels[:found]


def _decompressed(data: Bytes, size: int, codec: str | None) -> Bytes:
    return data if codec is None else np.frombuffer(pa.decompress(data, size, codec), np.uint8)


def _prefixed(data: Bytes) -> list[Bytes]:
    """A part that follows its own length, and the rest."""
    return np.split(data[4:], [int.from_bytes(data[:4], "little")])


class _Run(NamedTuple):
    """Some of a column's numbers, and where among them rows and vectors start."""

    numbers: Array
    rows: Ints
    vectors: Ints

    def cut(self, first: int, end: int) -> "_Run":
        starts = (own[slice(*own.searchsorted([first, end]))] - first for own in self[1:])
        return _Run(self.numbers[first:end], *starts)


def _decode(header: thrift.Struct, data: Bytes, codec: str | None, table: Array, leaf: Any) -> _Run:
    """A page of data. `table` is the dictionary, as unsigned integers of the floats' width."""
    if header[1] == _DATA:
        count, encoding = header[5][1], header[5][2]
        _require(header[5][3] == header[5][4] == _RUNS)
        repeats, data = _prefixed(_decompressed(data, header[2], codec))
        present, data = _prefixed(data)
    else:
        _require(header[1] == _DATA_V2)
        count, encoding, both = header[8][1], header[8][4], header[8][5] + header[8][6]
        repeats, present, data = np.split(data, [header[8][6], both])
        data = _decompressed(data, header[2] - both, codec if header[8].get(7, True) else None)
    _require(0 < count * table.itemsize < _LARGEST_PAGE)
    _require(not len(_below(present, leaf.max_definition_level, count)[0]))
    if encoding in _INDICES:
        indices, width, data = _spared(data[1:]), int(data[0]), np.empty(count, table.dtype)
        _require(width <= 32 and len(table) and hybrid.look_up(indices, width, table, data))
    elif encoding == _SPLIT:
        data = np.stack(np.split(data, table.itemsize), axis=1).reshape(-1)
    else:
        _require(encoding == _PLAIN)
    _require(data.nbytes == count * table.itemsize)
    vectors, levels = _below(repeats, leaf.max_repetition_level, count)
    return _Run(data.view(f"<f{table.itemsize}"), vectors[levels == 0], vectors)


def _runs(file: IO[bytes], chunk: thrift.Struct, leaf: Any, size: int) -> Iterator[_Run]:
    """The pages of one row group's column, whose numbers take `size` bytes."""
    at, left, codec = min(chunk.get(11) or chunk[9], chunk[9]), chunk[5], _CODECS[chunk[4]]
    table = np.empty(0, f"<u{size}")
    while left:
        file.seek(at)
        header = thrift.read(file)
        _require(0 <= header[2] < _LARGEST_PAGE and 0 <= header[3] < _LARGEST_PAGE)
        data, at = np.frombuffer(file.read(header[3]), np.uint8), file.tell()
        _require(len(data) == header[3])
        _require(4 not in header or zlib.crc32(data.data) == header[4] & 0xFFFFFFFF)
        if header[1] == _DICTIONARY:
            table = _decompressed(data, header[2], codec).view(table.dtype).copy()
            _require(len(table) == header[7][1])
        elif header[5 if header[1] == _DATA else 8][1]:
            run = _decode(header, data, codec, table, leaf)
            _require((left := left - len(run.numbers)) >= 0)
            yield run


class Vectors:
    """One column of a file, from the start of a row group. Any `read` may decline."""

    def __init__(self, file: IO[bytes], source: Any, name: str, group: int) -> None:
        """`source` is the file as pyarrow has opened it."""
        self._sizes: list[int | None] = []
        self._kind = source.schema_arrow.field(name).type
        while isinstance(self._kind, _LISTS):
            self._sizes.append(getattr(self._kind, "list_size", None))
            self._kind = self._kind.value_type
        self._pages = self._from(file, source.schema, name, group)
        self._held: list[_Run] = []

    def _from(self, file: IO[bytes], schema: Any, name: str, first: int) -> Iterator[_Run]:
        _require(pa.types.is_floating(self._kind) and len(self._sizes) in (1, 2))
        # pyarrow's own account of a column aborts the process if that is damaged.
        file.seek(-8, io.SEEK_END)
        file.seek(-8 - (size := int.from_bytes(file.read(4), "little")), io.SEEK_END)
        for group in thrift.read(io.BytesIO(file.read(size)))[4][first:]:
            leaf = [chunk[3][3][0] for chunk in group[1]].index(name.encode())
            column, chunk, rows = schema.column(leaf), group[1][leaf], 0
            _require(column.max_repetition_level == len(self._sizes) and 1 not in chunk)
            for run in _runs(file, chunk[3], column, self._kind.byte_width):
                _require(rows or run.rows[:1].tolist() == [0])
                _require((rows := rows + len(run.rows)) <= group[3])
                yield run
            _require(rows == group[3])

    def _take(self, count: int) -> _Run:
        # A row may go on in the next page, so it ends only where another starts.
        held, rows = self._held, sum(len(run.rows) for run in self._held)
        while rows <= count and (page := next(self._pages, None)):
            held.append(page)
            rows += len(page.rows)
        _require(rows >= count)
        self._held = []
        if rows > count:
            last, end = held[-1], int(held[-1].rows[count - rows])
            held[-1], self._held = last.cut(0, end), [last.cut(end, len(last.numbers))]
        firsts = bounds(np.array([len(run.numbers) for run in held]))
        moved = [(run.rows + at, run.vectors + at) for run, at in zip(held, firsts, strict=False)]
        starts = map(np.concatenate, zip(*moved, strict=True))
        # Arrow's pool keeps its pages from batch to batch, where the heap would fault them in anew.
        numbers = [run.numbers for run in held]
        room = np.frombuffer(
            pa.allocate_buffer(sum(own.nbytes for own in numbers)), numbers[0].dtype
        )
        return _Run(np.concatenate(numbers, out=room), *starts)

    def read(self, count: int) -> Any:
        """The next rows, at least one, as an Arrow array."""
        try:
            numbers, rows, vectors = self._take(count)
        except (LookupError, OSError, OverflowError, TypeError, ValueError) as error:
            raise DeclinedError from error
        dim, edges = len(numbers) // len(vectors), np.append(rows, len(numbers))
        _require(np.array_equal(vectors, np.arange(0, len(numbers), dim)))
        _require(len(numbers) % dim == 0 and self._sizes[-1] in (None, dim))
        flat = pa.Array.from_buffers(self._kind, len(numbers), [None, pa.py_buffer(numbers)])
        column = pa.FixedSizeListArray.from_arrays(flat, dim)
        if len(self._sizes) == 1:
            return column
        _require(self._sizes[0] is None or (np.diff(edges) == self._sizes[0] * dim).all())
        return pa.LargeListArray.from_arrays(parquet.integers(edges // dim), column)
