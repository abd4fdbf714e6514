import json
import subprocess
import sys
import tracemalloc
from datetime import date

import boto3
import numpy as np
import pytest

import silo
from silo.bulk import pieces, sources, spool
from silo.files import parquet, tensors
from silo.format import scratch
from silo.local_s3 import BUCKET
from tests.bulk.files import DIM, TOKENS, assert_holds, vectors_of, write, write_many


def root_of(folder):
    return json.loads((folder / "c/silo-manifest.json").read_text())["manifest"]


def test_small_files_of_every_format_fill_whole_shards(place, tmp_path):
    for at, suffix in enumerate(["parquet", "jsonl", "npz"] * 4):
        ids = range(3 * at, 3 * at + 3)
        write(tmp_path / f"in/{at:02}.{suffix}", ids, year=[2000 + id_ for id_ in ids])
    (tmp_path / "in/_SUCCESS").touch()
    write(tmp_path / "in/05-empty.parquet", [])
    with silo.connect(**place) as db:
        papers, told = db.create("c", DIM, shard_vectors=10 * TOKENS), []
        papers.upsert([7, 99], vectors_of([7, 99], seed=1), [{"year": 1}, {"year": 2}])
        report = papers.import_files(tmp_path / "in", progress=lambda *step: told.append(step))
        assert report == silo.ImportReport(13, 36, 36 * TOKENS, shards=4, reused_shards=0)
        assert_holds(papers, [*range(36), 99], vectors_of(range(36)) + vectors_of([99], seed=1))
        assert [each.attributes["year"] for each in papers.get([7, 35, 99])] == [2007, 2035, 2]
        assert papers.search(vectors_of([20])[0], k=1).ids == [20]
    assert ("checking", 13, 13) in told
    assert told[-1] == ("writing", 36, 36)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "npz"])
def test_threads_share_one_file(folder, tmp_path, suffix):
    rng = np.random.default_rng(0)
    vectors = [rng.normal(size=(count, DIM)) for count in rng.integers(1, 30, 45)]
    with silo.connect(folder, threads=4) as db:
        papers = db.create("c", DIM, shard_vectors=25)
        papers.import_files(write(tmp_path / f"one.{suffix}", range(45), vectors))
        assert_holds(papers, range(45), vectors)


@pytest.mark.parametrize(
    ("ram", "disk", "reads"), [(1 << 20, 0, 2), (0, 1 << 20, 2), (2500, 900, 4), (0, 0, 4)]
)
def test_files_are_read_again_only_for_what_was_not_kept(
    folder, tmp_path, monkeypatch, ram, disk, reads
):
    monkeypatch.setattr(scratch, "_IN_RAM", ram)
    monkeypatch.setattr(scratch, "_ON_DISK", disk)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 4)
    read, opened = sources.File.read, []
    monkeypatch.setattr(sources.File, "read", lambda *given: opened.append(1) or read(*given))
    days = [date(2020, 1, day + 1) for day in range(15)]
    write(tmp_path / "a.parquet", range(15), day=days)
    np.save(tmp_path / "b.npy", vectors_of(range(15, 36)))
    with silo.connect(folder, threads=2) as db:
        papers = db.create("c", DIM, shard_vectors=18 * TOKENS)
        papers.import_files(tmp_path)
        assert_holds(papers, range(36))
        assert [each.attributes["day"] for each in papers.get(range(15))] == days
    assert min(len(opened), 4) == reads


