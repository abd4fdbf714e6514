"""Read a Parquet column of vectors straight from its pages.

pyarrow works out the nesting of every number, and takes float16 one value at a time, which costs
more than all the rest of an import. This reads only the usual case: floats in vectors of one
length, with nothing null or empty. It declines all else, damage too, and leaves that to pyarrow.
"""

import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from silo.arrays import Array, Bytes, Ints
from silo.format import hybrid, parquet, thrift

_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _RUNS, _SPLIT, _INDICES = 0, 3, 9, (2, 8)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_TYPES = {2: (7, "FIXED_LEN_BYTE_ARRAY"), 4: (4, "FLOAT"), 8: (5, "DOUBLE")}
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
    """`pa.decompress` leaves stale memory at the end of a buffer that the data does not fill."""
    if codec in ("gzip", "brotli"):
        stream = pa.CompressedInputStream(pa.py_buffer(data), codec)
        data = np.frombuffer(stream.read_buffer(size + 1), np.uint8)
    elif codec:
        if codec != "zstd":  # Which checks for itself. The others must not fit a byte less.
            with suppress(OSError, ValueError):
                pa.decompress(data, size - 1, codec)
                raise DeclinedError
        data = np.frombuffer(pa.decompress(data, size, codec), np.uint8)
    _require(len(data) == size)
    return data


def _prefixed(data: Bytes) -> list[Bytes]:
    """A part that follows its own length, and the rest."""
    end = 4 + int.from_bytes(data[:4], "little")
    return [data[4:end], data[end:]]


class _Run(NamedTuple):
    """Some of a column's numbers, and where among them rows and vectors start."""

    numbers: Array
    rows: Ints
    vectors: Ints

    def cut(self, first: int, end: int) -> "_Run":
        starts = (own[slice(*own.searchsorted([first, end]))] - first for own in self[1:])
        return _Run(self.numbers[first:end], *starts)


def _integers(fields: Any, count: int) -> list[int]:
    """A header's first fields, which Parquet requires. Thrift passes over any of another type."""
    _require(isinstance(fields, dict))
    found = [fields[number] for number in range(1, count + 1)]
    _require(all(type(each) is int and 0 <= each < _LARGEST_PAGE for each in found))
    return found


def _decode(header: thrift.Struct, data: Bytes, codec: str | None, table: Array, leaf: Any) -> _Run:
    """A page of data. `table` is the dictionary as unsigned integers, and then its padding."""
    if header[1] == _DATA:
        count, encoding, *levels_in = _integers(header[5], 4)
        _require(levels_in == [_RUNS, _RUNS])
        repeats, data = _prefixed(_decompressed(data, header[2], codec))
        present, data = _prefixed(data)
    else:
        _require(header[1] == _DATA_V2)
        count, nulls, _, encoding, second, first = _integers(header[8], 6)
        packed, both = header[8].get(7, True), first + second
        _require(not nulls and isinstance(packed, bool) and both <= min(len(data), header[2]))
        repeats, present, data = data[:first], data[first:both], data[both:]
        data = _decompressed(data, header[2] - both, codec if packed else None)
    _require(0 < count * table.itemsize < _LARGEST_PAGE)
    _require(not len(_below(present, leaf.max_definition_level, count)[0]))
    if encoding in _INDICES:
        indices, width, data = _spared(data[1:]), int(data[0]), np.empty(count, table.dtype)
        entries = len(table) - hybrid.PADDED
        _require(width <= 32 and hybrid.look_up(indices, width, table, entries, data))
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
    end, table = at + chunk[7], np.zeros(hybrid.PADDED, f"<u{size}")
    _require((chunk[1], leaf.physical_type) == _TYPES[size])
    while left:
        file.seek(at)
        header = thrift.read(file)
        kind, plain, stored = _integers(header, 3)
        data, at = np.frombuffer(file.read(stored), np.uint8), file.tell()
        _require(len(data) == stored and at <= end)
        _require(4 not in header or zlib.crc32(data.data) == header[4] & 0xFFFFFFFF)
        if kind == _DICTIONARY:
            entries, encoding = _integers(header[7], 2)
            _require(encoding in (_PLAIN, _INDICES[0]) and len(table) == hybrid.PADDED)
            table = np.concatenate([_decompressed(data, plain, codec).view(table.dtype), table])
            _require(len(table) == entries + hybrid.PADDED)
        elif header[5 if kind == _DATA else 8][1]:  # pyarrow writes some pages with no value.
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
        self._held: _Run | None = None
        self._most = 0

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

    def _room(self, size: int, dtype: Any) -> Array:
        # Arrow's pool keeps its pages from batch to batch, where the heap would fault them in anew.
        self._most = max(self._most, size)
        return np.frombuffer(pa.allocate_buffer(self._most * dtype.itemsize), dtype)

    def _take(self, count: int) -> _Run:
        """Each page is copied as soon as it is decoded, while it is in the CPU's cache."""
        numbers, size, rows, vectors = np.empty(0), 0, [], []
        # A row may go on in the next page, so it ends only where another starts.
        while count >= 0 and (run := self._held or next(self._pages, None)):
            self._held = None
            if (count := count - len(run.rows)) < 0:
                end = int(run.rows[count])
                run, self._held = run.cut(0, end), run.cut(end, len(run.numbers))
            if (end := size + len(run.numbers)) > len(numbers):
                room = self._room(end if end <= self._most else end * 3 // 2, run.numbers.dtype)
                room[:size], numbers = numbers[:size], room
            numbers[size:end] = run.numbers
            rows.append(run.rows + size)
            vectors.append(run.vectors + size)
            size = end
        _require(count <= 0)
        return _Run(numbers[:size], np.concatenate(rows), np.concatenate(vectors))

    def read(self, count: int) -> Any:
        """The next rows, at least one, as an Arrow array."""
        try:
            numbers, rows, vectors = self._take(count)
        except (
            AttributeError,
            LookupError,
            OSError,
            OverflowError,
            TypeError,
            ValueError,
        ) as error:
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
