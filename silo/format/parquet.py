"""Parquet files whose columns, and some of whose values, can be read by byte range."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from silo.arrays import Array, Bytes, Ints, bounds
from silo.format import thrift
from silo.format.model import RunningChecksum, Span, checksum
from silo.format.scratch import Filed, loaded
from silo.kernels.jit import kernel
from silo.kernels.simd import store
from silo.store.base import Body, Stream

PREFIX = 4
"""A plain binary value is this many bytes of length, and then its bytes."""
_ONE_PAGE = (1 << 31) - 1
_MAGIC = b"PAR1"
_PIECE_BYTES, _STREAMED_BYTES = 2 << 20, 4 << 20

Block = tuple[Bytes | Filed, Ints]
"""Values of a ranged column: a matrix, and how many of its rows each takes."""
Put = Callable[[Body], None]


def binary_column(data: Any, sizes: Array, kind: Any = None) -> Any:
    """Back-to-back values as an Arrow column, without a copy."""
    buffers = [None, pa.py_buffer(bounds(sizes).astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind or pa.binary(), len(sizes), buffers)


def checksums(data: Any, sizes: Array) -> list[int]:
    """The checksum of each of some back-to-back values."""
    view, end = memoryview(data), 0
    return [checksum(view[end : (end := end + size)]) for size in sizes.tolist()]


def value_offsets(sizes: Array) -> Ints:
    """Where each value of a ranged column starts in its span."""
    return bounds(sizes + PREFIX)[:-1] + PREFIX


def without_prefixes(payload: Bytes, sizes: Array) -> Bytes:
    """The values in a ranged column's span, back to back."""
    if (sizes == sizes[0]).all():
        return np.ascontiguousarray(payload.reshape(len(sizes), -1)[:, PREFIX:]).reshape(-1)
    pairs = zip(value_offsets(sizes).tolist(), sizes.tolist(), strict=True)
    return np.concatenate([payload[at : at + size] for at, size in pairs])


def _by_pyarrow(
    columns: dict[str, Any], ranged: set[str], metadata: dict[str, str]
) -> tuple[memoryview, dict[str, Span]]:
    fields = [pa.field(name, c.type, nullable=name not in ranged) for name, c in columns.items()]
    table = pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields, metadata))
    # Pages that are never touched cost nothing, and a buffer that grows would be copied.
    # A list's levels can take a few times the bits that Arrow spends on its items.
    most = sum(column.nbytes * (1 if name in ranged else 4) for name, column in columns.items())
    text = sum(map(len, [*columns, *metadata, *metadata.values()]))
    room = np.empty(most + 4 * text + (len(columns) + 1 << 12), np.uint8)
    sink = pa.FixedSizeBufferWriter(pa.py_buffer(room))
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression={name: "none" if name in ranged else "zstd" for name in columns},
        use_dictionary=False,
        write_statistics=False,
        data_page_version="1.0",
        data_page_size=_ONE_PAGE,
        max_rows_per_page=_ONE_PAGE,
        write_batch_size=_ONE_PAGE,
        store_schema=False,
        write_page_index=False,
    ) as writer:
        writer.write_table(table, row_group_size=len(table))
        writer.add_key_value_metadata(metadata)
    data = room.data[: sink.tell()]
    group, spans = read_footer(data).row_group(0), {}
    for at, (name, column) in enumerate(columns.items()):
        chunk = group.column(at)
        start, size = chunk.data_page_offset, chunk.total_compressed_size
        if name in ranged:
            edges = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
            end, size = start + size, int(edges[-1]) + PREFIX * len(column)
            start = end - size
            if int.from_bytes(data[start : start + PREFIX], "little") != edges[1]:
                raise RuntimeError(f"pyarrow did not write the column {name!r} in one plain page.")
        spans[name] = Span.of(data, start, size)
    return data, spans


