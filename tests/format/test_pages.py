"""The direct reader of vectors, with pyarrow as its oracle."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.files import parquet
from silo.files.columns import Columns
from silo.files.embeddings import read_embeddings
from silo.format import hybrid, pages, thrift
from silo.format.pages import DeclinedError, Vectors

SMALL_PAGES = {"data_page_size": 200, "write_batch_size": 37, "row_group_size": 25}
TRIALS = 60
OPTIONS = [
    {},
    {"use_dictionary": False, "compression": "none", "write_page_checksum": True},
    {"dictionary_pagesize_limit": 300, "compression": "gzip"},
    {"data_page_version": "2.0", "compression": "zstd"},
    {"data_page_version": "2.0", "use_dictionary": False, "compression": "lz4"},
    {"data_page_version": "1.0", "use_dictionary": False, "compression": "snappy"},
    {"data_page_version": "1.0", "compression": "brotli"},
    {"data_page_version": "1.0", "use_dictionary": False, "compression": "lz4"},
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
    vectors = Vectors(file := io.BytesIO(data), pq.ParquetFile(file), "v", group)
    return [row for count in counts for row in vectors.read(count).to_pylist()]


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


def by_pyarrow(data):
    try:
        source = pq.ParquetFile(io.BytesIO(data), page_checksum_verification=True)
        return repr(source.read(["v"])["v"].to_pylist())
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None


@pytest.mark.parametrize("options", OPTIONS)
def test_a_damaged_file_is_declined_or_read_as_pyarrow_reads_it(options, trials=TRIALS):
    rng, declined = np.random.default_rng(0), 0
    for number in (pa.float16(), pa.float32()):
        vectors = column(pa.list_(pa.list_(number)), dim=3)
        data, original = written(vectors, **options), repr(vectors.to_pylist())
        for at in rng.integers(4, len(data) - 8, trials):
            flipped = bytes([data[at] ^ 1 << rng.integers(8)])
            new = [flipped, flipped, rng.bytes(1), bytes(9), b""][rng.integers(5)]
            damaged = data[:at] + new + data[at + max(1, len(new)) :]
            try:
                source = pq.ParquetFile(file := io.BytesIO(damaged))
                source.schema_arrow.field("v")
            except (OSError, KeyError, ValueError, pa.ArrowException):
                continue
            try:
                found = repr(Vectors(file, source, "v", 0).read(60).to_pylist())
            except DeclinedError:
                declined += 1
                continue
            # Only pyarrow looks at some parts, such as statistics, which change no value.
            assert found == (by_pyarrow(damaged) or original), at
    assert declined


@pytest.mark.parametrize(
    ("runs", "good"),
    [
        ([6, 1], True),
        ([2, 1, 3, 3], True),
        ([0, 0, 6, 1], False),
        ([8, 1], False),
        ([6, 1, 0], False),
        ([5, 7], False),
        ([6, 2], False),
    ],
    ids=["run", "group", "empty run", "long run", "bytes left", "group cut short", "past the end"],
)
def test_runs_must_hold_just_their_values(runs, good):
    data, out = np.array(runs + [0] * hybrid.SPARE, np.uint8), np.zeros(3, np.uint16)
    table = np.arange(hybrid.PADDED + 2).astype(np.uint16)
    assert hybrid.look_up(data, 2 if runs == [6, 2] else 1, table, 2, out) == good
    assert not good or out.tolist() == [1, 1, 1]


@pytest.mark.parametrize("codec", ["snappy", "gzip", "brotli", "zstd", "lz4_raw"])
def test_a_page_that_unpacks_short_is_never_filled_out_with_stale_memory(codec):
    packed = np.frombuffer(pa.compress(b"abcd" * 100, codec), np.uint8)
    assert pages._decompressed(packed, 400, codec).tobytes() == b"abcd" * 100
    for size in (399, 401, 500):
        with pytest.raises((DeclinedError, OSError, ValueError)):
            pages._decompressed(packed, size, codec)


@pytest.mark.parametrize("read", [parquet.read, parquet.records])
def test_a_column_that_ends_early_is_refused(read):
    data = written(column(pa.list_(pa.float32())))
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = thrift.read(io.BytesIO(data[start:]))
    assert thrift.encode(footer) == data[start:-8]
    for chunk in footer[4][-1][1]:
        chunk[3][5] = thrift.Long(0)
    ending = thrift.encode(footer)
    damaged = data[:start] + ending + len(ending).to_bytes(4, "little") + b"PAR1"
    with pytest.raises(ValueError, match="50 of its 60 rows"):
        list(read(io.BytesIO(damaged), "a.parquet", Columns(vector="v", id="a")))
