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


class _Numbers:
    """Decoded numbers that are yet to be taken, as unsigned integers of the floats' width."""

    def __init__(self, width: int) -> None:
        self.dtype, self.size, self._most = np.dtype(f"<u{width}"), 0, 0
        self._room: Array = np.empty(0, self.dtype)

    def more(self, count: int) -> Array:
        """Where to put the next ones."""
        if (end := self.size + count) > len(self._room):
            self._most = self._most if end <= self._most else end * 3 // 2
            # Arrow's pool keeps its pages between batches, where the heap would fault them in anew.
            room = np.frombuffer(pa.allocate_buffer(self._most * self.dtype.itemsize), self.dtype)
            room[: self.size], self._room = self._room[: self.size], room
        self.size = end
        return self._room[end - count : end]

    def take(self, count: int) -> Array:
        taken, self._room = self._room[:count], self._room[count : self.size]
        self.size -= count
        return taken


class _Starts(NamedTuple):
    """Where rows and vectors start among the numbers."""

    rows: Ints
    vectors: Ints


def _integers(fields: Any, count: int) -> list[int]:
    """A header's first fields, which Parquet requires. Thrift passes over any of another type."""
    _require(isinstance(fields, dict))
    found = [fields[number] for number in range(1, count + 1)]
    _require(all(type(each) is int and 0 <= each < _LARGEST_PAGE for each in found))
    return found


def _decode(
    header: thrift.Struct,
    data: Bytes,
    codec: str | None,
    table: Array,
    leaf: Any,
    numbers: _Numbers,
) -> _Starts:
    """Add a page of data to `numbers`. `table` is the dictionary, and then its padding."""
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
    vectors, levels = _below(repeats, leaf.max_repetition_level, count)
    vectors, out = vectors + numbers.size, numbers.more(count)
    if encoding in _INDICES:
        width, entries = int(data[0]), len(table) - hybrid.PADDED
        _require(width <= 32 and hybrid.look_up(_spared(data[1:]), width, table, entries, out))
    else:
        _require(encoding in (_PLAIN, _SPLIT) and len(data) == out.nbytes)
        if encoding == _SPLIT:
            data = np.stack(np.split(data, out.itemsize), axis=1).reshape(-1)
        out.view(np.uint8)[:] = data
    return _Starts(vectors[levels == 0], vectors)


def _pages(
    file: IO[bytes], chunk: thrift.Struct, leaf: Any, numbers: _Numbers
) -> Iterator[_Starts]:
    """Add one row group's column to `numbers`, a page at a time."""
    at, left, codec = min(chunk.get(11) or chunk[9], chunk[9]), chunk[5], _CODECS[chunk[4]]
    end, table = at + chunk[7], np.zeros(hybrid.PADDED, numbers.dtype)
    _require((chunk[1], leaf.physical_type) == _TYPES[table.itemsize])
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
        elif count := header[5 if kind == _DATA else 8][1]:  # pyarrow writes some empty pages.
            starts = _decode(header, data, codec, table, leaf, numbers)
            _require(left < chunk[5] or starts.rows[:1].tolist() == [numbers.size - count])
            _require((left := left - count) >= 0)
            yield starts


class Vectors:
    """One column of a file, from the start of a row group. Any `read` may decline."""

    def __init__(self, file: IO[bytes], source: Any, name: str, group: int) -> None:
        """`source` is the file as pyarrow has opened it."""
        self._sizes: list[int | None] = []
        self._kind = source.schema_arrow.field(name).type
        while isinstance(self._kind, _LISTS):
            self._sizes.append(getattr(self._kind, "list_size", None))
            self._kind = self._kind.value_type
        self._numbers = _Numbers(self._kind.byte_width if pa.types.is_floating(self._kind) else 1)
        self._pages = self._from(file, source.schema, name, group)
        self._held = _Starts(*np.empty((2, 0), np.int64))

    def _from(self, file: IO[bytes], schema: Any, name: str, first: int) -> Iterator[_Starts]:
        _require(pa.types.is_floating(self._kind) and len(self._sizes) in (1, 2))
        # pyarrow's own account of a column aborts the process if that is damaged.
        file.seek(-8, io.SEEK_END)
        file.seek(-8 - (size := int.from_bytes(file.read(4), "little")), io.SEEK_END)
        for group in thrift.read(io.BytesIO(file.read(size)))[4][first:]:
            leaf = [chunk[3][3][0] for chunk in group[1]].index(name.encode())
            column, chunk, rows = schema.column(leaf), group[1][leaf], 0
            _require(column.max_repetition_level == len(self._sizes) and 1 not in chunk)
            for starts in _pages(file, chunk[3], column, self._numbers):
                _require((rows := rows + len(starts.rows)) <= group[3])
                yield starts
            _require(rows == group[3])

    def _take(self, count: int) -> tuple[Array, Ints, Ints]:
        # A row may go on in the next page, so it ends only where another starts.
        held, found = [self._held], len(self._held.rows)
        while found <= count and (starts := next(self._pages, None)):
            held.append(starts)
            found += len(starts.rows)
        _require(found >= count)
        rows, vectors = map(np.concatenate, zip(*held, strict=True))
        end = int(rows[count]) if found > count else self._numbers.size
        cut = vectors.searchsorted(end)
        self._held = _Starts(rows[count:] - end, vectors[cut:] - end)
        return self._numbers.take(end), rows[:count], vectors[:cut]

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
