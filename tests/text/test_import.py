import csv
import gzip
import json

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.files import texts
from silo.text.encoder import Encoder
from tests.tiny_models import WORDS

ROWS = [
    {"_id": f"{at:03}", "title": WORDS[at], "text": " ".join(WORDS[20 + 3 * at :][:3]), "year": at}
    for at in range(12)
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(texts, "BATCH_TEXTS", 5)


@pytest.fixture
def encoded(monkeypatch, models):
    """The documents that have gone through a model."""
    seen, encode = [], Encoder.encode

    def watched(self, given, role):
        seen.extend(text for text in given if "\n" in text)
        return encode(self, given, role)

    monkeypatch.setattr(Encoder, "encode", watched)
    return seen


def write(path, rows=ROWS):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        if ".parquet" in path.name:
            pq.write_table(pa.Table.from_pylist(rows), file)
    if ".parquet" not in path.name:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
            if ".csv" in path.name:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv", "a.csv.gz", "a.parquet", "a.parquet.gz"])
def test_every_format_gives_the_same_collection(db, tmp_path, models, encoded, name):
    report = db.import_files("c", write(tmp_path / name), model=models["multi"], shard_vectors=20)
    assert (report.documents, len(encoded)) == (12, 12) and report.shards > 3
    for row in ROWS:
        [hit] = db.open("c").search(row["text"], 1, select="*")
        text = f"{row['title']}\n{row['text']}"
        assert hit.id == row["_id"]
        assert hit.attributes == {"title": row["title"], "text": text, "year": row["year"]}


def test_a_beir_folder_on_s3_leaves_its_queries_out(s3_place, tmp_path, models):
    bucket, prefix = s3_place["uri"].removeprefix("s3://").split("/")
    client = boto3.client("s3", endpoint_url=s3_place["endpoint_url"])
    for name, rows in {"corpus.csv.gz": ROWS[:9], "queries.jsonl": ROWS[9:]}.items():
        client.upload_file(str(write(tmp_path / name, rows)), bucket, f"{prefix}-in/{name}")
    with silo.connect(**s3_place) as db:
        assert db.import_files("c", f"{s3_place['uri']}-in", model=models["single"]).documents == 9


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"_id": "000"}, "line 12: The id '000' is also in .*line 1"),
        ({"year": "late"}, "line 12: .*'year'"),
        ({"title": None, "text": None}, "line 12: It has no text"),
        ({"text": "\ud800"}, "line 12"),
        ({"text": "a " * 132_000}, "line 12: It has over 131,072 tokens"),
    ],
)
def test_a_bad_row_is_found_before_any_is_encoded(db, tmp_path, models, encoded, last, message):
    file = write(tmp_path / "a.jsonl", [*ROWS[:-1], ROWS[-1] | last])
    with pytest.raises(silo.InvalidInputError, match=message):
        db.import_files("c", file, model=models["multi"])
    assert (encoded, db.list()) == ([], [])


def test_a_rerun_goes_on_encoding_where_it_stopped(tmp_path, models, encoded):
    def stop(stage, done, total):
        if (stage, done, total) == ("encoding", 10, 12):
            raise KeyboardInterrupt

    file, cache = write(tmp_path / "a.jsonl"), tmp_path / "cache"
    with silo.connect(tmp_path / "db", cache_dir=cache, disk=0) as db:
        with pytest.raises(KeyboardInterrupt):
            db.import_files("c", file, model=models["multi"], progress=stop)
        damaged, _ = cache.rglob("*.npz")
        damaged.write_bytes(damaged.read_bytes()[:-9])
        assert db.import_files("c", file, model=models["multi"]).documents == 12
    assert len(encoded) == 12 + 5 and not list(cache.rglob("*.npz"))


def test_rows_without_ids_are_numbered_and_vectors_may_join(db, tmp_path, models):
    notes = db.create("c", model=models["multi"], shard_vectors=20)
    rows = [{"q": row["text"], "text": "other"} for row in ROWS]
    with pytest.raises(silo.InvalidInputError, match="where the encoded text is kept"):
        notes.import_files(write(tmp_path / "a.csv", rows), text_column="q")
    np.save(tmp_path / "b.npy", np.ones((2, 48)))
    files = [tmp_path / "b.npy", tmp_path / "a.csv"]
    notes.import_files(files, text_column=["q", "text"], first_id=100)
    assert [notes.search(row["q"], 1).ids[0] for row in rows] == list(range(102, 114))
    with pytest.raises(silo.InvalidInputError, match="first_id"):
        notes.import_files(tmp_path / "a.csv")
    notes.import_files(write(tmp_path / "c.jsonl", [{"id": 1, "v": [1] * 48}]), vector_column="v")
    assert len(notes) == 15


def test_from_the_command_line(tmp_path, models, run):
    odd = {"_id": "odd", "title": "[red]\x1b[2J", "text": "tox " * 90 + "tar, ted", "year": 0}
    target, file = tmp_path / "c", write(tmp_path / "a.csv", [*ROWS, odd])
    assert "--model" in run("import", target, file, status=1)
    assert "13 documents" in run("import", target, file, "--model", models["multi"])
    assert "model=" in run("import", target, file, "--model", models["single"], status=1)
    assert ROWS[4]["text"] in run("search", target, ROWS[4]["text"], "-k", 1)
    shown = run("search", target, "ted tar", "-k", 1, "--explain")
    assert "[red]\\x1b[2J tox" in shown and "... tox" in shown and "tox [tar], [ted]" in shown
    [hit] = run("search", target, "ted tar", "-k", 1, "--explain", "--json")["hits"]
    found, _ = hit["highlights"]
    assert hit["attributes"]["text"][found["start"] : found["end"]] == found["text"] == "ted"


def test_eval_takes_questions(tmp_path, models, run):
    pytest.importorskip("ir_measures")
    run("import", target := tmp_path / "c", write(tmp_path / "a.csv"), "--model", models["multi"])
    asked = write(tmp_path / "q.jsonl", [{"_id": "q", "text": ROWS[7]["text"]}])
    (qrels := tmp_path / "qrels").write_text("q 0 007 1")
    assert run("eval", target, asked, "--qrels", qrels, "--json")["ndcg"] == 1
    vectors = write(tmp_path / "v.jsonl", [{"_id": "q", "vector": [1] * 48}])
    assert run("eval", target, vectors, "--json")["queries"] == 1