def test_an_import_needs_no_temporary_folder(db, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_IN_RAM", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    papers = db.create("c", DIM)
    papers.import_files(write_many(tmp_path))
    assert_holds(papers, range(60))


def test_files_and_folders_on_s3(s3_place, db, tmp_path):
    client = boto3.client("s3", endpoint_url=s3_place["endpoint_url"])
    prefix = s3_place["uri"].rpartition("/")[2]
    for at, name in enumerate(["a b#1.parquet", "b.npz", "c.jsonl"]):
        path = write(tmp_path / name, range(20 * at, 20 * at + 20))
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/in/{name}", Body=path.read_bytes())
    with silo.connect(**s3_place) as remote:
        papers = remote.create("c", DIM, shard_vectors=25 * TOKENS)
        assert papers.import_files(f"{s3_place['uri']}/in").files == 3
        assert_holds(papers, range(60))
        with pytest.raises(silo.NotFoundError, match=r"gone\.npz is neither"):
            papers.import_files(f"{s3_place['uri']}/in/gone.npz")
    local = db.create("c", DIM)
    local.import_files([f"{s3_place['uri']}/in/b.npz"], endpoint_url=s3_place["endpoint_url"])
    assert_holds(local, range(20, 40))


def test_rows_without_ids_count_across_files_and_never_replace_unasked(folder, tmp_path):
    for at in range(3):
        np.save(tmp_path / f"{at}.npy", vectors_of(range(7 * at, 7 * at + 7)))
    with silo.connect(folder, threads=6) as db:
        papers = db.create("c", DIM, shard_vectors=3 * TOKENS)
        papers.import_files([tmp_path / "0.npy", tmp_path / "1.npy"])
        with pytest.raises(silo.InvalidInputError, match="first_id"):
            papers.import_files(tmp_path / "2.npy")
        papers.import_files(tmp_path / "2.npy", first_id=14)
        assert_holds(papers, range(21))


@pytest.mark.parametrize("taken", [2, 100])
def test_rows_without_ids_replace_none_written_meanwhile(db, rival, tmp_path, taken):
    np.save(file := tmp_path / "0.npy", vectors_of(range(7)))
    papers = db.create("c", DIM)

    def overtake(stage, done, total):
        if stage == "writing" and done:
            rival.open("c").upsert([taken], vectors_of([100]))

    if taken == 100:
        papers.import_files(file, progress=overtake)
        assert_holds(papers, [*range(7), 100])
    else:
        with pytest.raises(silo.InvalidInputError, match="first_id"):
            papers.import_files(file, progress=overtake)
        assert_holds(papers, [taken], vectors_of([100]))


NAN = [*vectors_of([0]), np.full((1, DIM), np.nan)]
FAULTS = {
    "nan": ("b.parquet", [5, 6], NAN, {}, r"b\.parquet, row 1 .*NaN"),
    "dim": ("b.npz", [5], [np.ones((1, 3))], {}, r"b\.npz, row 0 .*dimension 3"),
    "twice": ("b.parquet", [5, 6, 5], None, {}, r"b\.parquet, row 2 .*5 is repeated"),
    "across": ("b.jsonl", [5, 2], None, {}, r"b\.jsonl, line 3: The id 2 .*a\.parquet, row 1 "),
    "kind": ("b.jsonl", ["x"], NAN[:1], {}, r"b\.jsonl, line 1: Its id is of type string"),
    "type": ("b.jsonl", [5, 6], None, {"n": [None, "x"]}, r"b\.jsonl, line 3: .*'n' has type"),
    "stored": ("b.jsonl", [5, 6], None, {"old": [None, 1]}, r"b\.jsonl, line 3: .*'old' has type"),
    "packed": ("b.npz", [5], [np.ones((1, 2), "u1")], {}, r"b\.npz, row 0 .*mixes packed"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_row_is_named_and_nothing_is_written(db, folder, tmp_path, fault):
    name, ids, vectors, columns, message = FAULTS[fault]
    papers = db.create("c", DIM, shard_vectors=TOKENS)
    papers.upsert([0], vectors_of([0]), [{"old": "text"}])
    objects = set((folder / "c/data").iterdir())
    write(tmp_path / "a.parquet", [1, 2], n=[1, 2])
    write(tmp_path / name, ids, vectors, **columns)
    with pytest.raises(silo.InvalidInputError, match=message):
        papers.import_files(tmp_path)
    assert_holds(papers, [0])
    assert set((folder / "c/data").iterdir()) == objects
    assert root_of(folder)["leases"] == {}


def test_bad_arguments(db, tmp_path):
    papers, file = db.create("c", DIM), write(tmp_path / "a.parquet", [1])
    for paths in ([], None, "", [3], b"a.npy", "gs://bucket/a.npy", [file, tmp_path], "/dev/null"):
        with pytest.raises(silo.InvalidInputError):
            papers.import_files(paths)
    for options in ({"id_column": 1}, {"id_column": "x"}, {"first_id": 1.5}, {"progress": True}):
        with pytest.raises(silo.InvalidInputError):
            papers.import_files(file, **options)
    with pytest.raises(silo.NotFoundError, match=r"b\.parquet"):
        papers.import_files([file, tmp_path / "b.parquet"])
    assert papers.import_files(write(tmp_path / "0.parquet", [])) == silo.ImportReport(
        1, 0, 0, 0, 0
    )
    assert len(papers) == 0


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("rescore", [True, False])
@pytest.mark.parametrize(("leaning", "codec"), [(range(40), "plain"), (range(40, 200), "centred")])
def test_the_codec_suits_all_the_data_and_not_its_start(
    db, folder, tmp_path, monkeypatch, leaning, codec, rescore, earlier
):
    monkeypatch.setattr(scratch, "_IN_RAM", 30_000)
    rng = np.random.default_rng(0)
    vectors = [rng.normal(size=(8, DIM)) + 3 * (id_ in leaning) for id_ in range(200)]
    for first in range(earlier, 200, 40):
        ids = range(first, min(first + 40, 200))
        write(tmp_path / f"{first:03}.npz", ids, vectors[first : first + 40])
    papers = db.create("c", DIM, rescore=rescore, shard_vectors=400)
    papers.upsert(range(earlier), vectors[:earlier])
    report = papers.import_files(tmp_path)
    oracle = db.create("oracle", DIM, rescore=rescore)
    oracle.upsert(range(200), vectors)
    assert papers.info()["codec"] == oracle.info()["codec"] == codec
    found, expected = (each.search(vectors[50], rescore=0) for each in (papers, oracle))
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.1)
    assert root_of(folder)["copies"] == rescore
    # Only the earlier document is ever written a second time.
    written = [path for path in folder.glob("c/data/*.parquet") if ".int8" not in path.name]
    assert len(written) == report.shards + earlier * (2 if codec == "centred" else 1)


def test_packed_sign_bits(db, tmp_path):
    bits = [np.packbits(each > 0, axis=1) for each in vectors_of(range(9))]
    file = write(tmp_path / "a.npz", range(9), bits)
    with pytest.raises(silo.InvalidInputError, match="rescore=False"):
        db.create("copies", DIM).import_files(file)
    papers = db.create("c", DIM, rescore=False)
    papers.import_files(file)
    assert papers.search(vectors_of([4])[0], k=1).ids == [4]


@pytest.mark.parametrize("spooled", [True, False])
def test_memory_follows_neither_a_file_nor_a_shards_int8_copy(tmp_path, monkeypatch, spooled):
    monkeypatch.setattr(tensors, "BATCH_BYTES", 1 << 18)
    monkeypatch.setattr(scratch, "_IN_RAM", 1 << 18)
    monkeypatch.setattr("silo.format.parquet._PIECE_BYTES", 1 << 16)
    monkeypatch.setattr("silo.format.parquet._STREAMED_BYTES", 0)
    if not spooled:  # As on Ray.
        monkeypatch.setattr(spool.Spool, "add", lambda *_: None)
    vectors = np.random.default_rng(0).random((160, 200, 256), "f4") - 0.5
    np.save(tmp_path / "a.npy", vectors)
    with silo.connect(tmp_path / "db", threads=1) as db:
        db.create("warm", DIM).import_files(write(tmp_path / "b.npz", [1]))
        papers = db.create("c", 256)
        tracemalloc.start()
        try:
            assert papers.import_files(tmp_path / "a.npy").shards == 1
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        papers.verify()
        assert papers.search(vectors[150, :9], k=1).ids == [150]
    assert peak < vectors.size / 2


def test_a_temporary_file_that_goes_bad_commits_nothing(db, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_IN_RAM", 0)
    papers, files = db.create("c", DIM), write_many(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(scratch.os, "pwrite", lambda _, data, at: data.nbytes)
        with pytest.raises(silo.UnavailableError, match="TMPDIR"):
            papers.import_files(files)
    assert len(papers) == 0
    papers.import_files(files)
    assert_holds(papers, range(60))


def test_a_file_that_changes_between_the_passes_is_refused(db, tmp_path, monkeypatch):
    cut = pieces.cut

    def change_first(*arguments):
        write(tmp_path / "part-01.parquet", range(10, 20), vectors_of(range(10), seed=1))
        return cut(*arguments)

    monkeypatch.setattr(pieces, "cut", change_first)
    papers = db.create("c", DIM)
    with pytest.raises(silo.ConflictError, match=r"part-01\.parquet changed"):
        papers.import_files(write_many(tmp_path))
    assert len(papers) == 0


def test_an_import_in_this_process_loads_neither_ray_nor_boto3(folder, tmp_path):
    code = (
        "import sys, silo\n"
        f"silo.connect(sys.argv[1]).create('c', {DIM}).import_files(sys.argv[2])\n"
        "assert not {'ray', 'boto3'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, folder, write_many(tmp_path)], check=True)
