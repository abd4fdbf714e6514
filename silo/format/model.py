"""Frozen models of everything that the manifest records."""

import re
import time
from typing import Annotated, Any, Literal

import msgspec
import xxhash
from msgspec import Meta, Struct

from silo import limits
from silo.errors import CorruptDataError, InvalidInputError
from silo.quantization.codec import PLAIN, Codec

FORMAT = 1
ROOT = "silo-manifest.json"
DATA = "data"

_STEM = r"(?P<collection>[0-9a-f]{12})-(?P<time>[0-9a-f]{12})-(?P<upload>[0-9a-f]{16})-\d+"
OBJECT = re.compile(rf"{_STEM}\.(?:parquet|int8\.parquet|index|ids|shards|deleted|retired|done)")
"""The name of every object in a collection's data folder. `time` is in milliseconds."""

Stem = Annotated[str, Meta(pattern=rf"^{_STEM}\Z")]
Count = Annotated[int, Meta(ge=0)]


def checksum(data: Any, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(data, seed) & 0xFFFFFFFF


class RunningChecksum:
    """`checksum`, of data that comes in pieces."""

    def __init__(self) -> None:
        self._state = xxhash.xxh3_64()

    def add(self, data: Any) -> None:
        self._state.update(data)

    @property
    def value(self) -> int:
        return self._state.intdigest() & 0xFFFFFFFF


def now() -> int:
    """Milliseconds since 1970, the unit of every stored time."""
    return time.time_ns() // 1_000_000


def time_of(name: str) -> int:
    return int(name.split("-")[1], 16)


def damaged(name: str, cause: str = "its checksum does not match") -> CorruptDataError:
    return CorruptDataError(
        f"{name} is damaged: {cause}. Restore it from a backup, or load the collection again."
    )


class Span(Struct, frozen=True, array_like=True):
    """A checksummed range of an object."""

    offset: Count
    size: Count
    sum: int

    @classmethod
    def of(cls, data: Any, offset: int = 0, size: int | None = None) -> "Span":
        piece = memoryview(data)[offset:][:size]
        return cls(offset, len(piece), checksum(piece))


class Stored(Struct, frozen=True, array_like=True):
    """A whole object, less its suffix."""

    name: Stem
    span: Span


Range = tuple[int | float | str, int | float | str]


class Column(Struct, frozen=True, omit_defaults=True):
    """One attribute in one shard."""

    span: Span
    """The Parquet column: the values or, beside `values`, each value's size and checksum."""
    encoding: Literal["arrow", "string", "bytes", "packed"] = "arrow"
    values: Span | None = None
    """Large values, which are read one at a time."""
    range: Range | None = None


class Shard(Struct, frozen=True, omit_defaults=True):
    name: Stem
    documents: Count
    tokens: Count
    full: bool
    """Whether merging it with others would gain little."""
    codec: str
    whole: Span
    bits: Span
    head: Span
    """The id, token count and checksum columns, and the Parquet footer that ends the file."""
    ids: Range | None = None
    index: Span | None = None
    copy: Span | None = None
    whole_copy: Span | None = None
    columns: dict[str, Column] = {}

    @property
    def file(self) -> str:
        return f"{self.name}.parquet"

    @property
    def index_file(self) -> str:
        return f"{self.name}.index"

    @property
    def copy_file(self) -> str:
        return f"{self.name}.int8.parquet"


class Segment(Struct, frozen=True, omit_defaults=True):
    """Shards that share an id map. A document's ordinal counts through them in order."""

    name: Stem
    documents: Annotated[int, Meta(ge=1)]
    tokens: Count
    shard_count: Count
    id_map: Span
    buckets: Annotated[int, Meta(ge=1)]
    shards: tuple[Shard, ...] = ()
    listing: Span | None = None
    """Where the shards are described, if there are too many for the root."""
    dead: Count = 0
    deleted: bytes = b""
    """A Roaring bitmap of the deleted ordinals that `deleted_earlier` does not hold."""
    deleted_earlier: Stored | None = None

    @property
    def live(self) -> int:
        return self.documents - self.dead

    @property
    def live_tokens(self) -> int:
        """An estimate, since deleted documents' lengths are not recorded."""
        return self.tokens * self.live // self.documents


class Retired(Struct, frozen=True, omit_defaults=True):
    """When objects left the manifest. Older entries are in a chain of objects of this shape."""

    entries: tuple[tuple[int, tuple[str, ...]], ...] = ()
    earlier: Stored | None = None


class Manifest(Struct, frozen=True):
    format: int
    uid: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
    """Tells this collection from earlier ones of the same name."""
    dim: Annotated[int, Meta(ge=1, le=limits.DIM)]
    shard_vectors: Annotated[int, Meta(ge=1)]
    rescore: bool
    swept: int
    """When objects were last collected."""
    copies: bool = True
    """Whether shards have their int8 copy. Without `rescore`, only until the codec settles."""
    codec: Codec = PLAIN
    mean: bytes = b""
    """Of the live unit vectors, as float32, while there are `copies` to re-encode from."""
    turnover: Count = 0
    """How many documents have gone since `mean` was measured. It still holds their share."""
    id_kind: Literal["string", "integer"] | None = None
    schema: dict[str, Any] = {}
    metadata: dict[str, str] = {}
    segments: tuple[Segment, ...] = ()
    version: Count = 0
    commits: bytes = b""
    """The eight-byte ids of the latest commits, oldest first."""
    cutoff: int = 0
    """No upload from before this time may enter the manifest, unless it has a lease."""
    leases: dict[str, int] = {}
    retired: Retired = Retired()
    dropped: bool = False
    model: str | None = None
    """What encodes the collection's text: a name on the Hugging Face hub, or a folder."""

    @property
    def documents(self) -> int:
        return sum(segment.live for segment in self.segments)

    @property
    def tokens(self) -> int:
        return sum(segment.live_tokens for segment in self.segments)


class _Envelope(Struct):
    checksum: int
    manifest: msgspec.Raw


class _Version(Struct):
    format: int


def encode_root(manifest: Manifest) -> bytes:
    body = msgspec.json.encode(manifest)
    return msgspec.json.encode(_Envelope(checksum(body), msgspec.Raw(body)))


def decode_root(data: bytes, name: str) -> Manifest:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if checksum(bytes(envelope.manifest)) != envelope.checksum:
            raise damaged(name)
        found = msgspec.json.decode(envelope.manifest, type=_Version).format
        if found > FORMAT:
            raise InvalidInputError(
                f"{name} is in format {found}, which is newer than this release of Silo reads "
                f"({FORMAT}). Upgrade Silo."
            )
        return msgspec.json.decode(envelope.manifest, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise damaged(name, f"it is not a valid manifest ({error})") from None
