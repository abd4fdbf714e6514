"""Single S3 requests through boto3: counted, retried, and cheap where they are many."""

import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, TypeVar

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.handlers import add_expect_header
from botocore.loaders import create_loader

from silo.errors import InvalidInputError, UnavailableError
from silo.meter import Meter
from silo.store.s3_failures import FAILURES, PATIENCE, StatusError, passing, public, weigh
from silo.store.s3_wire import READ_TIMEOUT, Call, Reply, Signed, Wire

T = TypeVar("T")

CONNECTIONS = 64
_FIRST_PAUSE = 0.025
_LONGEST_PAUSE = 2.0
# Well inside the minutes for which S3 accepts a signature, and by which botocore renews
# credentials ahead of their expiry.
_SIGNATURE_SECONDS = 60
_models = cache(create_loader)
"""Parsing botocore's service models is most of what a new session costs, so sessions share them."""
_PARAMETERS = {"Range": "Range", "If-None-Match": "IfNoneMatch"}


class S3Client:
    """One bucket. Calls block, and may outlast a deadline: the store runs them on its pool."""

    def __init__(self, bucket: str, endpoint_url: str | None) -> None:
        self._bucket = bucket
        self._boto = _connect(endpoint_url)
        self.server: str = self._boto.meta.endpoint_url
        self._call = Call()
        self._wire = Wire(self._boto._endpoint.http_session, self._call)
        self._boto._endpoint.http_session = self._wire
        self._signed: dict[str, Signed] = {}
        self._signed_at = 0.0
        self._signing = threading.Lock()
        self._closed = threading.Event()

    def retry(self, key: str, meter: Meter, attempt: Callable[[], T]) -> T:
        """Run `attempt`, which uses `send` or `fetch`, until it works or is not worth repeating."""
        self._call.meter = meter
        spent = 0
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            meter.remaining()
            try:
                return attempt()
            except FAILURES as error:
                spent += weigh(error)[0]
                failure = public(error, self._bucket, key, self.server)
            if spent >= PATIENCE:
                raise failure
            self._closed.wait(min(random.uniform(0, pause), meter.remaining() or pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise closed()

    def send(self, operation: str, **parameters: Any) -> Any:
        """One attempt at a boto3 operation."""
        try:
            return getattr(self._boto, operation)(Bucket=self._bucket, **parameters)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code") or ""
            raise StatusError(
                status, code if code.isalnum() and not code.isdigit() else ""
            ) from None

    @contextmanager
    def fetch(self, key: str, headers: dict[str, str]) -> Iterator[Reply]:
        """One attempt at a GET.

        Most of boto3's CPU goes on building, signing and parsing. A signature need not cover
        `Range` or `If-None-Match`, so one signed request serves all reads of an object for a
        while. Any unusual answer goes the long way, where botocore follows a redirect to another
        region or parses the error.
        """
        if (signed := self._sign(key)) is not None:
            with self._wire.get(signed, headers) as reply:
                if (status := reply.status) in (200, 206, 304):
                    yield reply
                    return
            if passing(status):
                raise StatusError(status)
            if status == 404 and b"<Code>NoSuchKey<" in reply.body:
                raise StatusError(status, "NoSuchKey")
            self._signed.pop(key, None)
        try:
            answer = self.send(
                "get_object", Key=key, **{_PARAMETERS[name]: headers[name] for name in headers}
            )
        except StatusError as error:
            if error.status != 304:
                raise
            yield Reply(304, {}, None)
            return
        self._signed.pop(key, None)
        meta = answer["ResponseMetadata"]
        with closing(answer["Body"]) as body:
            yield Reply(meta["HTTPStatusCode"], meta["HTTPHeaders"], body)

    def _sign(self, key: str) -> Signed | None:
        """A signed GET of the whole object, or None if a botocore plug-in answers requests."""
        with self._signing:
            # The wall clock, because it runs on while the machine sleeps.
            if abs(time.time() - self._signed_at) > _SIGNATURE_SECONDS:
                self._signed, self._signed_at = {}, time.time()
            request = self._signed.get(key)
            if request is None:
                self._call.sign_only = True
                try:
                    self.send("get_object", Key=key)["Body"].close()
                except Signed as signed:
                    request = self._signed[key] = signed.with_traceback(None)
                finally:
                    self._call.sign_only = False
            return request

    def close(self) -> None:
        self._closed.set()
        self._boto.close()


def closed() -> UnavailableError:
    return UnavailableError("The connection to the store is closed. Connect again.")


def _connect(endpoint_url: str | None) -> Any:
    config = Config(
        max_pool_connections=2 * CONNECTIONS,  # Callers' own threads make requests too.
        connect_timeout=5,
        read_timeout=READ_TIMEOUT,
        retries={"total_max_attempts": 1, "mode": "standard"},
        parameter_validation=False,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        session = botocore.session.get_session()
        session.register_component("data_loader", _models(session.get_config_variable("data_path")))
        client = session.create_client(
            "s3", endpoint_url=endpoint_url and _without_login(endpoint_url), config=config
        )
        url = client.meta.endpoint_url
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError
    except (ValueError, TypeError):
        raise InvalidInputError(
            "The endpoint or region is not valid. An endpoint looks like https://host:port."
        ) from None
    except BotoCoreError as error:
        raise InvalidInputError(
            f"The AWS settings are unusable ({type(error).__name__}). "
            "Check the profile, region and credentials."
        ) from None
    if "@" in url:  # It came from the AWS settings.
        return _connect(url)
    # Waiting for "100 Continue" would add a round trip to every write.
    client.meta.events.unregister("before-call.s3", add_expect_header)
    return client


def _without_login(url: str) -> str:
    """S3 has no use for `user:password@`, and boto3 would log it."""
    return re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL)
