"""The S3 store against a server that is slow, broken or absent."""

import logging
import socket
import ssl
import threading
import traceback
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import numpy as np
import psutil
import pytest
from werkzeug.serving import make_ssl_devcert

from bench.proxy import Traffic, proxy
from silo.errors import NotFoundError, UnavailableError
from silo.local_s3 import BUCKET
from silo.meter import Meter
from silo.store import NotSwappedError, open_store, ranges, s3_client
from silo.store.s3 import UPLOAD_PART

DATA = np.random.default_rng(0).bytes(2 * UPLOAD_PART + 12345)
SMALL = DATA[: 1 << 20]


@pytest.fixture(scope="module")
def shared_link(moto):
    with proxy(moto) as link:
        yield link


@pytest.fixture
def link(shared_link):
    shared_link.configure()
    return shared_link


@pytest.fixture
def store(link, s3_place, monkeypatch):
    """A store behind the proxy that holds `a/b`, and so has been probed."""
    monkeypatch.setattr(s3_client, "_LONGEST_PAUSE", 0.01)
    with closing(open_store(s3_place["uri"], link.endpoint)) as store:
        store.put("a/b", memoryview(SMALL), Meter())
        link.take()
        yield store


@pytest.fixture
def direct(moto):
    with closing(boto3.client("s3", endpoint_url=moto)) as client:
        yield client


