"""Parquet files whose columns, and some of whose values, can be read by byte range."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from silo.arrays import Array, Bytes, Ints, bounds
from silo.format import thrift
from silo.format.model import Span, checksum
from silo.kernels.jit import kernel
from silo.kernels.simd import store

PREFIX = 4
"""A plain binary value is this many bytes of length, and then its bytes."""
_ONE_PAGE = (1 << 31) - 1
_MAGIC = b"PAR1"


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


def write(
    columns: dict[str, Any], ranged: set[str], metadata: dict[str, str]
) -> tuple[memoryview, dict[str, Span]]:
    """A file of one row group, and each column's span.

    A ranged column is binary, without nulls, and is written plain in one page. Its span covers
    only its values, whose offsets therefore follow from their sizes.
    """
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


def write_alone(
    name: str, pieces: list[Bytes], sizes: Ints, metadata: dict[str, str]
) -> tuple[Bytes, Span]:
    """`write` for a file of one ranged column, from its values end to end in some pieces.

    It empties `pieces` as it goes. pyarrow would hold four copies of a shard's largest object.
    """
    rows, size = thrift.Long(len(sizes)), int(sizes.sum()) + PREFIX * len(sizes)
    # By parquet.thrift: a plain page of required, uncompressed byte arrays.
    page = thrift.encode({1: 0, 2: size, 3: size, 5: {1: len(sizes), 2: 0, 3: 3, 4: 3}})
    total, start = thrift.Long(len(page) + size), len(_MAGIC) + len(page)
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
    footer = thrift.encode({1: 1, 2: schema, 3: rows, 4: [group], 5: pairs, 6: "silo"})
    footer += len(footer).to_bytes(4, "little") + _MAGIC
    data = np.empty(start + size + len(footer), np.uint8)
    data.data[:start], data.data[start + size :] = _MAGIC + page, footer
    edges, end = bounds(sizes), len(sizes)
    while pieces:  # From the last, since a heap gives back only its top.
        first = int(edges.searchsorted(edges[end] - len(piece := pieces.pop())))
        _prefixed(piece, sizes[first:end], data[start + edges[first] + PREFIX * first :])
        end = first
    return data, Span.of(data, start, size)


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
