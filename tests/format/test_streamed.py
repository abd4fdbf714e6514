"""Files that are streamed to the store, with pyarrow as the oracle."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from silo.arrays import bounds
from silo.format import parquet
from silo.format.model import Span
from silo.format.scratch import Scratch
from silo.store.base import pieces_of


def block_of(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 2 + 9**seed, 1 + 40 * seed)
    return rng.integers(0, 256, (counts.sum(), 1 + 3 * seed), np.uint8), counts


def put_by(write, *arguments):
    data = bytearray()
    return write(*arguments, lambda body: data.extend(b"".join(pieces_of(body)))), bytes(data)


@pytest.mark.parametrize("seed", range(4))
def test_a_column_filled_in_on_its_way_gives_pyarrows_very_bytes(seed, monkeypatch):
    block = block_of(seed)
    count = len(block[1])
    others = {f"list {at}": pa.array([[at, None]] * count) for at in range(7 * seed)}
    others |= {"text": pa.array([b"x" * 99] * count), "id": pa.array(range(count))}
    arguments = "bits", block, others, {"text"}, {"key": "é"}, "id"
    expected = put_by(parquet.write, *arguments)
    monkeypatch.setattr(parquet, "_STREAMED_BYTES", 0)
    monkeypatch.setattr(parquet, "_PIECE_BYTES", 500)
    assert put_by(parquet.write, *arguments) == expected


def test_blocks_in_ram_and_in_a_file_make_one_column(monkeypatch):
    monkeypatch.setattr(parquet, "_PIECE_BYTES", 500)
    (rows, counts), scratch = block_of(2), Scratch()
    edges = bounds(counts)
    blocks = [(rows[: edges[9]], counts[:9]), (scratch.write(rows)[edges[9] :], counts[9:])]
    (span, whole), data = put_by(parquet.write_alone, "v", blocks, {"key": "é"})
    scratch.close()
    file = pq.ParquetFile(io.BytesIO(data))
    assert file.read()["v"].to_pylist() == [own.tobytes() for own in np.split(rows, edges[1:-1])]
    assert file.metadata.metadata == {b"key": "é".encode()}
    assert (span, whole) == (Span.of(data, span.offset, rows.size + 4 * len(counts)), Span.of(data))
