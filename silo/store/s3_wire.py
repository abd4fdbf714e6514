"""What S3 requests cross on their way out: counting, deadlines, and a short cut for signed GETs."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import HTTPResponse, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from silo.meter import Meter

READ_TIMEOUT = 30.0


class Reply(NamedTuple):
    """The answer to a GET. The reader of `body` counts its bytes."""

    status: int
    headers: Any
    body: Any


class Signed(BaseException):
    """A signed GET, raised to carry it out of botocore, past the handlers of `Exception`."""

    def __init__(self, request: Any, pool: Any) -> None:
        """`pool` has urllib3's connections to the server, or is None where a proxy is between."""
        self.request, self.pool = request, pool
        url = urlsplit(request.url)
        host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
        target = f"{url.path}?{url.query}".removesuffix("?")
        self.lines = [f"GET {target} HTTP/1.1", f"Host: {host}", "Accept-Encoding: identity"]
        for name, value in request.headers.items():
            self.lines.append(f"{name}: {value.decode() if isinstance(value, bytes) else value}")


class Call(threading.local):
    meter: Meter
    sign_only = False


def _is_framed(status: int, headers: Any) -> bool:
    """A reply cut off among its headers parses as a whole one: an empty listing, say."""
    return "content-length" in headers or "transfer-encoding" in headers or status in (204, 304)


class Wire:
    """Stands before botocore's HTTP session, where it sees every request, redirects included."""

    def __init__(self, session: Any, call: Call) -> None:
        self._session, self._call = session, call
        _load_certificates_once(session._manager.connection_pool_kw["ssl_context"])

    def _begin(self, size: int = 0) -> float:
        """Count a request, and return its timeout. One that is given up should free its thread."""
        timeout = min(self._call.meter.remaining() or READ_TIMEOUT, READ_TIMEOUT)
        self._call.meter.count(1, written=size)
        return timeout

    def _pool(self, url: str) -> Any:
        session = self._session
        if session._proxy_config.proxy_url_for(url) is not None:
            return None
        pool = session._manager.connection_from_url(url)
        # Asking a pool for a connection may make one, which takes the pool's TLS settings.
        session._setup_ssl_cert(pool, url, session._verify)
        return pool

    def send(self, request: Any) -> Any:
        if self._call.sign_only and request.stream_output:
            raise Signed(request, self._pool(request.url))
        timeout = self._begin(int(request.headers.get("Content-Length", 0)))
        request.context = {**(getattr(request, "context", None) or {}), "read_timeout": timeout}
        # Every body is read here or by the caller, so that one cut short is counted too.
        streamed, request.stream_output = request.stream_output, True
        response = self._session.send(request)
        streamed = streamed and response.status_code < 300
        if not streamed:
            response.raw.enforce_content_length = True
            try:
                _ = response.content
            finally:
                self._call.meter.count(read=response.raw.tell())
        framed = _is_framed(response.status_code, response.headers) or request.method == "HEAD"
        if not framed and (streamed or not response.content):
            response.raw.close()
            raise IncompleteRead(b"")
        return response

    @contextmanager
    def get(self, signed: Signed, headers: dict[str, str]) -> Iterator[Reply]:
        """A GET with more headers. From status 300 up, `body` is bytes, and is counted already.

        botocore and urllib3 take three quarters of a small read's CPU time. So they open each
        connection, with its TLS settings, and one that is open is then used directly.
        """
        lines = [*signed.lines, *map(": ".join, headers.items())]
        if signed.pool and (text := "".join(lines)).isascii() and text.isprintable():
            connection = signed.pool._get_conn()
            try:
                if connection.sock is not None:
                    yield from self._get_on(connection, "\r\n".join([*lines, "\r\n"]).encode())
                    return
            finally:
                signed.pool._put_conn(connection)
        request = copy.copy(signed.request)
        request.headers = {**request.headers, **headers}
        response = self.send(request)
        status, raw = response.status_code, response.raw
        try:
            # urllib3's own readinto goes through a copy.
            yield Reply(status, raw.headers, raw._fp if status < 300 else response.content)
        finally:
            if not raw.isclosed():
                raw.close()
            raw.release_conn()

    def _get_on(self, connection: Any, request: bytes) -> Iterator[Reply]:
        connection.sock.settimeout(self._begin())
        reusable = False
        try:
            with HTTPResponse(connection.sock, method="GET") as response:
                connection.sock.sendall(request)
                response.begin()
                if not _is_framed(response.status, response.headers):
                    raise IncompleteRead(b"")
                body = response if response.status < 300 else read_all(response, self._call.meter)
                yield Reply(response.status, response.headers, body)
                reusable = response.isclosed() and not (response.length or response.will_close)
        finally:
            if not reusable:
                connection.close()

    def close(self) -> None:
        # urllib3 leaves sockets open until their pool is collected, and signed requests hold it.
        pools = self._session._manager.pools
        for key in pools.keys():  # noqa: SIM118 (it refuses iteration)
            if pool := pools.get(key):
                pool.close()
        self._session.close()


def read_all(body: Any, meter: Meter) -> bytes:
    try:
        data: bytes = body.read()
    except IncompleteRead as error:
        meter.count(read=len(error.partial))
        raise
    meter.count(read=len(data))
    return data


def _load_certificates_once(context: Any) -> None:
    """urllib3 parses the CA bundle into this shared context again for each new connection.

    That is tens of milliseconds of CPU each time, and a cold query opens dozens.
    """
    load, lock = cache(context.load_verify_locations), threading.Lock()

    def load_once(*places: Any, **named: Any) -> None:
        with lock:
            load(*places, **named)

    context.load_verify_locations = load_once
