import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo

VECTORS = np.random.default_rng(0).normal(size=(20, 3, 16))
ROWS = [
    {"_id": f"{at:03}", "vectors": each.tolist(), "year": at, "note": "[b]\x1b]0;x\x07"}
    for at, each in enumerate(VECTORS)
]


@pytest.fixture
def files(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    np.save(tmp_path / "q.npy", VECTORS[7])
    return tmp_path / "a.parquet", tmp_path / "q.npy"


def test_from_a_file_to_hits(place, files, run):
    target = [
        f"{place['uri']}/c",
        *["--endpoint-url", place["endpoint_url"]] * ("s3:" in place["uri"]),
    ]
    assert run("import", *target, files[0], "--json")["documents"] == 20
    search = ["search", *target, "--vectors", files[1]]
    found = run(*search, "-k", 2, "--json")
    assert list(found) == ["hits", "stats"] and found["stats"]["bytes_read"] > 0
    assert len(found["hits"]) == 2 and found["hits"][0]["id"] == "007"
    assert found["hits"][0]["score"] == pytest.approx(3, abs=0.01)
    [hit] = run(*search, "--where", '{"year": 3}', "--select", "year", "--json")["hits"]
    assert (hit["id"], hit["attributes"]) == ("003", {"year": 3})
    matches = run(*search, "--explain", "--json")["hits"][0]["matches"]
    assert [match["position"] for match in matches] == [0, 1, 2]
    table = run(*search, "--select", "*", "--explain")
    assert "[b]\\x1b]0;x\\x07" in table and "0:1.00 1:1.00 2:1.00" in table
    assert run(*search, "--where", '{"year": 99}').startswith("0 hits")


def test_options_reach_the_import(tmp_path, run):
    np.save(file := tmp_path / "a.npy", VECTORS)
    target = tmp_path / "c"
    assert "20 documents (60 vectors)" in run("import", target, file, "--no-rescore")
    assert "--first-id" in run("import", target, file, status=1)
    run("import", target, file, "--first-id", 20)
    info = run("info", target, "--json")
    assert (info["documents"], info["dim"], info["rescore"]) == (40, 16, False)
    assert "shard_vectors=" in run("import", target, file, "--shard-vectors", 5, status=1)
    (file := tmp_path / "b.jsonl").write_text('{"id": 1, "key": 7, "v": [1, 2], "year": 2}')
    other = ["import", tmp_path / "d", file]
    assert "--skip-column" in run(*other, "--id-column", "key", status=1)
    run(*other, "--id-column", "key", "--skip-column", "id", "--string-ids")
    run("import", tmp_path / "e", file, "--skip-column", "id", "--first-id", 5, "--string-ids")
    with silo.connect(tmp_path) as db:
        found = [*db.open("d").get(["7"]), *db.open("e").get([5])]
    assert [each.attributes for each in found] == [{"year": 2}, {"key": 7, "year": 2}]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"_id": "000"}, "line 20: The id '000' is"),
        ({"vectors": [[float("nan")] * 16]}, "line 20: Document '019' holds NaN"),
        ({"vectors": [["0.5"] * 16]}, "line 20: Its vectors hold the text '0.5'"),
        ({"vectors": [[0.5] * 15 + [None]]}, "line 20: Its vectors hold a null"),
    ],
)
def test_a_failed_import_leaves_nothing(tmp_path, files, run, last, message):
    (bad := tmp_path / "b.jsonl").write_text(
        "\n".join(map(json.dumps, [*ROWS[:-1], ROWS[-1] | last]))
    )
    with silo.connect(tmp_path / "db") as db:
        assert message in run("import", tmp_path / "db/c", bad, status=1)
        assert db.list() == []
        db.create("c", 16)
        run("import", tmp_path / "db/c", bad, status=1)
        assert db.list() == ["c"] and len(db.open("c")) == 0


def test_a_failed_import_spares_what_others_wrote(db, rival, files):
    def overtake(*_):
        rival.open("c").upsert([1], VECTORS[:1])

    with pytest.raises(silo.InvalidInputError, match="one kind"):
        db.import_files("c", files[0], progress=overtake)
    assert len(db.open("c")) == 1


def test_a_failed_import_spares_a_new_collection_of_the_same_name(db, rival, files):
    def replace(*_):
        rival.drop("c")
        rival.create("c", 3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        db.import_files("c", files[0], progress=replace)
    assert db.open("c").info()["dim"] == 3


def test_bad_searches_are_one_line(tmp_path, files, run):
    run("import", target := tmp_path / "c", files[0])
    np.save(tmp_path / "many.npy", VECTORS)
    np.save(tmp_path / "wide.npy", np.ones(17))
    for arguments, message in [
        ([], "either a question"),
        (["words"], "has no model"),
        (["--vectors", tmp_path / "gone.npy"], "no file"),
        (["--vectors", tmp_path / "many.npy"], "20 queries"),
        (["--vectors", tmp_path / "wide.npy"], "dimension 17"),
        (["--vectors", files[0]], "a .npy file"),
        (["--vectors", files[1], "-k", 0], "k must be"),
    ]:
        assert message in run("search", target, *arguments, "--json", status=1)


def test_a_terminal_gets_a_bar_and_json_stays_alone(tmp_path, files):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "silo", "import", tmp_path / "c", files[0], "--json"]
    options = {"stdout": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, **options) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        assert json.load(child.stdout)["documents"] == 20 and b"Writing" in shown


def test_a_search_of_a_folder_imports_only_what_it_needs(tmp_path, files, run):
    run("import", tmp_path / "c", files[0])
    code = "import sys, silo.cli.main as m; m.main(sys.argv[1:]); print(*sys.modules)"
    arguments = ["search", tmp_path / "c", "--vectors", files[1]]
    loaded = set(
        subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    )
    assert "007" in loaded and not {"boto3", "ray", "pandas", "torch", "asyncio"} & loaded
