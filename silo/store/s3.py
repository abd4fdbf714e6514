"""A store under a prefix of an S3 bucket."""

import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property, partial
from http.client import IncompleteRead
from itertools import islice
from typing import Any, TypeVar

from silo.arrays import Bytes, Ints
from silo.errors import SiloError, UnavailableError
from silo.forks import renew_now_and_in_children
from silo.meter import Meter
from silo.store.base import Body, NotSwappedError, Store, Versioned, pieces_of
from silo.store.ranges import Piece, plan
from silo.store.s3_client import CONNECTIONS, S3Client, closed
from silo.store.s3_failures import PATIENCE, UNSENT, StatusError, weigh
from silo.store.s3_wire import Reply, read_all

T = TypeVar("T")

UPLOAD_PART = 8 << 20
_MOST_PARTS = 10_000
_UPLOAD_LANES = 8
_CLEAN_UP_SECONDS = 10


class S3Store(Store):
    """Tasks on the pool make requests and never wait for one another, so it cannot deadlock."""

    remote = True

    def __init__(self, bucket: str, prefix: str, endpoint_url: str | None) -> None:
        self.uri = f"s3://{bucket}/{prefix}".rstrip("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._connect = partial(S3Client, bucket, endpoint_url)
        self._probed = False
        renew_now_and_in_children(self)
        _ = self._client  # Bad settings are reported at once.

    def renew(self) -> None:
        vars(self).pop("_client", None)
        self._pool = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="silo-s3")
        self._probing = threading.Lock()

    @cached_property
    def _client(self) -> S3Client:
        """Made on first use in a forked child, since most children never need it."""
        return self._connect()

    def get(self, key: str, meter: Meter, unless: str | None = None) -> Versioned | None:
        key = self._prefix + key

        def attempt() -> Versioned | None:
            with self._client.fetch(key, {"If-None-Match": unless} if unless else {}) as reply:
                if reply.status == 304:
                    return None
                data = read_all(reply.body, meter)
                if "etag" not in reply.headers:
                    raise StatusError(reply.status, "without an ETag")
                tag = reply.headers["etag"]
                return None if tag == unless else Versioned(data, tag)

        return self._run(key, meter, attempt)

    def read(
        self, key: str, offsets: Ints, sizes: Ints, out: Bytes, meter: Meter
    ) -> list[Future[None]]:
        key = self._prefix + key
        return [
            self._start(key, meter, partial(self._read_span, key, pieces, out.data, meter))
            for pieces in plan(offsets, sizes)
        ]

    def put(self, key: str, data: Body, meter: Meter) -> None:
        self._probe_once(meter)
        key = self._prefix + key
        if data.nbytes > 2 * UPLOAD_PART:
            self._put_parts(key, data, meter)
        else:
            self._call("put_object", key, meter, Body=b"".join(pieces_of(data)))

    def swap(self, key: str, data: bytes, tag: str | None, meter: Meter) -> str:
        self._probe_once(meter)
        return self._swap(self._prefix + key, data, tag, meter)

    def objects(self, folder: str, meter: Meter) -> Iterator[tuple[str, int]]:
        return ((name, size) for name, size, _ in self.versions(folder, meter))

    def describe(self, key: str, meter: Meter) -> tuple[int, str]:
        """An object's size and tag."""
        key = self._prefix + key

        def attempt() -> Any:
            try:
                return self._client.send("head_object", Key=key)
            except StatusError as error:  # The answer to a HEAD has no body to hold a code.
                raise StatusError(404, "NoSuchKey") if error.status == 404 else error from None

        found = self._run(key, meter, attempt)
        return found["ContentLength"], found["ETag"].strip('"')

    def versions(self, folder: str, meter: Meter) -> Iterator[tuple[str, int, str]]:
        """`objects`, each with its tag."""
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        for page in self._pages(prefix, meter):
            for item in page.get("Contents", ()):
                # Consoles mark a folder with an empty object of the folder's own name.
                if name := item["Key"].removeprefix(prefix):
                    yield name, item["Size"], item.get("ETag", "").strip('"')

    def folders(self, meter: Meter) -> list[str]:
        return [
            name
            for page in self._pages(self._prefix, meter)
            for item in page.get("CommonPrefixes", ())
            if (name := item["Prefix"].removeprefix(self._prefix)[:-1])
        ]

    def delete(self, keys: Iterable[str], meter: Meter) -> None:
        # One request a key, since some stores reject DeleteObjects. Small batches leave room
        # on the pool for searches.
        rest = (self._prefix + key for key in keys)
        while batch := list(islice(rest, CONNECTIONS // 2)):
            meter.wait(self._start(key, meter, partial(self._delete, key)) for key in batch)

    def close(self) -> None:
        self._client.close()
        self._pool.shutdown(wait=False)

    def _submit(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._pool.submit(task, *arguments)
        except RuntimeError:
            raise closed() from None

    def _start(self, key: str, meter: Meter, attempt: Callable[[], T]) -> Future[T]:
        return self._submit(self._client.retry, key, meter, attempt)

    def _run(self, key: str, meter: Meter, attempt: Callable[[], T]) -> T:
        if meter.remaining() is None:
            return self._client.retry(key, meter, attempt)
        return meter.wait([self._start(key, meter, attempt)])[0]

    def _call(self, operation: str, key: str, meter: Meter, **parameters: Any) -> Any:
        return self._run(key, meter, partial(self._client.send, operation, Key=key, **parameters))

    def _clean_up(self, key: str, meter: Meter, attempt: Callable[[], object]) -> None:
        """Try to undo something, in the background if the caller's time has run out."""
        spare = Meter(_CLEAN_UP_SECONDS)
        with suppress(SiloError):
            wait([self._start(key, spare, attempt)], meter.remaining())
        meter.count(spare.requests, spare.bytes_read, spare.bytes_written)

    def _pages(self, prefix: str, meter: Meter) -> Iterator[Any]:
        ask = partial(self._client.send, "list_objects_v2", Prefix=prefix, Delimiter="/")
        page = self._run(prefix, meter, ask)
        yield page
        while page.get("IsTruncated"):
            token = page["NextContinuationToken"]
            page = self._run(prefix, meter, partial(ask, ContinuationToken=token))
            yield page

    def _delete(self, key: str) -> None:
        try:
            self._client.send("delete_object", Key=key)
        except StatusError as error:
            if error.code != "NoSuchKey":
                raise

    def _read_span(self, key: str, pieces: list[Piece], out: memoryview, meter: Meter) -> None:
        first, last = pieces[0][0], pieces[-1][1] - 1
        with self._client.fetch(key, {"Range": f"bytes={first}-{last}"}) as reply:
            _check_range(reply, first, last)
            at = first
            try:
                for start, end, place in pieces:
                    if at < start:
                        at += len(reply.body.read(start - at))
                    while at < end:
                        got = reply.body.readinto(out[place + at - start : place + end - start])
                        if not got or at < start:
                            raise IncompleteRead(b"")
                        at += got
            finally:
                meter.count(read=at - first)

    def _put_parts(self, key: str, data: Body, meter: Meter) -> None:
        upload = self._call("create_multipart_upload", key, meter)["UploadId"]
        send = partial(self._client.send, Key=key, UploadId=upload)
        bodies = enumerate(_parts(data, max(UPLOAD_PART, -(-data.nbytes // _MOST_PARTS))), 1)
        tags: dict[int, str] = {}
        failed, taking = threading.Event(), threading.Lock()

        # A few lanes bound the bytes copied at any time, and leave the pool to readers.
        def lane() -> None:
            try:
                while not failed.is_set():
                    with taking:
                        number, body = next(bodies, (0, b""))
                    if not number:
                        return
                    attempt = partial(send, "upload_part", PartNumber=number, Body=body)
                    tags[number] = self._client.retry(key, meter, attempt)["ETag"]
            except BaseException:
                failed.set()
                raise

        def complete() -> None:
            parts = [{"PartNumber": number, "ETag": tags[number]} for number in sorted(tags)]
            try:
                send("complete_multipart_upload", MultipartUpload={"Parts": parts})
            except StatusError as error:
                # An earlier attempt may have completed the upload and lost its reply.
                if error.code != "NoSuchUpload":
                    raise
                if self._client.send("head_object", Key=key)["ContentLength"] != data.nbytes:
                    raise

        try:
            lanes = [self._submit(lane) for _ in range(_UPLOAD_LANES)]
            # A part still on its way could outlive an abort.
            wait(lanes, meter.remaining())
            meter.wait(lanes)
            self._run(key, meter, complete)
        except BaseException:
            failed.set()
            self._clean_up(key, meter, partial(send, "abort_multipart_upload"))
            raise

    def _swap(self, key: str, data: bytes, tag: str | None, meter: Meter) -> str:
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        in_doubt = 0

        def attempt() -> str:
            nonlocal in_doubt
            in_doubt += 1
            try:
                return str(self._client.send("put_object", Key=key, Body=data, **condition)["ETag"])
            except UNSENT:
                in_doubt -= 1
                raise
            except StatusError as error:
                if error.status in (409, 412) or error.code == "NoSuchKey":
                    raise NotSwappedError(refused=in_doubt == 1) from None
                if weigh(error)[0] >= PATIENCE:
                    in_doubt -= 1
                    if error.status == 501 or error.code.startswith(("Invalid", "NotImpl")):
                        raise self._unsafe(f"rejects conditional writes ({error})") from None
                raise

        try:
            return self._run(key, meter, attempt)
        except SiloError as error:
            if in_doubt:
                raise NotSwappedError(refused=False) from error
            raise

    def _probe_once(self, meter: Meter) -> None:
        while not self._probed:
            if self._probing.acquire(timeout=meter.remaining() or -1):
                try:
                    if not self._probed:
                        self._probe(Meter(meter.remaining()))
                        self._probed = True
                finally:
                    self._probing.release()

    def _probe(self, meter: Meter) -> None:
        """Refuse a store on which one writer could overwrite another's commit."""
        key = f"{self._prefix}.silo-probe-{uuid.uuid4().hex}"

        def swaps(tag: str | None) -> bool:
            # Every write is of the same bytes, so one whose reply was lost can be repeated.
            try:
                self._swap(key, b"probe", tag, meter)
            except NotSwappedError as error:
                if isinstance(error.__cause__, SiloError):
                    raise error.__cause__ from None
                return False
            return True

        tag = self._call("put_object", key, meter, Body=b"probe")["ETag"]
        try:
            if swaps(None) or swaps(f'"{"0" * 32}"'):
                raise self._unsafe("ignores the conditions on writes")
            # With some kinds of encryption a write whose reply was lost still changes the tag.
            if not swaps(tag) and self._call("head_object", key, meter)["ETag"] == tag:
                raise self._unsafe("rejects conditional writes that should succeed")
        finally:
            self._clean_up(key, meter, partial(self._delete, key))

    def _unsafe(self, fault: str) -> UnavailableError:
        return UnavailableError(
            f"The server at {self._client.server} {fault}, so Silo cannot commit safely. "
            "Write to a store that honours If-Match and If-None-Match."
        )


def _parts(data: Body, size: int) -> Iterator[bytes]:
    """All but the last are of one size, as some stores require."""
    held: list[memoryview] = []
    room = size
    for piece in pieces_of(data):
        rest = piece.cast("B") if piece.nbytes else memoryview(b"")
        while len(rest) >= room:
            yield b"".join([*held, rest[:room]])
            held, rest, room = [], rest[room:], size
        held.append(rest)
        room -= len(rest)
    if room < size:
        yield b"".join(held)


def _check_range(reply: Reply, first: int, last: int) -> None:
    if match := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", reply.headers.get("content-range", "")):
        span, total = (int(match[1]), int(match[2])), match[3]
    else:
        total = reply.headers.get("content-length", "") if reply.status == 200 else ""
        span = (0, int(total) - 1 if total.isdigit() else -1)
    if total.isdigit() and int(total) <= last:
        raise StatusError(416)
    if span != (first, last):
        raise StatusError(reply.status, "with other bytes than the range asked for")
