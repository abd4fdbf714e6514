import json
import uuid
from datetime import UTC, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from silo.files import parquet
from silo.files.columns import Columns
from silo.files.embeddings import read_embeddings
from silo.files.texts import read_texts
from silo.inputs.ids import listed

INDEX = "__index_level_0__"


@pytest.fixture(params=["text", "vector"])
def read(request, tmp_path, monkeypatch):
    """Writes three rows with these columns and this index of pandas', and reads them back."""
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    path, text = str(tmp_path / "a.parquet"), request.param == "text"

    def read(more, index=None, **chosen):
        table = pa.table({request.param: ["a" if text else [1.0]] * 3} | more)
        metadata = {"pandas": json.dumps({"index_columns": [index or INDEX]})}
        pq.write_table(table.replace_schema_metadata(metadata), path)
        columns = Columns(text=() if text else None, **chosen)
        batches = list((read_texts if text else read_embeddings)(path, columns))
        first = listed("", batches[0].attributes or [{}])[0]
        first.pop("text", None)
        return [id_ for batch in batches for id_ in batch.ids], first

    return read


def test_an_index_that_is_only_in_the_metadata_is_a_column(read):
    index = {"kind": "range", "name": "id", "start": 10, "stop": 40, "step": 10}
    assert read({}, index) == ([10, 20, 30], {})
    assert read({"id": [1, 2, 3]}, index | {"name": "page"}) == ([1, 2, 3], {"page": 10})
    assert read({}, index | {"stop": 90}) == read({}, index | {"name": None}) == ([0, 1, 2], {})


def test_an_unnamed_index_gives_the_ids_if_it_is_of_strings(read):
    assert read({INDEX: ["007", "b", "c"]}) == (["007", "b", "c"], {})
    assert read({INDEX: ["a", "b", "c"], "id": [4, 5, 6]}) == ([4, 5, 6], {})
    assert read({INDEX: [0, 2, 5]}) == ([0, 1, 2], {})
    assert read({INDEX: [0, 2, 5]}, id=INDEX) == ([0, 2, 5], {})


def test_the_types_of_databases_and_data_frames(read):
    key = uuid.UUID(int=7)
    more = {
        "id": [Decimal(2**60 + at) for at in range(3)],
        "price": [Decimal("19.99")] * 3,
        "key": pa.array([key.bytes, None, None], pa.uuid()),
        "at": pa.array([1_000_001_999] * 3, pa.timestamp("ns", "UTC")),
        "opens": pa.array([time(9, 30)] * 3, pa.time32("ms")),
    }
    at = datetime(1970, 1, 1, 0, 0, 1, 1, UTC)
    expected = {"price": 19.99, "key": str(key), "at": at, "opens": "09:30:00.000"}
    assert read(more) == ([2**60, 2**60 + 1, 2**60 + 2], expected)