def _plain(blocks: Iterable[Block]) -> Iterator[memoryview]:
    """A page's values, in pieces that stay in the CPU's cache. Each is some rows of a block."""
    for rows, counts in blocks:
        edges, width = bounds(counts), rows.shape[1]
        cuts = edges.searchsorted(range(0, edges[-1], max(1, _PIECE_BYTES // width)))
        for first, end in pairwise(sorted({*cuts.tolist(), len(counts)})):
            values = loaded(rows[edges[first] : edges[end]]).reshape(-1)
            piece = np.empty(len(values) + PREFIX * (end - first), np.uint8)
            _prefixed(values, counts[first:end] * width, piece)
            yield piece.data


def _streamed(head: bytes, blocks: list[Block], tail: Any, put: Put) -> tuple[Span, Span]:
    """Put a file whose first page holds these values. Returns their span, and the file's."""
    column, whole = RunningChecksum(), RunningChecksum()
    size = sum(rows.shape[0] * rows.shape[1] + PREFIX * len(counts) for rows, counts in blocks)

    def pieces() -> Iterator[memoryview]:
        whole.add(head)
        yield memoryview(head)
        for piece in _plain(blocks):
            column.add(piece)
            whole.add(piece)
            yield piece
        whole.add(tail)
        yield memoryview(tail)

    put(Stream(end := len(head) + size + len(tail), pieces()))
    return Span(len(head), size, column.value), Span(0, end, whole.value)


def _ending(footer: thrift.Struct) -> bytes:
    data = thrift.encode(footer)
    return data + len(data).to_bytes(4, "little") + _MAGIC


def _widened(data: memoryview, first: Span, more: int) -> tuple[bytes, bytes]:
    """What would lie before and after a file's first values, were they `more` bytes longer."""
    page = thrift.read(io.BytesIO(data[len(_MAGIC) : first.offset]))
    head = _MAGIC + thrift.encode(page | {2: page[2] + more, 3: page[3] + more})
    shift, end = more + len(head) - first.offset, -8 - int.from_bytes(data[-8:-4], "little")
    footer = thrift.read(io.BytesIO(data[end:]))
    (group,) = footer[4]
    own, *later = group[1]
    # By parquet.thrift: the group's and the column's sizes, and the later columns' offsets.
    moves = [(group, 2), (group, 6), (own[3], 6), (own[3], 7), *((one[3], 9) for one in later)]
    for fields, number in moves:
        fields[number] = thrift.Long(fields[number] + shift)
    if 16 in own[3]:
        own[3][16][1] = thrift.Long(more)
    return head, b"".join([data[first.offset + first.size : end], _ending(footer)])


def write(
    name: str,
    block: tuple[Bytes, Ints],
    others: dict[str, Any],
    ranged: set[str],
    metadata: dict[str, str],
    head: str,
    put: Put,
) -> tuple[dict[str, Span], Span, Span]:
    """Put a file of one row group: a ranged column, and then others, of which some are ranged.

    Returns each column's span, the span from the column `head` to the end, and the file's.
    A ranged column is binary, without nulls, and is written plain in one page. Its span covers
    only its values, whose offsets therefore follow from their sizes.
    """
    rows, counts = block
    # pyarrow holds three copies of a column. A large one is left empty, and filled in on its way.
    large = rows.size > _STREAMED_BYTES
    first = binary_column(rows.reshape(-1), counts * (0 if large else rows.shape[1]))
    data, spans = _by_pyarrow({name: first} | others, ranged | {name}, metadata)
    if not large:
        put(data)
        return spans, Span.of(data, spans[head].offset), Span.of(data)
    before, after = _widened(data, empty := spans[name], rows.size)
    filled, whole = _streamed(before, [block], after, put)
    old, new = empty.offset + empty.size, filled.offset + filled.size
    spans = {key: Span(own.offset + new - old, own.size, own.sum) for key, own in spans.items()}
    end = Span.of(after, spans[head].offset - new)
    return spans | {name: filled}, Span(spans[head].offset, end.size, end.sum), whole


def write_alone(
    name: str, blocks: list[Block], metadata: dict[str, str], put: Put
) -> tuple[Span, Span]:
    """Put a file of one ranged column. Returns the column's span, and the file's."""
    sizes = np.concatenate([counts * block.shape[1] for block, counts in blocks])
    rows, size = thrift.Long(len(sizes)), int(sizes.sum()) + PREFIX * len(sizes)
    # By parquet.thrift: a plain page of required, uncompressed byte arrays.
    page = thrift.encode({1: 0, 2: size, 3: size, 5: {1: len(sizes), 2: 0, 3: 3, 4: 3}})
    total = thrift.Long(len(page) + size)
    chunk = {
        1: 6,
        2: [0],
        3: [name],
        4: 0,
        5: rows,
        6: total,
        7: total,
        9: thrift.Long(len(_MAGIC)),
    }
    group = {1: [{2: thrift.Long(0), 3: chunk}], 2: total, 3: rows}
    schema = [{4: "schema", 5: 1}, {1: 6, 3: 0, 4: name}]
    pairs = [{1: key, 2: text} for key, text in metadata.items()]
    footer = _ending({1: 1, 2: schema, 3: rows, 4: [group], 5: pairs, 6: "silo"})
    return _streamed(_MAGIC + page, blocks, footer, put)


@kernel
def _prefixed(values: Bytes, sizes: Ints, out: Bytes) -> None:
    """Write back-to-back values, each after its length."""
    at = 0
    for row, size in enumerate(sizes):
        store(out, at + PREFIX * row, np.int32(size))
        value, place = values[at : at + size], out[at + PREFIX * (row + 1) :]
        for byte in range(len(value)):
            place[byte] = value[byte]
        at += size


def read_footer(tail: Any) -> Any:
    """A file's metadata, from any run of bytes that ends the file and holds its footer."""
    view = memoryview(tail)
    size = int.from_bytes(view[-8:-4], "little")
    return pq.read_metadata(pa.BufferReader(_MAGIC + view[-8 - size :]))


class _Window(io.RawIOBase):
    """A file of which only one range is at hand."""

    def __init__(self, offset: int, data: Any) -> None:
        self._offset, self._data, self._at = offset, memoryview(data), 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._offset + len(self._data) if whence == io.SEEK_END else 0)
        return self._at

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self._data[self._at - self._offset :][:size])


def read_columns(footer: Any, offset: int, data: Any, names: list[str]) -> list[Any]:
    """Decode columns from the bytes at `offset` in the file, which must cover them."""
    source = pa.PythonFile(_Window(offset, data), "r")
    file = pq.ParquetFile(source, metadata=footer, pre_buffer=False)
    table = file.read(names, use_threads=False)
    return [table.column(name).combine_chunks() for name in names]


def numbers(column: Any, dtype: Any) -> Array:
    """A column without nulls as a writable array, for which the kernels are already compiled."""
    return np.frombuffer(column.buffers()[1], dtype, len(column)).copy()


def integers(values: Ints) -> Any:
    """The reverse of `numbers`. `pyarrow.array` would import pandas, which is slow."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))]
    return pa.Array.from_buffers(pa.int64(), len(values), buffers)
