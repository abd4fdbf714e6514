"""The policies allow every request that Silo makes, and nothing that it does not."""

import json
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import numpy as np
import pytest

import silo
from silo.local_s3 import BUCKET
from silo.store import s3, s3_wire
from tests.bulk.files import DIM, vectors_of, write

POLICIES = Path(__file__).parents[2] / "deploy/iam"


def needs(request):
    """The actions that S3 checks for a request, and on what."""
    url, method = urlsplit(request.url), request.method
    query, resource = parse_qs(url.query, True), f"arn:aws:s3:::{unquote(url.path).strip('/')}"
    if "list-type" in query:
        actions = ["ListBucket"]
    elif method == "DELETE":
        actions = ["AbortMultipartUpload" if "uploadId" in query else "DeleteObject"]
    elif method in ("GET", "HEAD"):
        actions = ["GetObject"]
    else:
        actions = ["PutObject", *["GetObject"] * ("If-Match" in request.headers)]
    assert query.keys() <= {"uploads", "uploadId", "partNumber"} or "list-type" in query
    return {(f"s3:{action}", resource) for action in actions}


def grants(name, prefix):
    text = (POLICIES / f"{name}.json").read_text().replace("SOURCE_PREFIX", f"{prefix}-in")
    text = text.replace("SOURCE_", "").replace("BUCKET", BUCKET).replace("PREFIX", prefix)
    statements = json.loads(text)["Statement"]
    return {(a, r) for each in statements for a in each["Action"] for r in each["Resource"]}


def assert_exact(granted, needed):
    pairs = [(g, n) for g in granted for n in needed if g[0] == n[0] and fnmatchcase(n[1], g[1])]
    assert {need for _, need in pairs} == needed
    assert {grant for grant, _ in pairs} == granted


def test_policies_match_the_requests(s3_place, tmp_path, monkeypatch):
    prefix, needed, send = s3_place["uri"].rpartition("/")[2], set(), s3_wire.Wire.send

    def watch(session, request):
        needed.update(needs(request))
        return send(session, request)

    monkeypatch.setattr(s3_wire.Wire, "send", watch)
    client = boto3.client("s3", endpoint_url=s3_place["endpoint_url"])
    body = write(tmp_path / "a.npz", range(5)).read_bytes()
    client.put_object(Bucket=BUCKET, Key=f"{prefix}-in/files/a.npz", Body=body)
    with silo.connect(**s3_place) as db:
        papers = db.create("c", DIM)
        papers.import_files(f"{s3_place['uri']}-in/files")
        papers.upsert([9], vectors_of([9]), [{"year": 2020}])
        papers.update([1], [{"year": 2021}])
        papers.delete([2])
        papers.compact()
        papers.vacuum(timedelta(0))
        db.create("gone", DIM)
        db.drop("gone")
        with monkeypatch.context() as patch, pytest.raises(silo.UnavailableError, match="TooSmall"):
            patch.setattr(s3, "UPLOAD_PART", 4096)  # S3 refuses such parts, so Silo aborts.
            papers.upsert([10], [np.ones((500, DIM))])
    assert_exact(grants("writer", prefix) | grants("import-source", prefix), needed)

    needed.clear()
    with silo.connect(**s3_place, disk=0) as db:
        papers = db.open(*db.list())
        papers.search(vectors_of([1])[0], where={"year": 2021}, select="*")
        papers.get([1]), papers.info(), list(papers.scan()), papers.warm(), papers.verify()
    assert_exact(grants("reader", prefix), needed)
