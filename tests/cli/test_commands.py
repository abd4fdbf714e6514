import subprocess
import sys

import numpy as np
import pytest

import silo
from silo.cli.target import split

VECTORS = np.random.default_rng(0).normal(size=(40, 16))
IDS = [f"{at:03}" for at in range(40)]


def filled(**place):
    with silo.connect(**place) as database:
        rows = [{"year": at, "[red]\x1b[2J": True} for at in range(40)]
        database.create("c", 16).upsert(IDS, VECTORS, rows)
    return f"{place['uri']}/c"


def test_help_imports_no_engine():
    code = "import sys, silo.cli.main as m; m.main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "advise" in loaded and not {"numpy", "rich", "boto3", "ray"} & set(loaded)


def test_locations():
    assert split("s3://bucket/a b/c/") == ("s3://bucket/a b", "c")
    assert (split("c"), split("/c")) == ((".", "c"), ("/", "c"))


def test_upkeep(place, run):
    target = [filled(**place), *["--endpoint-url", place["endpoint_url"]] * ("s3:" in place["uri"])]
    assert "[red]\\x1b[2J" in run("info", *target)
    assert run("delete", *target, "007", "7", "--json") == {"deleted": 1}
    assert run("delete", *target, "--where", '{"year": {"$lt": 2}}') == "Deleted 2 documents.\n"
    assert run("compact", *target, "--json")["after"]["vectors"] == 37
    assert run("vacuum", *target, "--json")["objects"] == []
    planned = run("vacuum", *target, "--older-than", "0", "--dry-run", "--json")["objects"]
    assert run("vacuum", *target, "--older-than", "0s", "--json")["objects"] == planned != []
    assert "no damage" in run("verify", *target)
    assert run("info", *target, "--json")["documents"] == 37


def test_failures_are_one_line(tmp_path, run):
    target = filled(uri=tmp_path)
    assert "no collection" in run("info", tmp_path / "other", "--json", status=1)
    assert "no collection" in run("info", "s3://bucket", status=1)
    assert "silo info --help" in run("info", status=2)
    assert "either" in run("delete", target, status=1)
    assert "JSON object" in run("delete", target, "--where", "null", status=1)
    assert "30m" in run("vacuum", target, "--older-than", "5", status=1)
    assert "no file" in run("eval", target, tmp_path / "a\nb.npy", status=1)
    shard = next(tmp_path.rglob("*.parquet"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert shard.name in run("verify", target, status=1)


def test_advise_and_eval(tmp_path, run):
    pytest.importorskip("ir_measures")
    documents, queries, qrels = (tmp_path / name for name in ("d.npz", "q.npy", "qrels.txt"))
    np.savez(documents, ids=IDS, vectors=VECTORS)
    np.save(queries, VECTORS[:8])
    qrels.write_text("0 0 000 1\n7 0 007 1\n")
    advise = ["advise", documents, queries, "--qrels", qrels]
    assert "rescore=False" in run(*advise, "--plot", tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert run(*advise, "--json")["schemes"]["fp32"]["ndcg"] == 1
    evaluate = ["eval", filled(uri=tmp_path / "store"), queries, "--qrels", qrels]
    assert run(*evaluate, "--run", tmp_path / "run", "-k", 3, "--json")["mrr"] == 1
    assert len((tmp_path / "run").read_text().splitlines()) == 24
    assert "against exact" in run(*evaluate)
    assert "also an input" in run(*evaluate, "--run", qrels, status=1)
