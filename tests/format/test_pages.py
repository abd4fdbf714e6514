"""The direct reader of vectors, with pyarrow as its oracle."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.files import parquet
from silo.files.embeddings import read_embeddings
from silo.format.pages import DeclinedError, Vectors

SMALL_PAGES = {"data_page_size": 200, "write_batch_size": 37, "row_group_size": 25}
OPTIONS = [
    {},
    {"use_dictionary": False, "compression": "none", "write_page_checksum": True},
    {"dictionary_pagesize_limit": 300, "compression": "gzip"},
    {"data_page_version": "2.0", "compression": "zstd"},
    {"data_page_version": "2.0", "use_dictionary": False, "compression": "lz4"},
    {"use_dictionary": False, "use_byte_stream_split": True, "write_page_index": True},
]


def column(kind, dim=19, tokens=None):
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(tokens or count, dim)) for count in rng.integers(1, 9, 60)]
    rows[3][:] = 1  # A run of one dictionary index.
    nested = hasattr(kind.value_type, "value_type")
    return pa.array([row.tolist() if nested else row[0].tolist() for row in rows]).cast(kind)


def written(vectors, **options):
    table, file = pa.table({"a": [{"b": 1, "c": [2.0]}] * len(vectors), "v": vectors}), io.BytesIO()
    pq.write_table(table, file, **SMALL_PAGES | options)
    return file.getvalue()


def direct(data, counts, group=0):
    pages = Vectors(file := io.BytesIO(data), pq.ParquetFile(file), "v", group)
    return [row for count in counts for row in pages.read(count).to_pylist()]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("number", [pa.float16(), pa.float32(), pa.float64()])
def test_it_reads_what_pyarrow_reads(number, options):
    required = pa.field("x", number, nullable=False)
    for vectors in [
        column(pa.list_(pa.list_(number))),
        column(pa.large_list(pa.list_(required, 130)), dim=130),
        column(pa.list_(pa.list_(number, 1), 3), dim=1, tokens=3),
        column(pa.list_(number, 19)),
    ]:
        data, expected = written(vectors, **options), vectors.to_pylist()
        assert direct(data, [1, 24, 2, 33]) == direct(data, [60]) == expected
        assert direct(data, [35], group=1) == expected[25:]


@pytest.mark.parametrize("row", [None, [], [[]], [None], [[1.0, None]], [[1.0], [1.0, 2.0, 3.0]]])
def test_pyarrow_takes_over_at_an_unusual_row(row, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 7)
    rows = [[[at + 1.0, 2.0]] for at in range(60)]
    rows[40] = row
    data = written(pa.array(rows))
    with pytest.raises(DeclinedError):
        direct(data, [60])
    pq.write_table(pa.table({"v": rows}), path := tmp_path / "a.parquet", **SMALL_PAGES)
    if row == []:
        found = [
            one for batch in read_embeddings(path, skip=3) for one in batch.vectors.to_pylist()
        ]
        assert found == rows[3:]
    else:
        with pytest.raises(silo.InvalidInputError, match="row 40 "):
            list(read_embeddings(path))


@pytest.mark.parametrize("options", OPTIONS[:4])
def test_damaged_pages_are_declined_or_read_as_pyarrow_reads_them(options):
    rng = np.random.default_rng(0)
    data = written(column(pa.list_(pa.list_(pa.float32())), dim=3), **options)
    pages, declined = len(data) - 8 - int.from_bytes(data[-8:-4], "little"), 0
    for at in rng.integers(4, pages, 150):
        damaged = data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
        try:
            found = direct(damaged, [60])
        except DeclinedError:
            declined += 1
            continue
        try:
            source = pq.ParquetFile(io.BytesIO(damaged))
            assert repr(found) == repr(source.read(["v"])["v"].to_pylist())
        except OSError:  # The damage is in a part of a header that only pyarrow looks at.
            assert found == direct(data, [60])
    assert declined