@pytest.fixture
def nobody():
    """A loopback address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def read(store, key, offsets, sizes, meter):
    out = np.zeros(sum(sizes), np.uint8)
    meter.wait(store.read(key, np.array(offsets), np.array(sizes), out, meter))
    return out.tobytes()


def totals(counted):
    return counted.requests, counted.bytes_read, counted.bytes_written


def test_plans_cover_the_ranges_within_their_limits(monkeypatch):
    monkeypatch.setattr(ranges, "GAP", 8)
    monkeypatch.setattr(ranges, "PART", 20)
    rng = np.random.default_rng(0)
    for _ in range(300):
        edges = np.sort(rng.integers(0, 200, 2 * rng.integers(0, 20))).reshape(-1, 2)
        got = []
        for pieces in ranges.plan(edges[:, 0], edges[:, 1] - edges[:, 0]):
            assert pieces[-1][1] - pieces[0][0] <= 20
            for start, end, place in pieces:
                assert place == len(got) and start < end
                got += range(start, end)
        assert got == [at for start, end in edges for at in range(start, end)]


@pytest.mark.parametrize("rate", [0, 0.025], ids=["sound", "a tenth fail"])
def test_answers_are_right_and_counts_equal_the_servers(store, link, rate):
    link.configure(faults=dict.fromkeys(["503", "reset", "cut", "lost"], rate))
    meter = Meter()
    offsets = [0, 1000, 300_000, 600_000, 900_000]
    for turn in range(12):
        key = f"c/{turn}"
        store.put(key, memoryview(SMALL), meter)
        got = read(store, key, offsets, [500] * 5, meter)
        assert got == b"".join(SMALL[at : at + 500] for at in offsets)
        data, tag = store.get(key, meter)
        assert data == SMALL
        assert store.get(key, meter, tag) is None
        assert list(store.objects("c", meter)) == [(str(turn), len(SMALL))]
        store.delete([key], meter)
        with pytest.raises(NotFoundError):
            store.get(key, meter)
    traffic = link.take()
    assert totals(meter) == totals(traffic)
    assert bool(traffic.faults) == bool(rate)


@pytest.mark.parametrize("fault", ["503", "429", "reset", "cut", "lost"])
def test_each_call_survives_each_fault_and_counts_it(store, link, fault):
    meter = Meter()
    tag = store.get("a/b", meter).tag
    for call, expected in [
        (lambda: store.get("a/b", meter).data, SMALL),
        (lambda: store.get("a/b", meter, tag), None),
        (lambda: read(store, "a/b", [0, 9000], [10, 10], meter), SMALL[:10] + SMALL[9000:9010]),
        (lambda: store.put("a/c", memoryview(b"1"), meter), None),
        (lambda: store.delete(["a/c"], meter), None),
        (lambda: dict(store.objects("a", meter)), {"b": len(SMALL)}),
    ]:
        link.configure(script=[fault, fault])
        assert call() == expected
    assert totals(meter) == totals(link.take())


def test_connections_are_reused(store, link):
    for _ in range(2):
        tag = store.get("a/b", Meter()).tag
        store.get("a/b", Meter(), tag)
        read(store, "a/b", [0, 100], [10, 10], Meter())
        store.folders(Meter())
    traffic = link.take()
    assert (traffic.requests, traffic.connections) == (8, 0)


def test_closing_hangs_up(store, link):
    def sockets():
        port = int(link.endpoint.rpartition(":")[2])
        return sum(each.raddr[1:] == (port,) for each in psutil.Process().net_connections())

    read(store, "a/b", [0, 900_000], [10, 10], Meter())
    assert sockets()
    store.close()
    assert not sockets()


def test_an_open_tls_connection_carries_the_same_signed_request(tmp_path, monkeypatch):
    class Recorder(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append((self.client_address, self.requestline, dict(self.headers)))
            self.send_response_only(200)
            self.send_header("Content-Length", "3")
            self.end_headers()
            self.wfile.write(b"123")

    seen, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate, key = make_ssl_devcert(str(tmp_path / "tls"), "localhost")
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"https://localhost:{server.server_port}"
        with closing(open_store("s3://far", endpoint)) as store, pytest.raises(UnavailableError):
            read(store, "a", [0], [3], Meter())
        monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
        with closing(open_store("s3://far", endpoint)) as store:
            assert [read(store, "a b/é?#", [0], [3], Meter()) for _ in range(2)] == [b"123"] * 2
        server.shutdown()
    assert seen == [seen[0]] * 2


def test_a_bucket_in_another_region_is_followed_and_remembered():
    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            right = "/eu-west-1/" in self.headers["Authorization"]
            body = b"123" if right else wrong_region
            self.send_response_only(200 if right else 400)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body)

    wrong_region = (
        b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with closing(open_store("s3://far", f"http://127.0.0.1:{server.server_port}")) as store:
            assert read(store, "a", [0], [3], Meter()) == b"123"
            meter = Meter()
            assert store.get("a", meter).data == b"123"
            assert meter.requests == 1
        server.shutdown()


def test_retries_are_bounded(store, link):
    link.configure(faults={"503": 1})
    with pytest.raises(UnavailableError, match="503"):
        store.get("a/b", Meter())
    assert link.take().requests == 10


def test_a_denial_names_the_credentials(store, link):
    link.configure(faults={"403": 1})
    with pytest.raises(UnavailableError, match=r"denied.*AWS_ACCESS_KEY_ID"):
        store.swap("a/root", b"1", None, Meter())
    assert link.take().requests == 1


def test_a_refused_signature_is_made_afresh(store, link):
    link.configure(script=["403", None, "403"])
    assert read(store, "a/b", [5], [10], Meter()) == SMALL[5:15]
    assert store.get("a/b", Meter()).data == SMALL


def test_a_reply_with_other_bytes_is_refused(store, link):
    link.configure(faults={"whole": 1})
    with pytest.raises(UnavailableError, match="range"):
        read(store, "a/b", [5], [10], Meter())


@pytest.mark.parametrize("fault", ["lost", "cut"])
def test_a_swap_whose_reply_is_lost_is_not_called_refused(store, link, fault):
    link.configure(script=[fault])
    with pytest.raises(NotSwappedError) as caught:
        store.swap("a/root", b"1", None, Meter())
    assert not caught.value.refused
    assert store.get("a/root", Meter()).data == b"1"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([None, "unconditional"], "ignores"),
        ([None, None, "unconditional"], "ignores"),
        ([None, "501"], "rejects"),
        ([None, None, None, "412"], "rejects"),
    ],
)
def test_a_store_without_conditions_is_refused(link, s3_place, script, cause):
    link.configure(script=script)
    with closing(open_store(s3_place["uri"], link.endpoint)) as store:
        with pytest.raises(UnavailableError, match=cause):
            store.put("b", memoryview(b"1"), Meter())
        assert list(store.objects("", Meter())) == []


def test_the_probe_survives_lost_replies(link, s3_place):
    link.configure(script=["lost", None] * 5)
    with closing(open_store(s3_place["uri"], link.endpoint)) as store:
        store.put("b", memoryview(b"1"), Meter())
        assert list(store.objects("", Meter())) == [("b", 1)]


def test_the_deadline_holds_when_the_server_hangs(store, link):
    link.configure(faults={"hang": 1})
    many = list(range(0, 100 << 20, 1 << 20))
    with pytest.raises(UnavailableError, match="timeout"):
        read(store, "a/b", many, [1] * len(many), Meter(0.3))
    with pytest.raises(UnavailableError, match="timeout"):
        store.get("a/b", Meter(0.1))
    with pytest.raises(NotSwappedError) as caught:
        store.swap("a/root", b"1", None, Meter(0.3))
    assert not caught.value.refused
    link.configure()
    assert store.get("a/b", Meter(10)).data == SMALL


def test_large_objects_travel_in_parts(store, link):
    link.configure(log=True, script=["cut", None, None, None, "lost"], match="uploadId")
    store.put("a/large", memoryview(DATA), Meter())
    assert sum("partNumber" in entry["request"] for entry in link.take().log) == 4
    meter = Meter()
    assert read(store, "a/large", [1], [len(DATA) - 1], meter) == DATA[1:]
    assert totals(meter) == totals(link.take()) == (3, len(DATA) - 1, 0)


def test_a_failed_upload_is_aborted(store, link, direct):
    link.configure(faults={"403": 1}, match="partNumber=2")
    with pytest.raises(UnavailableError, match="denied"):
        store.put("a/large", memoryview(DATA), Meter())
    prefix = store.uri.split("/", 3)[3]
    assert "Uploads" not in direct.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix)
    assert dict(store.objects("a", Meter())) == {"b": len(SMALL)}


def test_listings_are_paged(store):
    def two_a_page(params, **_):
        params["MaxKeys"] = 2

    store._client._boto.meta.events.register("provide-client-params.s3.ListObjectsV2", two_a_page)
    for name in "cdef":
        store.put(f"a/{name}", memoryview(b""), Meter())
    meter = Meter()
    assert [name for name, _ in store.objects("a", meter)] == list("bcdef")
    assert meter.requests == 3


def test_the_prefix_may_be_empty(moto, direct):
    direct.create_bucket(Bucket="bare")
    with closing(open_store("s3://bare/", moto)) as store:
        store.put("a/b", memoryview(b"1"), Meter())
    assert [item["Key"] for item in direct.list_objects_v2(Bucket="bare")["Contents"]] == ["a/b"]
    with pytest.raises(UnavailableError, match="closed"):
        store.get("a/b", Meter())


def test_a_missing_bucket_is_named(moto):
    with closing(open_store("s3://absent/x", moto)) as store:
        for call in (
            lambda: store.get("a", Meter()),
            lambda: read(store, "a", [0], [1], Meter()),
            lambda: store.swap("a", b"", None, Meter()),
            lambda: store.folders(Meter()),
        ):
            with pytest.raises(NotFoundError, match="bucket 'absent'"):
                call()


def test_missing_credentials_are_named(s3_place, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with closing(open_store(**s3_place)) as store, pytest.raises(UnavailableError, match="no cred"):
        store.get("a", Meter())


@pytest.mark.parametrize("from_environment", [False, True])
def test_an_unreachable_server_is_named_without_its_password(
    nobody, caplog, monkeypatch, from_environment
):
    caplog.set_level(logging.DEBUG)
    endpoint = f"http://user:hunter2@{nobody}"
    if from_environment:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        endpoint = None
    with (
        closing(open_store("s3://bucket", endpoint)) as store,
        pytest.raises(UnavailableError, match=f"{nobody}.*unreachable") as caught,
    ):
        store.get("a", Meter())
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_round_trips_count_requests_that_waited_for_others():
    spans = [(0, 1), (1.1, 2), (1.2, 2.5), (1.3, 2.1), (3, 4)]
    assert Traffic(log=[{"start": start, "end": end} for start, end in spans]).round_trips == 3
