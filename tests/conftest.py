import os
import tempfile
import uuid
from pathlib import Path

import pytest

import silo
from silo.local_s3 import BUCKET, local_s3, use_dummy_credentials

use_dummy_credentials()
os.environ["LANGSMITH_TRACING_V2"] = "false"  # Or LangChain could upload the tests' calls.
pytest.register_assert_rewrite("tests.model")

RAM = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def moto():
    """The endpoint of an S3 server that has the bucket `BUCKET`."""
    with local_s3() as endpoint:
        yield endpoint


@pytest.fixture
def s3_place(moto):
    """Keyword arguments that name a fresh, empty prefix on S3."""
    return {"uri": f"s3://{BUCKET}/{uuid.uuid4().hex}", "endpoint_url": moto}


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """Keyword arguments that name a fresh, empty location on each back end."""
    if request.param == "s3":
        return request.getfixturevalue("s3_place")
    return {"uri": str(tmp_path / "store"), "endpoint_url": None}


@pytest.fixture
def folder():
    """An empty folder, in RAM where there is such a place, since each commit waits for the disk."""
    with tempfile.TemporaryDirectory(dir=RAM, prefix="silo-test-") as path:
        yield Path(path)


@pytest.fixture
def db(folder):
    with silo.connect(folder) as database:
        yield database


@pytest.fixture
def rival(folder):
    """A second connection to `db`, which shares nothing with it but the folder."""
    with silo.connect(folder) as database:
        yield database
